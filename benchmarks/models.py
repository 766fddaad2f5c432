"""Whole models by wall time: eager, torch.compile on each repeated block, and Hyperloom's patches.

Each model goes through `hyperloom run` with no option, and the patches go into a copy of its package.
Needs transformers and diffusers. Exits with 1 if a model fails, or is wrong under the patches.
"""

import argparse
import contextlib
import dataclasses
import itertools
import json
import statistics
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from modelling.catalogue import DEVELOPED_ON, HELD_OUT, MODELS
from modelling.contest import Contest, Result
from modelling.patches import Copy, optimise, patched_copy
from modelling.sides import DEVICE

GROUPS = {"developed-on": DEVELOPED_ON, "held-out": HELD_OUT}
COLUMNS = (
    *("Model", "Eager", "torch.compile", "Hyperloom", "Its run"),
    *("Error against fp32 at unseen sizes (eager's)", "Fused launches there", "Gradients", "On a CPU"),
)


def measure(results, folder, options, save):
    """These models are built, compiled and checked side by side. What is timed has the GPU to itself."""
    contests = [
        Contest(dataclasses.replace(MODELS[each.name], is_small=options.small), each) for each in results
    ]
    copies = {}

    def patch(contest):
        result, run = contest.result, options.run
        own = Path(tempfile.mkdtemp(prefix=f"{result.name}-", dir=folder)).resolve()
        if not run:
            run, result.run_s = optimise(result.name, options.small, own)
        result.validation = run and json.loads((run / "run.json").read_text())["validation"]
        copies[contest] = patched_copy(run, own) if run else Copy()
        result.patched_files = copies[contest].files

    def prepare(contest):
        contest.prepare(copies[contest], not options.no_compile)

    def survives(step, contest):
        try:
            step(contest)
        except Exception as error:  # The other models are still worth their time.
            traceback.print_exc()
            contest.result.faults.append(f"{type(error).__name__}: {error}")
            return False
        return True

    with contextlib.ExitStack() as stack:
        for contest in contests:
            stack.enter_context(contest)
        for step in (patch, prepare, Contest.time, Contest.check):
            with ThreadPoolExecutor(1 if step in (patch, Contest.time) else len(results)) as pool:
                contests = list(itertools.compress(contests, pool.map(partial(survives, step), contests)))
            save()


def cells(result):
    def timed(side):
        return result.ms(side) and f"{result.ms(side):.1f} ms, {result.speedup(side):.2f}x"

    def moved(error):
        return error is not None and (f"{error:.2%} apart" if error else "equal")

    return (
        result.name,
        result.ms("eager") and f"{result.ms('eager'):.1f} ms",
        timed("compile"),
        timed("patched") or (result.ms("eager") and "no patches"),
        result.run_s and f"{result.run_s:.0f} s",
        ", ".join(f"{each.patched_error:.2%} ({each.eager_error:.2%})" for each in result.unseen),
        ", ".join(str(each.launches) for each in result.unseen),
        moved(result.gradient_error),
        moved(result.cpu_error),
    )


def line(texts):
    return "| " + " | ".join(text or "-" for text in texts) + " |"


def summary(results):
    for group, names in GROUPS.items():
        if timed := [each for each in results if each.name in names and each.ms("eager")]:
            gains = [each.speedup("patched") or 1 for each in timed]
            yield (
                f"{len(timed)} of {len(names)} {group} models: {statistics.geometric_mean(gains):.2f}x "
                f"in the geometric mean, and {min(gains):.2f}x at the least. One without patches counts as 1."
            )
    yield from (f"{each.name} FAILED: {fault}" for each in results for fault in each.faults)


def parse_options():
    choices = ", ".join([*MODELS, *GROUPS])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"of {choices}; default: developed-on")
    parser.add_argument("--small", action="store_true", help="toy sizes, to try it without a GPU")
    parser.add_argument("--together", action="store_true", help="sooner done, with all models in memory")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile out")
    parser.add_argument("--run", type=Path, metavar="DIR", help="take the patches of this earlier run")
    parser.add_argument("--json", type=Path, metavar="FILE", help="every figure, saved after each step")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep each model's run and copy in here")
    options = parser.parse_args()
    options.models = [
        name for word in options.models or ["developed-on"] for name in GROUPS.get(word, [word])
    ]
    if unknown := [name for name in options.models if name not in MODELS]:
        parser.error(f"no model is named {unknown[0]}; choose from {choices}")
    if options.run and not (options.run / "run.json").is_file():
        parser.error(f"{options.run} holds no run.json")
    if DEVICE == "cpu" and not options.small:
        parser.error("torch finds no GPU here; --small runs without one")
    return options


def main():
    options, started, results = parse_options(), time.monotonic(), []

    def save():
        if options.json:
            options.json.write_text(json.dumps([dataclasses.asdict(each) for each in results], indent=1))

    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    print(line(COLUMNS), "|---" * len(COLUMNS) + "|", sep="\n", flush=True)
    for names in [options.models] if options.together else [[each] for each in options.models]:
        results += (batch := [Result(name) for name in names])
        with tempfile.TemporaryDirectory() as scratch:
            measure(batch, options.keep or scratch, options, save)
        print(*(line(cells(result)) for result in batch), sep="\n", flush=True)
    print("", *summary(results), f"All of it took {time.monotonic() - started:.0f} s.", sep="\n")
    sys.exit(any(each.faults for each in results))


if __name__ == "__main__":
    main()
