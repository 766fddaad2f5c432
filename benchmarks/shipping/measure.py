"""Paired timings by graph replay with a cold cache, and the rates that bound them."""

import statistics
from collections.abc import Callable, Mapping
from functools import cache, partial

import torch
from shipping.case import Case
from shipping.data import FP8, normal

from hyperloom.runtime.worker.timing import Action, Flusher, GraphTimer

COPY_BYTES, MATMUL_SIDE = 1 << 30, 8192


def alternate(
    arms: Mapping[str, Action], restore: Action, flusher: Flusher, rounds: int = 20, replays: int = 10
) -> dict[str, list[float]]:
    """Each arm's median in each round, in microseconds. The order turns, so that no arm is always first."""
    names = list(arms)
    timer = GraphTimer(list(arms.values()), restore, flusher)
    turns = [(number + place) % len(names) for number in range(rounds) for place in range(len(names))]
    for arm in turns:
        for _ in range(replays):
            timer.call(arm)
    times_us, medians = timer.times_us(), {name: [] for name in names}
    for turn, arm in enumerate(turns):
        medians[names[arm]].append(statistics.median(times_us[turn * replays : (turn + 1) * replays]))
    return medians


class Roofline:
    """The rates of a plain copy and of cuBLAS, each measured once."""

    def __init__(self, flusher: Flusher) -> None:
        self.flusher, source = flusher, normal(COPY_BYTES // 2)
        # Counts what is read and what is written.
        self._bytes_per_us = (
            2 * COPY_BYTES / _best_us(partial(torch.empty_like(source).copy_, source), flusher)
        )
        self._flops_per_us = cache(partial(_matmul_flops_per_us, flusher))

    def copy_us(self, case: Case) -> float:
        return case.least_bytes / self._bytes_per_us

    def floor_us(self, case: Case) -> float:
        return max(self.copy_us(case), case.flops / self._flops_per_us(case.dtype))


def _matmul_flops_per_us(flusher: Flusher, dtype: torch.dtype) -> float:
    a, b = (normal(MATMUL_SIDE, MATMUL_SIDE, dtype=dtype) for _ in range(2))
    multiply: Callable[..., torch.Tensor] = torch.mm
    if dtype == FP8:
        one = torch.ones((), device="cuda")
        multiply = partial(torch._scaled_mm, scale_a=one, scale_b=one, out_dtype=torch.bfloat16)
    return 2 * MATMUL_SIDE**3 / _best_us(partial(multiply, a, b.T), flusher)


def _best_us(action: Action, flusher: Flusher, tries: int = 5) -> float:
    """Without a graph: these calls are long, and the flush before each hides its launch."""
    action()
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(tries)]
    for start, end in events:
        flusher.flush()
        start.record()
        action()
        end.record()
    torch.cuda.synchronize()
    return 1000 * min(start.elapsed_time(end) for start, end in events)
