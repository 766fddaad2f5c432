"""Device time of calls, each with a cold cache."""

import itertools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

from hyperloom.runtime.activity import Event, start_profiler, stop_profiler
from hyperloom.runtime.loading.garbage import uncollected

Action = Callable[[], Any]
MARKER = "spin_kernel"
HEAD_START_CYCLES = 2_000_000


class CaptureError(Exception):
    """Leaves the stream and the allocator in mid-capture, so the process must end."""


class Flusher:
    def __init__(self, cache_bytes: int) -> None:
        self._buffer = torch.empty(max(256 << 20, 2 * cache_bytes), dtype=torch.uint8, device="cuda")
        self.stream = torch.cuda.Stream()

    def flush(self) -> None:
        self._buffer.zero_()

    def warm_up(self, arms: Sequence[Action]) -> None:
        """A BLAS library allocates at its first call on a stream, which would abort a capture there."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            for arm in arms:
                arm()
        torch.cuda.synchronize()

    def stalled(self) -> float:
        """Under a steady load, time lost to stalls is time that another process had the GPU."""
        events = [torch.cuda.Event(enable_timing=True) for _ in range(200)]
        torch.cuda._sleep(4 * HEAD_START_CYCLES)
        for event in events:
            self.flush()
            event.record()
        torch.cuda.synchronize()
        times: list[float] = [start.elapsed_time(end) for start, end in itertools.pairwise(events)]
        return 1 - statistics.median(times) * len(times) / sum(times)


class GraphTimer:
    """Replaying a graph leaves the host's launch overhead out, as a serving engine does."""

    def __init__(self, arms: Sequence[Action], restore: Action, flusher: Flusher, graphs: int = 1) -> None:
        self._flusher = flusher
        self._events: list[tuple[Any, Any]] = []
        for arm in arms:
            restore()
            arm()
        pools = [torch.cuda.graph_pool_handle() for _ in arms]  # One workspace serves an arm's graphs.
        # Graphs that are captured together are fast or slow together, so the arms take turns.
        turns = [
            [self._capture(arm, restore, pool) for arm, pool in zip(arms, pools, strict=True)]
            for _ in range(graphs)
        ]
        self._graphs = [itertools.cycle(own) for own in zip(*turns, strict=True)]

    def call(self, arm: int) -> Any:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph, result = next(self._graphs[arm])
        if torch.cuda.current_stream().query():
            # With work queued ahead, a delay on the host cannot fall between the two events.
            torch.cuda._sleep(HEAD_START_CYCLES)
        self._flusher.flush()
        start.record()
        graph.replay()
        end.record()
        self._events.append((start, end))
        return result

    def times_us(self) -> list[float]:
        torch.cuda.synchronize()
        return [start.elapsed_time(end) * 1000 for start, end in self._events]

    def _capture(self, arm: Action, restore: Action, pool: Any) -> tuple[Any, Any]:
        restore()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        # Collecting an earlier timing's graph would abort this capture.
        with uncollected(), torch.cuda.stream(self._flusher.stream):
            graph.capture_begin(pool)
            try:
                result = arm()
                graph.capture_end()
            except Exception as error:
                raise CaptureError(
                    f"it cannot be captured in a graph ({str(error).partition(chr(10))[0]})"
                ) from error
        graph.replay()
        torch.cuda.synchronize()
        return graph, result


class ActivityTimer:
    """For launchers that wait for the device, and so cannot be captured. Counts work on every stream."""

    def __init__(self, arms: Sequence[Action], restore: Action, flusher: Flusher) -> None:
        self._arms, self._flusher, self._calls = arms, flusher, 0
        for arm in arms:
            restore()
            arm()
        torch.cuda.synchronize()
        self._profiler = start_profiler()

    def call(self, arm: int) -> Any:
        self._calls += 1
        self._flusher.flush()
        torch.cuda._sleep(1)
        torch.cuda.synchronize()
        result = self._arms[arm]()
        torch.cuda.synchronize()
        torch.cuda._sleep(1)
        return result

    def times_us(self) -> list[float]:
        events = stop_profiler(self._profiler)
        marks = [index for index, event in enumerate(events) if MARKER in event.name]
        if len(marks) != 2 * self._calls:
            raise RuntimeError(f"the profiler saw {len(marks) // 2} of {self._calls} timed calls")
        return [_busy_us(events[start + 1 : end]) for start, end in zip(marks[::2], marks[1::2], strict=True)]


def _busy_us(events: Sequence[Event]) -> float:
    busy_ns = covered_ns = 0
    for event in events:
        end_ns = max(covered_ns, event.start_ns + event.duration_ns)
        busy_ns += end_ns - max(covered_ns, event.start_ns)
        covered_ns = end_ns
    return max(1, busy_ns) / 1000
