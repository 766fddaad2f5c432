"""Calls each patch that `tuning.py --keep` left, inside and just outside its domain, beside the shipped code.

It shares no code with the judge; of Hyperloom it imports only the loader, `hyperloom.runtime.load`.
Exits with 1 if a call is wrong, if one outside the domain takes the patched path, or if no call does.
"""

import argparse
import subprocess
import sys
import tempfile
import time
import traceback
from functools import partial
from pathlib import Path

import torch
from auditing import runs
from auditing.stand_in import stand_in_for
from auditing.tally import Tally, remarks, render


def latest_runs(keep):
    """By case. A case's folder is its name, a hyphen and a random suffix."""
    files = sorted(keep.glob("*/runs/kernel_opt/*/run.json"), key=lambda file: file.stat().st_mtime)
    return {file.parents[3].name.partition("-")[0]: file.parent for file in files}


def audit_case(name, folder, options):
    """Also says whether the GPU is still usable."""
    # Not before `stand_in_for`, since these import Triton.
    from auditing.calls import Audit, DeviceLostError, Subject
    from shipping.cases import CASES

    case, tally = CASES[name], Tally(name)
    root = case.source_root(options.sources.resolve())
    subject = Subject(
        name=name,
        file=Path(*case.file.parts[1:]),
        launcher=case.launcher,
        sizes=case.sizes(options.small),
        build=partial(case.drawn, options.small),
        scratch=case.scratch,
        wrap=case.wrap,
    )
    with tempfile.TemporaryDirectory() as scratch:
        try:
            copy = runs.patched_copy(folder, root, Path(scratch).resolve())
            audit = Audit(
                subject, root, copy, runs.domain_rows(runs.offered(runs.read(folder))), options.seed
            )
            tally = audit.tally
            audit.run(options.calls)
        except Exception as error:  # The other cases are still worth their time.
            traceback.print_exc()
            tally.error = f"{type(error).__name__}: {error}"
            return tally, not isinstance(error, DeviceLostError)
    return tally, True


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keep", type=Path, metavar="KEEP_DIR")
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all that have a patch")
    parser.add_argument("--sources", type=Path, metavar="DIR", required=True, help="as for tuning.py")
    parser.add_argument("--calls", type=int, default=200, help="for each case; default: 200")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small", action="store_true", help="the runs are of `workload.py --small`")
    return parser.parse_intermixed_args()


def main():
    options = parse_options()
    folders = latest_runs(options.keep.resolve())
    patched = [name for name, folder in folders.items() if runs.offered(runs.read(folder))]
    names = options.cases or patched
    if missing := [name for name in names if name not in patched]:
        sys.exit(f"{options.keep} holds no patch for {missing[0]}")
    if not names:
        sys.exit(f"{options.keep} holds no run with a patch")
    if not torch.cuda.is_available():
        if not options.small:
            sys.exit("torch finds no GPU here, and Triton's interpreter can only take --small.")
        stand_in_for(runs.read(folders[names[0]])["conditions"]["target"])
    tallies = []
    for name in names:
        started = time.monotonic()
        tally, has_device = audit_case(name, folders[name], options)
        tallies.append(tally)
        # After each case, so that an audit that is cut short leaves what it had.
        progress = f"{name}: {tally.calls} calls, {tally.patched} patched, {len(tally.wrong)} wrong"
        print(f"{progress}, {time.monotonic() - started:.0f} s", *remarks(tally), sep="\n", file=sys.stderr)
        if not has_device:
            break
    print(render(tallies), flush=True)
    if rest := names[len(tallies) :]:  # Only a new process can use the GPU again.
        flags = [f"--{name}={getattr(options, name)}" for name in ("sources", "calls", "seed")]
        if options.small:
            flags.append("--small")
        subprocess.call([sys.executable, __file__, *flags, options.keep, *rest])
    sys.exit(any(tally.has_failed for tally in tallies))


if __name__ == "__main__":
    main()
