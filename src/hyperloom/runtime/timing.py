"""Device time of calls, each with a cold cache."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from hyperloom.runtime.activity import start_profiler, stop_profiler

Action = Callable[[], Any]
MARKER = "spin_kernel"
HEAD_START_CYCLES = 1_000_000


class Clock:
    def __init__(self, cache_bytes: int) -> None:
        self._flush = torch.empty(max(256 << 20, 2 * cache_bytes), dtype=torch.uint8, device="cuda")
        self._stream = torch.cuda.Stream()

    def by_graph(self, arms: Sequence[Action], order: Sequence[int], restore: Action) -> list[float]:
        """Replaying a graph leaves the host's launch overhead out, as a serving engine does."""
        graphs: list[Any] = []
        for arm in arms:
            restore()
            # One pool gives every arm the same addresses.
            graphs.append(self._capture(arm, graphs[0].pool() if graphs else None))
        events = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in order]
        for graph in graphs:
            restore()
            graph.replay()
        # With work queued ahead, a delay on the host cannot fall between two events.
        torch.cuda._sleep(HEAD_START_CYCLES)
        for index, (start, end) in zip(order, events, strict=True):
            restore()
            self._flush.zero_()
            start.record()
            graphs[index].replay()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) * 1000 for start, end in events]

    def by_activity(self, arms: Sequence[Action], order: Sequence[int], restore: Action) -> list[float]:
        """For launchers that wait for the device, and so cannot be captured."""
        for arm in arms:
            restore()
            arm()
        torch.cuda.synchronize()
        profiler = start_profiler()
        for index in order:
            restore()
            self._flush.zero_()
            torch.cuda._sleep(1)
            arms[index]()
            torch.cuda.synchronize()
            torch.cuda._sleep(1)
        times: list[float] = []
        inside = False
        for event in stop_profiler(profiler):
            if MARKER in event.name:
                inside = not inside
                times += [0.0] * inside
            elif inside:
                times[-1] += event.duration_ns / 1000
        if len(times) != len(order) or inside or not all(times):
            raise RuntimeError(f"the profiler saw {sum(map(bool, times))} of {len(order)} timed calls")
        return times

    def _capture(self, arm: Action, pool: Any) -> Any:
        arm()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._stream):
            graph.capture_begin(pool=pool)
            try:
                arm()
                graph.capture_end()
            except Exception as error:
                raise CaptureError(
                    f"it cannot be captured in a graph ({str(error).splitlines()[0]})"
                ) from error
        return graph


class CaptureError(Exception):
    """Leaves the stream and the allocator in mid-capture, so the process must end."""
