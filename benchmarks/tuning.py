"""Speed-ups on the kernels that serving and training libraries ship, beside `triton.autotune` and the floor.

Each case goes through `hyperloom run`. Its patches are then timed against the shipped launcher and against
autotune's pick from as many compiles. Exits with 1 if a case fails or a patch is wrong.
"""

import argparse
import contextlib
import dataclasses
import json
import sys
import tempfile
import time
import traceback
from pathlib import Path

import torch
from shipping.cases import CASES, GROUPS
from shipping.contest import contest_apart
from shipping.floors import compile_cases, time_cases
from shipping.product import RunError, run_hyperloom
from shipping.sources import PACKAGES, fetch_sources
from shipping.table import Result, render, render_floors

UNOPPOSED_COMPILES = 32
"""For autotune, where Hyperloom tried nothing: giving up must not count as a draw."""


@contextlib.contextmanager
def noting_failure(result):
    """What is left is still worth its time."""
    try:
        yield
    except RunError as error:
        result.error = str(error)
    except Exception as error:
        traceback.print_exc()
        result.error = f"{type(error).__name__}: {error}"


def run_case(case, sources, folder, scratch, options):
    result, patched = Result(case.name, case.baseline), None
    with noting_failure(result):
        result.first = run_hyperloom(case, sources, folder)
        if options.again:
            result.again = run_hyperloom(case, sources, folder)
        patched = result.first.patched(case, sources, scratch)
    compiles = 0 if options.no_autotune else (result.first and result.first.compiles) or UNOPPOSED_COMPILES
    with noting_failure(result):
        result.contest = contest_apart(case.name, sources, folder, patched, compiles)
    return result


def tune(names, sources, options):
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    results = []
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=options.keep or scratch))
            results.append(run_case(CASES[name], sources, folder.resolve(), Path(scratch).resolve(), options))
        result = results[-1]
        outcome = "failed" if result.error else f"{result.contest.speedup['hyperloom']:.2f}x"
        report_progress(results, outcome, options)
    print(render(results))
    return any(result.error or result.contest.patch_fault for result in results)


def time_shipped(names, sources, options):
    started, results = time.monotonic(), []
    compile_cases(names, sources)
    print(f"Compiled in {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)
    for result in time_cases(names, sources):
        results.append(result)
        outcome = "failed" if result.error else f"{result.time_us:.1f} us, floor {result.floor_us:.1f} us"
        report_progress(results, f"{outcome}, after {time.monotonic() - started:.0f} s", options)
    print(render_floors(results))
    return any(result.error for result in results)


def report_progress(results, outcome, options):
    """After each case, so that a run that is cut short leaves what it had."""
    print(f"{results[-1].name}: {outcome}", file=sys.stderr, flush=True)
    if options.json:
        options.json.write_text(json.dumps([dataclasses.asdict(result) for result in results], indent=1))


def parse_options():
    groups = "; ".join(f"{group}: {', '.join(names)}" for group, names in GROUPS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"The groups and their cases. {groups}.")
    parser.add_argument("cases", nargs="*", metavar="CASE", help="or a group; default: all")
    parser.add_argument("--floors", action="store_true", help="tune nothing, and time only the shipped code")
    parser.add_argument(
        "--sources", type=Path, metavar="DIR", help=f"holds {', '.join(PACKAGES)}; default: fetch them"
    )
    parser.add_argument("--no-autotune", action="store_true", help="leave `triton.autotune` out")
    parser.add_argument("--again", action="store_true", help="run twice, on the same tuning database")
    parser.add_argument("--json", type=Path, metavar="FILE", help="every figure, config and patch")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep each case's runs and logs in here")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.cases if name not in CASES | GROUPS]:
        parser.error(f"no case or group is named {unknown[0]}; --help lists them")
    if options.floors and (options.no_autotune or options.again or options.keep):
        parser.error("--floors tunes nothing, so it takes no --no-autotune, --again or --keep")
    asked = options.cases or GROUPS
    options.cases = list(dict.fromkeys(name for word in asked for name in GROUPS.get(word, [word])))
    return options


def main():
    options = parse_options()
    if not torch.cuda.is_available():
        sys.exit("This benchmark times kernels, and torch finds no GPU here.")
    cases = [CASES[name] for name in options.cases]
    sources = (options.sources or fetch_sources(cases)).resolve()
    if missing := [case.file for case in cases if not (sources / case.file).is_file()]:
        sys.exit(f"{sources} does not hold {missing[0]}")
    sys.exit((time_shipped if options.floors else tune)(options.cases, sources, options))


if __name__ == "__main__":
    main()
