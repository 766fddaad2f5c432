"""How far a model's outputs move under the patches, beside how far they move by themselves."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from hyperloom.judge.workload_runs import Outcome
from hyperloom.records.judging import OutputChange

GROSS_ERROR = 0.5
"""Other rounding moves logits by a few per cent, and more where it flips a choice of experts. Unrelated
outputs are 1.4 apart."""
TIMES_THE_SPREAD = 10
LEAST_VALUES = 64
"""A loss or a score may lie near 0, where a relative error says nothing."""


class Call(NamedTuple):
    model: str
    sizes: str
    inputs: tuple[str, ...]
    """With those of the kind's earlier calls, which may have filled a cache inside the model."""


class Moved(NamedTuple):
    """One tensor that a call returned."""

    call: Call
    values: int
    error: float
    spread: float
    has_new_nans: bool
    """Or infinities."""


def gross_change(original: Outcome, repeated: Outcome, patched: Outcome) -> str | None:
    """Says what moved further than rounding or chance can explain, if anything did."""
    for each in _moved(original, repeated, patched):
        if each.has_new_nans and TIMES_THE_SPREAD * each.spread < GROSS_ERROR:
            return f"{each.call.model} returns NaNs or infinities where it did not without patches"
        if each.values >= LEAST_VALUES and each.error > max(GROSS_ERROR, TIMES_THE_SPREAD * each.spread):
            return (
                f"an output of {each.call.model} moved by {each.error:.0%} in norm, "
                f"against {each.spread:.1%} between two runs without patches"
            )
    return None


def compare(
    original: Outcome, repeated: Outcome | None, patched: Outcome
) -> tuple[OutputChange | None, tuple[str, ...]]:
    """Also returns what the reader should know of it."""
    moved = _moved(original, repeated or original, patched)
    if not moved:
        if not any(_samples(original).values()):
            return None, ()
        cause = "no call had the same inputs with and without the patches"
        if repeated and not _moved(original, original, repeated):
            cause = "the workload does not repeat its inputs or weights, although torch is seeded"
        return None, (f"The model's outputs are not compared, since {cause}.",)
    spread = max(each.spread for each in moved)
    change = OutputChange(
        calls=len({each.call for each in moved}),
        error=max(each.error for each in moved),
        unpatched_error=spread if repeated else None,
    )
    if TIMES_THE_SPREAD * spread < GROSS_ERROR:
        return change, ()
    return change, ("The workload does not repeat its own outputs, so they say little of the patches.",)


def _moved(original: Outcome, repeated: Outcome, patched: Outcome) -> list[Moved]:
    again, after, moved = _samples(repeated), _samples(patched), []
    for call, tensors in _samples(original).items():
        for place, old in tensors.items():
            same, new = again.get(call, {}).get(place), after.get(call, {}).get(place)
            if same and new:
                has_new_nans = any(
                    math.isfinite(first) and math.isfinite(second) and not math.isfinite(third)
                    for first, second, third in zip(old, same, new, strict=True)
                )
                moved.append(Moved(call, len(old), _error(old, new), _error(old, same), has_new_nans))
    return moved


def _samples(run: Outcome) -> dict[Call, dict[str, tuple[float, ...]]]:
    found = [
        (Call(kind.model, kind.sizes, tuple(each.inputs for each in kind.samples[: index + 1])), sample)
        for process in run.model_calls
        for kind in process
        for index, sample in enumerate(kind.samples)
    ]
    # Processes that make the same call cannot be told apart from one run to the next.
    counts = Counter(call for call, _ in found)
    return {call: sample.outputs for call, sample in found if counts[call] == 1}


def _error(old: Sequence[float], new: Sequence[float]) -> float:
    finite = [pair for pair in zip(old, new, strict=True) if all(map(math.isfinite, pair))]
    before, after = [pair[0] for pair in finite], [pair[1] for pair in finite]
    return math.dist(before, after) / (math.hypot(*before) or math.hypot(*after) or 1)
