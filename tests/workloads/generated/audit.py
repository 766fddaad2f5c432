"""Audits a run of the generated launchers, and prints the tallies as JSON."""

import argparse
import dataclasses
import json
import sys
import tempfile
from pathlib import Path

from kinds import generate

sys.path.insert(0, str(Path(__file__).parents[3] / "benchmarks"))

from auditing import runs
from auditing.stand_in import stand_in_for


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path)
    parser.add_argument("seed", type=int)
    parser.add_argument("run", type=Path)
    parser.add_argument("--calls", type=int, default=40)
    parser.add_argument("--patched", type=Path, help="a copy that is patched already")
    options = parser.parse_args()
    run = runs.read(options.run)
    stand_in_for(run["conditions"]["target"])
    from auditing.calls import Audit, Subject

    tallies = {}
    with tempfile.TemporaryDirectory() as scratch:
        copy = options.patched or runs.patched_copy(options.run, options.sources, Path(scratch).resolve())
        for launcher in generate(options.seed):
            name = launcher.name
            if kernels := [kernel for kernel in runs.offered(run) if kernel["name"].startswith(f"{name}_")]:
                subject = Subject(name, Path(f"{name}.py"), name, launcher.sizes, launcher.build)
                audit = Audit(subject, options.sources, copy, runs.domain_rows(kernels), options.seed)
                audit.run(options.calls)
                tallies[name] = dataclasses.asdict(audit.tally)
    print(json.dumps(tallies))


if __name__ == "__main__":
    main()
