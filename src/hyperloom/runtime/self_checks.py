"""Checks of the GPU and its profiler, on which every figure rests. As a program, it prints them all."""

import functools
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch

from hyperloom.runtime import json_records, wire
from hyperloom.runtime.activity import start_profiler, stop_profiler
from hyperloom.runtime.worker.timing import Action, ActivityTimer, Flusher, GraphTimer

LAUNCHES, REPLAYS = 128, 4
COPY_BYTES, CALLS = 1 << 29, 30
Found = tuple[bool, str]
IN_A_CHILD = "from hyperloom.runtime.self_checks import *; print(seen_by_the_profiler(in_a_graph=False))"


def seen_by_the_profiler(in_a_graph: bool) -> int:
    """Of `LAUNCHES * REPLAYS` kernels. ROCm 7.2.0 silently loses some of those that a graph launches."""
    values, graph = torch.zeros(64, device="cuda").add_(1), torch.cuda.CUDAGraph()

    def launch() -> None:
        for _ in range(LAUNCHES):
            values.add_(1)

    torch.cuda.synchronize()
    profiler = start_profiler()
    try:
        if in_a_graph:
            with torch.cuda.graph(graph):
                launch()
        for _ in range(REPLAYS):
            graph.replay() if in_a_graph else launch()
    finally:
        events = stop_profiler(profiler)
    return max(Counter(event.name for event in events).values(), default=0)


def misses_graph_kernels() -> bool:
    return seen_by_the_profiler(in_a_graph=True) < LAUNCHES * REPLAYS


class Checks:
    def __init__(self, cache_bytes: int) -> None:
        self._flusher = Flusher(cache_bytes)
        self._source, self._target = torch.zeros(2, 2 * COPY_BYTES, dtype=torch.uint8, device="cuda")

    def by_name(self) -> dict[str, Callable[[], Found]]:
        return {
            "The profiler sees each kernel": lambda: _all_seen(seen_by_the_profiler(in_a_graph=False)),
            "The profiler sees each kernel of a graph": lambda: _all_seen(
                seen_by_the_profiler(in_a_graph=True)
            ),
            "A child's profiler sees each kernel": self._in_a_child,
            "Nothing else uses the GPU": self._idle,
            "Events agree with the host's clock": self._events,
            "A graph's time agrees with the profiler's": self._timers,
            "Two graphs of one call take the same time": functools.partial(self._ratio, 1, 0.02),
            "Twice the work takes twice the time": functools.partial(self._ratio, 2, 0.1),
            "Launching a graph adds under 20 us to a short kernel": self._overhead,
        }

    def _copy(self, size: int) -> Action:
        # By a kernel, since a plain copy may go to a DMA engine.
        return lambda: torch.bitwise_not(self._source[:size], out=self._target[:size])

    def _medians_us(self, kind: Any, arms: Sequence[Action]) -> list[float]:
        timer = kind(arms, lambda: None, self._flusher)
        for call in range(CALLS * len(arms)):
            timer.call(call % len(arms))
        times = timer.times_us()
        return [statistics.median(times[arm :: len(arms)]) for arm in range(len(arms))]

    def _in_a_child(self) -> Found:
        return _all_seen(int(subprocess.check_output([sys.executable, "-c", IN_A_CHILD]).split()[-1]))

    def _idle(self) -> Found:
        stalled = self._flusher.stalled()
        return stalled < 0.1, f"{stalled:.0%} of the time went to stalls"

    def _events(self) -> Found:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        copy = self._copy(2 * COPY_BYTES)
        copy()
        torch.cuda.synchronize()
        began = time.perf_counter()
        start.record()
        for _ in range(200):
            copy()
        end.record()
        torch.cuda.synchronize()
        host_ms, device_ms = (time.perf_counter() - began) * 1000, start.elapsed_time(end)
        return abs(device_ms / host_ms - 1) < 0.05, f"{device_ms:.1f} ms against {host_ms:.1f}"

    def _both_timers_us(self, size: int) -> list[float]:
        return [self._medians_us(kind, [self._copy(size)])[0] for kind in (GraphTimer, ActivityTimer)]

    def _timers(self) -> Found:
        graph_us, activity_us = self._both_timers_us(2 * COPY_BYTES)
        return abs(graph_us / activity_us - 1) < 0.1, f"{graph_us:.1f} us against {activity_us:.1f}"

    def _ratio(self, factor: int, tolerance: float) -> Found:
        one_us, other_us = self._medians_us(
            GraphTimer, [self._copy(COPY_BYTES), self._copy(factor * COPY_BYTES)]
        )
        return abs(other_us / one_us / factor - 1) < tolerance, f"{one_us:.1f} and {other_us:.1f} us"

    def _overhead(self) -> Found:
        graph_us, activity_us = self._both_timers_us(64)
        return graph_us - activity_us < 20, f"{graph_us:.1f} us for a kernel of {activity_us:.1f}"


def _all_seen(count: int) -> Found:
    return count == LAUNCHES * REPLAYS, f"{count} of {LAUNCHES * REPLAYS}"


if __name__ == "__main__":
    for name, check in Checks(int(sys.argv[1])).by_name().items():
        try:
            passed, found = check()
        except Exception as error:
            passed, found = False, f"{type(error).__name__}: {error}".splitlines()[0]
        print("\n" + json_records.dumps(wire.SelfCheck(name, passed, found)), flush=True)
