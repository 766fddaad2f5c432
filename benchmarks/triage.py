"""Speed and memory of `hyperloom analyze`, each beside a baseline from the same run.

    python benchmarks/triage.py trace TRACE [--source-root DIR]   against a bare json.load
    python benchmarks/triage.py scale TRACE [--gigabytes 2]       TRACE repeated to two sizes
    python benchmarks/triage.py index DIR                         cold and warm
    python benchmarks/triage.py help                              against a bare interpreter

Times are medians of alternating rounds. It exits 1 if a target is missed.
"""

import argparse
import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

HYPERLOOM = [sys.executable, "-m", "hyperloom"]
# The baseline is spared start-up, decompression and the freeing of what it built.
TIMED_LOAD = """
import json, os, sys, time
start = time.perf_counter()
document = json.load(open(sys.argv[1]))
print(time.perf_counter() - start, flush=True)
os._exit(0)
"""
TIMED_INDEX = """
import sys, time
from pathlib import Path
from hyperloom.agents.kernel.sources.index import SourceIndex
from hyperloom.parsing.symbols import Symbol
start = time.perf_counter()
index = SourceIndex([Path(sys.argv[1])], Path(sys.argv[2]))
index.named(Symbol("any_kernel")), index.locate("any/file.py")
print(time.perf_counter() - start)
"""


def measure(*command):
    """Seconds, peak megabytes and output of one process."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6, output


def timed_inside(script, *arguments):
    return float(measure(sys.executable, "-c", script, *arguments)[2])


def medians(rounds, *functions):
    samples = [[function() for function in functions] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*samples, strict=True)]


def open_trace(path):
    return gzip.open(path) if path.suffix == ".gz" else path.open("rb")


def trace(options, scratch):
    plain = scratch / "trace.json"
    with open_trace(options.path) as source, plain.open("wb") as target:
        shutil.copyfileobj(source, target)
    roots = [f"--source-root={root}" for root in options.source_root]
    analyze = [*HYPERLOOM, "analyze", options.path, "--json", *roots]
    megabytes = measure(*analyze)[1]  # This warms the index.
    ours, bare = medians(
        options.rounds, lambda: measure(*analyze)[0], lambda: timed_inside(TIMED_LOAD, plain)
    )
    print(f"{plain.stat().st_size / 1e6:.0f} MB: analyze {ours:.2f} s and {megabytes:.0f} MB at its peak")
    print(f"json.load {bare:.2f} s; ratio {ours / bare:.2f} (target: at most 1)")
    return ours <= bare


def write_repeated(source, target, size):
    """Each copy has its own times and correlation ids. Returns the number of kernel events."""
    with open_trace(source) as file:
        events = [event for event in json.load(file)["traceEvents"] if event.get("ph") != "M"]
    times = [event["ts"] for event in events if event.get("ph") == "X"]
    linked = [event["args"] for event in events if "correlation" in event.get("args", {})]
    step, links = max(times) - min(times) + 1000, max(args["correlation"] for args in linked) + 1
    copies = 0
    with target.open("w") as file:
        file.write('{"traceEvents": [')
        while file.tell() < size:
            file.write("," * bool(copies) + json.dumps(events)[1:-1])
            copies += 1
            for event in events:
                event["ts"] += step
            for args in linked:
                args["correlation"] += links
        file.write("]}")
    return copies * sum(event.get("cat") == "kernel" for event in events)


def scale(options, scratch):
    rates, big = [], scratch / "big.json"
    for size in (options.gigabytes * 1e9 / 4, options.gigabytes * 1e9):
        # In another process, because a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            kernels = pool.submit(write_repeated, options.path, big, size).result()
        seconds, megabytes, output = measure(*HYPERLOOM, "analyze", big, "--json")
        if sum(kernel["calls"] for kernel in json.loads(output)["kernels"]) != kernels:
            sys.exit("kernel events were lost")
        rates.append(seconds / big.stat().st_size)
        print(f"{big.stat().st_size / 1e9:.2f} GB, {kernels:,} kernels: {seconds:.1f} s, {megabytes:.0f} MB")
    print(f"time per byte, large against small: {rates[1] / rates[0]:.2f} (target: about 1, under 400 MB)")
    return rates[1] / rates[0] < 1.3 and megabytes < 400


def index(options, scratch):
    def cold():
        shutil.rmtree(scratch / "index", ignore_errors=True)
        return warm()

    def warm():
        return timed_inside(TIMED_INDEX, options.path, scratch / "index")

    first, again = medians(options.rounds, cold, warm)
    print(f"cold {first:.1f} s, warm {again:.2f} s; ratio {first / again:.0f} (targets: 15 s and 0.5 s)")
    return first < 15 and again < 0.5


def help_(options, scratch):
    ours, bare = medians(
        options.rounds, lambda: measure(*HYPERLOOM, "--help")[0], lambda: measure(sys.executable, "-c", "")[0]
    )
    print(f"--help {ours:.2f} s, a bare interpreter {bare:.2f} s (target: 0.3 s)")
    return ours < 0.3


if __name__ == "__main__":
    benchmarks = {"trace": trace, "scale": scale, "index": index, "help": help_}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("path", type=Path, nargs="?")
    parser.add_argument("--source-root", action="append", default=[])
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.benchmark != "help" and not arguments.path:
        parser.error("this benchmark needs a path")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = folder
        sys.exit(0 if benchmarks[arguments.benchmark](arguments, Path(folder)) else 1)
