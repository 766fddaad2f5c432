"""Remembered tunings as starting points for one group's search."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.space.knobs import Config, Knob
from hyperloom.records.tuning import Recalled
from hyperloom.runtime.wire import Scalar

MOST_BORROWED = 4


@dataclass(frozen=True)
class Starts:
    remembered: Config | None
    """The best that an earlier search of this very problem found, other than the shipped config."""
    searches: int
    """How many there have been. Each takes other random leaps."""
    borrowed: tuple[Config, ...]


def fitted(stored: Mapping[str, Scalar], knobs: Sequence[Knob], shipped: Config) -> Config:
    values = (stored.get(knob.name) for knob in knobs)
    return tuple(
        (name, value if isinstance(value, int) and value in knob.values else default)
        for knob, value, (name, default) in zip(knobs, values, shipped, strict=True)
    )


def starts_from(recalled: Recalled, knobs: Sequence[Knob], shipped: Config) -> Starts:
    fit = functools.partial(fitted, knobs=knobs, shipped=shipped)
    exact = recalled.exact
    # An autotuner or a config file can change what ships, while the source stays the same.
    ranked = [exact.winner or exact.shipped, exact.nearest_miss or exact.shipped] if exact else []
    best = next((each for each in map(fit, ranked) if each != shipped), shipped)
    borrowed = [each for each in dict.fromkeys(map(fit, recalled.borrowed)) if each not in (shipped, best)]
    return Starts(
        remembered=None if best == shipped else best,
        searches=exact.searches if exact else 0,
        borrowed=tuple(borrowed[:MOST_BORROWED]),
    )
