"""Gives each of PyTorch's small operators to the Python function in which it could be fused."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Sequence

from hyperloom.agents.kernel.plan.floors import Work, bits_of
from hyperloom.records.triage import Frame, Usage

_READS_A_PART = re.compile(r"index|gather|scatter|embedding|take")


def by_function(small: Sequence[Usage], others: Sequence[Usage]) -> dict[Frame, list[Usage]]:
    """A helper counts in its caller, where that has small operators of its own and runs nothing else.

    A helper of one operator has nothing to fuse, so it counts in such a caller whatever else that runs.
    """
    runs_others = {frame for usage in others for frame in usage.frames}
    operators = defaultdict(set)
    for usage in small:
        operators[usage.frames[0]].add(operator_of(usage))
    groups = defaultdict(list)
    for usage in small:
        home, *callers = usage.frames
        is_alone = len(operators[home]) == 1
        for caller in callers:
            if caller not in operators or (caller in runs_others and not is_alone):
                break
            home, is_alone = caller, False
        groups[home].append(usage)
    return groups


def operator_of(usage: Usage) -> str:
    return usage.operators[0].name if usage.operators else usage.kernel


def calls_of(usages: Sequence[Usage]) -> float:
    """An estimate of how often the function ran: as often as its median operator."""
    calls: defaultdict[str, float] = defaultdict(float)
    for usage in usages:
        calls[operator_of(usage)] += usage.calls
    return statistics.median_low(calls.values())


def fused_work(usages: Sequence[Usage]) -> Work | None:
    """An estimate for all calls: fused, the function reads and writes once what its median operator does."""
    elements: defaultdict[str, float] = defaultdict(float)
    dtypes: defaultdict[str, float] = defaultdict(float)
    for usage in usages:
        call = usage.operators[0] if usage.operators else None
        if call and call.tensors and not _READS_A_PART.search(call.name):
            largest = max(call.tensors, key=lambda tensor: math.prod(tensor.shape))
            count = usage.calls / call.launches * math.prod(largest.shape)
            elements[call.name] += count
            dtypes[largest.dtype or ""] += count
    if not any(elements.values()):
        return None
    typical = statistics.median_high(elements.values())
    # Wider values are mostly intermediate ones, which fusing keeps out of memory.
    notable = [dtype for dtype, count in dtypes.items() if count >= typical / 2 and bits_of(dtype)]
    dtype = min(notable, key=lambda dtype: bits_of(dtype) or 0, default=None)
    return Work(0, 2 * typical * (bits_of(dtype) or 0) / 8, dtype)
