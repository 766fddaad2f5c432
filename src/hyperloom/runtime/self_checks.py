"""Checks of the GPU and its profiler, on which every figure rests."""

from collections import Counter

import torch

from hyperloom.runtime.activity import start_profiler, stop_profiler

LAUNCHES, REPLAYS = 128, 4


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
