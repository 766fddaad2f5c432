"""Searches outward from the shipped config."""

import itertools
from collections.abc import Callable, Iterable, Sequence

from hyperloom.agents.kernel.backends.tune.knobs import Config, Knob

Ranks = dict[Config, float | None]
GAIN = 1.01
"""A config has to be this much better to be worth exploring from; less is timing noise."""
RUNNERS_UP = 2


def neighbours(config: Config, knobs: Sequence[Knob]) -> list[Config]:
    """One knob moved one notch."""
    return _moved(config, knobs, [((index, move),) for index in range(len(knobs)) for move in (1, -1)])


def far_neighbours(config: Config, knobs: Sequence[Knob]) -> list[Config]:
    """Two notches: knobs hold each other back, as a larger tile needs more warps or fewer stages."""
    singles = [(index, move) for index in range(len(knobs)) for move in (1, -1)]
    return _moved(config, knobs, itertools.combinations_with_replacement(singles, 2))


def descend(
    start: Config,
    knobs: Sequence[Knob],
    rank: Callable[[list[Config]], Ranks],
    hints: Callable[[], Iterable[Config]],
) -> Ranks:
    """Ends at a local optimum, or when `rank` has no time left and returns nothing. `start` ranks 1."""
    ranks: Ranks = {start: 1.0}
    centre = start
    while True:
        leaders = best_first(ranks)[: RUNNERS_UP + 1]
        if (ranks[leaders[0]] or 0) > (ranks[centre] or 0) * GAIN:
            centre = leaders[0]
        rings = (
            [*neighbours(centre, knobs), *hints()],
            [each for leader in leaders for each in neighbours(leader, knobs)] if centre != start else [],
            far_neighbours(centre, knobs),
        )
        untried = ([each for each in dict.fromkeys(ring) if each not in ranks] for ring in rings)
        found = rank(next(filter(None, untried), []))
        if not found:
            del ranks[start]
            return ranks
        ranks |= found


def best_first(ranks: Ranks) -> list[Config]:
    return sorted(
        (config for config, rank in ranks.items() if rank is not None), key=lambda each: -(ranks[each] or 0)
    )


def _moved(config: Config, knobs: Sequence[Knob], moves: Iterable[Iterable[tuple[int, int]]]) -> list[Config]:
    found = []
    for move in moves:
        notches = [
            min(range(len(knob.values)), key=lambda at: abs(knob.values[at] - value))
            for knob, (_, value) in zip(knobs, config, strict=True)
        ]
        for index, by in move:
            notches[index] += by
        if all(0 <= notch < len(knob.values) for knob, notch in zip(knobs, notches, strict=True)):
            found.append(
                tuple((knob.name, knob.values[notch]) for knob, notch in zip(knobs, notches, strict=True))
            )
    return [each for each in found if each != config]
