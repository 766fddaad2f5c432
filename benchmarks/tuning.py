"""Speed-ups on shipping SGLang and Liger kernels, beside `triton.autotune` and the roofline.

Each case goes through `hyperloom run`. Its patch is then timed against the shipped launcher and against
autotune's pick from as many compiles. Exits with 1 if a case fails or a patch is wrong.
"""

import argparse
import dataclasses
import json
import sys
import tempfile
import traceback
from pathlib import Path

import torch
from shipping.case import PACKAGES
from shipping.cases import CASES
from shipping.contest import contest_apart
from shipping.product import RunError, run_hyperloom
from shipping.sources import fetch_sources
from shipping.table import Result, render

UNOPPOSED_COMPILES = 32
"""For autotune, where Hyperloom tried nothing: giving up must not count as a draw."""


def run_case(case, sources, folder, options):
    result = Result(case.name, case.baseline)
    try:
        result.first = run_hyperloom(case, sources, folder)
        if options.again:
            result.again = run_hyperloom(case, sources, folder)
        compiles = 0 if options.no_autotune else result.first.compiles or UNOPPOSED_COMPILES
        result.contest = contest_apart(case.name, sources, folder, result.first.overlay(), compiles)
    except RunError as error:
        result.error = str(error)
    except Exception as error:  # The other cases are still worth their time.
        traceback.print_exc()
        result.error = f"{type(error).__name__}: {error}"
    return result


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument(
        "--sources", type=Path, metavar="DIR", help=f"holds {' and '.join(PACKAGES)}; default: fetch them"
    )
    parser.add_argument("--no-autotune", action="store_true", help="leave `triton.autotune` out")
    parser.add_argument("--again", action="store_true", help="run twice, on the same tuning database")
    parser.add_argument("--json", type=Path, metavar="FILE", help="every figure, config and patch")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep each case's runs and logs in here")
    options = parser.parse_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"no case is named {unknown[0]}; choose from {', '.join(CASES)}")
    return options


def main():
    options = parse_options()
    if not torch.cuda.is_available():
        sys.exit("This benchmark times kernels, and torch finds no GPU here.")
    cases = [CASES[name] for name in options.cases or CASES]
    sources = (options.sources or fetch_sources()).resolve()
    if missing := [case.file for case in cases if not (sources / case.file).is_file()]:
        sys.exit(f"{sources} does not hold {missing[0]}")
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    results = []
    for case in cases:
        with tempfile.TemporaryDirectory() as scratch:
            folder = tempfile.mkdtemp(prefix=f"{case.name}-", dir=options.keep or scratch)
            results.append(run_case(case, sources, Path(folder).resolve(), options))
        # After each case, so that a run that is cut short leaves what it had.
        contest = results[-1].contest
        outcome = f"{contest.speedup['hyperloom']:.2f}x" if contest else "failed"
        print(f"{case.name}: {outcome}", file=sys.stderr, flush=True)
        if options.json:
            options.json.write_text(json.dumps([dataclasses.asdict(each) for each in results], indent=1))
    print(render(results))
    sys.exit(any(each.error or each.contest.patch_fault for each in results))


if __name__ == "__main__":
    main()
