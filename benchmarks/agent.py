"""What a model adds to the tuner on shipping kernels, with its replies relayed through the files of a folder.

Each call takes every case whose questions are answered one round further, and leaves the next questions. The
first call tunes, and the last tunes again and sets the model's best against that. Only the folder has to go
from one machine to the next. Exits with 1 if a case fails.
"""

import argparse
import contextlib
import dataclasses
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from shipping.cases import CASES
from shipping.product import RunError, run_hyperloom
from shipping.relayed import Progress, faults_in, render
from shipping.sources import PACKAGES, fetch_sources

FURTHEST_FROM_FLOOR = (
    *("mxfp8_prefill", "mxfp8_decode", "prefill_attention"),
    *("block_fp8_gemm", "mxfp8_grouped", "sampling_softmax"),
)
"""Of the group `first`, as the tuner leaves it on an H100."""
LEAST_SHARE = 0.15
"""Of a case's GPU time. Each further launcher would be another question."""
DATABASE = "tunings.sqlite"


def advance(progress, options):
    """Returns the error, if the case fails."""
    waiting = progress.waiting
    if progress.result or (waiting and not all(each.is_answered for each in waiting)):
        return None
    # The tuner's patch is in the folder. Only the first question and the verdict need the tuner itself.
    is_between = bool(waiting) and all(each.number < options.rounds for each in waiting)
    try:
        found = run(progress, "agent" if is_between else "tune,agent", options)
        if is_between and not progress.waiting:  # It has reached its floor.
            found = run(progress, "tune,agent", options)
    except RunError as error:
        return str(error)
    if faults := [each for each in found.remarks if "It stopped early" in each]:
        return faults[0]
    if found.decision == "skipped":
        return found.detail
    if not progress.waiting:
        progress.finish(dataclasses.replace(found, run="", patches={}))
    print(f"{progress.name}: {found.wall_s:.0f} s", file=sys.stderr, flush=True)
    return None


def run(progress, backends, options):
    folder = Path(tempfile.mkdtemp(prefix=f"{progress.name}-", dir=options.keep))
    flags = ["--backend", backends, "--agent-replies", progress.folder, "--agent-rounds", str(options.rounds)]
    (folder / "runs").mkdir()
    if (progress.folder / DATABASE).exists():
        shutil.copy(progress.folder / DATABASE, folder / "runs")
    if progress.rounds:
        flags += ["--budget", f"{options.seconds * len(backends.split(','))}s"]
    variables = {"HYPERLOOM_MIN_SHARE": str(LEAST_SHARE)}
    found = run_hyperloom(CASES[progress.name], options.sources, folder, flags, variables, options.small)
    with contextlib.suppress(FileNotFoundError):  # Nothing is remembered of a search without times.
        shutil.copy(folder / "runs" / DATABASE, progress.folder)
    return found


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="for the questions, replies and results")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: {', '.join(FURTHEST_FROM_FLOOR)}")
    parser.add_argument(
        "--check", action="store_true", help="only try whether the replies apply; needs no GPU"
    )
    parser.add_argument("--rounds", type=int, default=3, help="default: 3. Lower it to end sooner")
    parser.add_argument(
        "--seconds", type=int, default=60, help="for a round's checks and tuning; default: 60"
    )
    parser.add_argument(
        "--jobs", type=int, default=3, help="cases at once, which take turns on the GPU; default: 3"
    )
    parser.add_argument(
        "--sources", type=Path, metavar="DIR", help=f"holds {', '.join(PACKAGES)}; default: fetch them"
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the runs in here, for audit.py")
    parser.add_argument("--small", action="store_true", help="tiny sizes, which need no GPU and give no gain")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.cases if name not in CASES]:
        parser.error(f"no case is named {unknown[0]}; `tuning.py --help` lists them")
    if min(options.rounds, options.seconds, options.jobs) < 1:
        parser.error("--rounds, --seconds and --jobs take 1 or more")
    options.cases = list(dict.fromkeys(options.cases or FURTHEST_FROM_FLOOR))
    return options


def main():
    options = parse_options()
    cases = [Progress(options.folder.resolve() / name, options.rounds) for name in options.cases]
    if options.check:
        faults = [fault for case in cases for each in case.waiting for fault in faults_in(each)]
        print(render(cases), *faults, sep="\n")
        sys.exit(bool(faults))
    if not options.small and not torch.cuda.is_available():
        sys.exit("This benchmark times kernels, and torch finds no GPU here.")
    options.sources = (options.sources or fetch_sources(CASES[name] for name in options.cases)).resolve()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(options.jobs) as pool:
        options.keep = (options.keep or Path(scratch)).resolve()
        options.keep.mkdir(parents=True, exist_ok=True)
        errors = list(pool.map(lambda case: advance(case, options), cases))
    failures = [f"{case.name}: FAILED: {error}" for case, error in zip(cases, errors, strict=True) if error]
    print(render(cases), *failures, sep="\n")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
