"""A model's wall time without its set-up and warm-up: each kind of call's median, times its count."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from hyperloom.judge.statistics import mean_interval
from hyperloom.judge.workload_runs import Outcome
from hyperloom.records.judging import SteadyState
from hyperloom.runtime.findings import ModelCalls

LEAST_SHARED = 0.9
"""Of the time, in kinds of call that every run makes. An answer that is a little longer may add a kind."""


class UnsteadyError(Exception):
    """Says why there is no figure."""


def of(original: Sequence[Outcome], patched: Sequence[Outcome]) -> SteadyState:
    """Every run is weighed by the first one's counts, so a run that does less gains nothing by it."""
    before, after = [_medians(run) for run in original], [_medians(run) for run in patched]
    # Processes run side by side, so their times do not add up.
    busiest = max(original[0].model_calls, key=lambda kinds: _total(kinds, before[0]))
    shared = [kind for kind in busiest if all((kind.model, kind.sizes) in run for run in before + after)]
    if _total(shared, before[0]) < LEAST_SHARED * _total(busiest, before[0]):
        raise UnsteadyError("the runs do not make the same calls of the model")
    original_us, patched_us = (tuple(_total(shared, run) for run in side) for side in (before, after))
    ratios = [old / new for old, new in zip(original_us, patched_us, strict=True)]
    return SteadyState(
        gain=statistics.geometric_mean(ratios),
        interval=mean_interval(ratios) if len(ratios) > 1 else None,
        calls=sum(kind.count for kind in shared),
        original_us=original_us,
        patched_us=patched_us,
    )


def _medians(run: Outcome) -> dict[tuple[str, str], float]:
    times = defaultdict[tuple[str, str], list[float]](list)
    for kind in (kind for process in run.model_calls for kind in process):
        if kind.obstacle:
            raise UnsteadyError(f"{kind.model} cannot be timed: {kind.obstacle}")
        times[kind.model, kind.sizes] += kind.times_us
    # The lower one, since of two calls one may still have compiled a kernel.
    medians = {key: statistics.median_low(each) for key, each in times.items() if each and min(each) > 0}
    if not medians:
        raise UnsteadyError("the workload calls no model twice on inputs of like size")
    return medians


def _total(kinds: Sequence[ModelCalls], medians: dict[tuple[str, str], float]) -> float:
    return sum(kind.count * medians.get((kind.model, kind.sizes), 0) for kind in kinds)
