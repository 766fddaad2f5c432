"""A table for vLLM's fused MoE, beside vLLM's default and the best config of its `benchmark_moe.py`.

hyperloom run --backend tune --budget 200 --validate 0 -- python benchmarks/moe.py workload
hyperloom export RUN DIR
python benchmarks/moe.py compare DIR/tables/vllm/*.json
"""

import argparse
import itertools
import json
import math
import multiprocessing
import os
import random
import statistics
import time
from pathlib import Path

import torch
from vllm.model_executor.layers.fused_moe import fused_experts, override_config

BATCHES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 1536, 2048, 3072, 4096)
SPACE = {
    "BLOCK_SIZE_M": (16, 32, 64, 128, 256),
    "BLOCK_SIZE_N": (32, 64, 128, 256),
    "BLOCK_SIZE_K": (64, 128, 256),
    "GROUP_SIZE_M": (1, 16, 32, 64),
    "num_warps": (4, 8),
    "num_stages": (2, 3, 4, 5),
}
"""The batch sizes and the configs that `benchmark_moe.py` searches on NVIDIA."""
OLMOE = (64, 8, 2048, 1024)
"""vLLM 0.20 ships no table for this shape."""
SHARED_MEMORY, MOST_SUMS_PER_THREAD = 227 << 10, 256
FLUSHED_BYTES = 256 << 20
FINALISTS, ROUNDS = 10, 9


class Layer:
    def __init__(self, experts, top_k, hidden, width):
        torch.manual_seed(0)
        self.top_k = top_k
        self.up = normal(experts, 2 * width, hidden).div_(hidden**0.5)
        self.down = normal(experts, hidden, width).div_(width**0.5)

    def call(self, tokens):
        experts, _, hidden = self.up.shape
        weights, ids = normal(tokens, experts).float().softmax(-1).topk(self.top_k)
        x, ids = normal(tokens, hidden), ids.int()
        return lambda: fused_experts(x, self.up, self.down, weights, ids)


def normal(*shape):
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def workload(shape, batches):
    """Small batches come more often, as in a server."""
    layer = Layer(*shape)
    for tokens in batches:
        for _ in range(4 if tokens > 256 else 8):
            layer.call(tokens)()
    torch.cuda.synchronize()


def time_us(call, config, flushed, repeats):
    """In a graph, with cold weights. Without a config, vLLM chooses."""
    graph, times = torch.cuda.CUDAGraph(), []
    with override_config(config):
        call()
        with torch.cuda.graph(graph):
            call()
    for _ in range(repeats):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        flushed.zero_()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return statistics.median(times)


def fits(config):
    """Those that do not would only add to the search's time."""
    rows, columns, depth, _, warps, stages = config.values()
    is_in_registers = rows * columns <= MOST_SUMS_PER_THREAD * 32 * warps
    return is_in_registers and 2 * (rows + columns) * depth * (stages - 1) <= SHARED_MEMORY


def start_compiler(shape, batches):
    layer = Layer(*shape)
    compile_one.calls = [layer.call(tokens) for tokens in batches]


def compile_one(config):
    """Fills Triton's cache. Returns the config if it runs, and the seconds that it took."""
    start = time.monotonic()
    try:
        with override_config(config):
            for call in compile_one.calls:
                call()
    except Exception:
        config = None
    return config, time.monotonic() - start


def row_for(tokens, table):
    return table[min(table, key=lambda count: abs(int(count) - tokens))]


def compare(shape, batches, files, seconds):
    tables = [json.loads(file.read_text()) for file in files]
    whole = [dict(zip(SPACE, values, strict=True)) for values in itertools.product(*SPACE.values())]
    space = list(filter(fits, whole))
    random.Random(0).shuffle(space)
    deadline, tried = time.monotonic() + seconds, []
    cores = max(1, len(os.sched_getaffinity(0)) - 2)
    with multiprocessing.get_context("spawn").Pool(cores, start_compiler, (shape, batches)) as pool:
        for result in pool.imap_unordered(compile_one, space):
            tried.append(result)
            if time.monotonic() > deadline:
                break
    usable, compiling_s = [config for config, _ in tried if config], sum(each for _, each in tried)
    layer, flushed = Layer(*shape), torch.empty(FLUSHED_BYTES, dtype=torch.uint8, device="cuda")
    columns = ["Tokens", "Default", *map(str, files), "Best of the search", "Its config"]
    print(f"{torch.cuda.get_device_name()}\n| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    timing_s = 0.0
    for tokens in batches:
        call, start = layer.call(tokens), time.monotonic()
        ranked = sorted(usable, key=lambda config, call=call: time_us(call, config, flushed, 3))
        timing_s += time.monotonic() - start
        best = min(ranked[:FINALISTS], key=lambda config, call=call: time_us(call, config, flushed, 30))
        sides = None, *(row_for(tokens, table) for table in tables), best
        rounds = [[time_us(call, config, flushed, 30) for config in sides] for _ in range(ROUNDS)]
        times = " | ".join(f"{statistics.median(side):.1f} us" for side in zip(*rounds, strict=True))
        print(f"| {tokens} | {times} | {', '.join(map(str, best.values()))} |", flush=True)
    whole_s = (compiling_s + timing_s * len(BATCHES) / len(batches)) * len(space) / len(tried)
    print(
        f"{len(tried)} configs were tried, of the {len(space)} that may fit and the {len(whole)} in all. "
        f"Extrapolated to those that may fit and {len(BATCHES)} batch sizes, in one process: {whole_s:.0f} s."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("command", choices=["workload", "compare"])
    parser.add_argument("tables", type=Path, nargs="*", metavar="TABLE", help="the JSON files to compare")
    parser.add_argument("--shape", type=int, nargs=4, default=OLMOE, help="experts, top k, hidden, width")
    parser.add_argument("--batches", type=int, nargs="+")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop compiling the configs then")
    options = parser.parse_args()
    if options.command == "workload":
        workload(options.shape, options.batches or BATCHES)
        return
    if not options.tables:
        parser.error("compare needs a table")
    compare(options.shape, options.batches or (16, 256, 4096), options.tables, options.seconds)


if __name__ == "__main__":
    main()
