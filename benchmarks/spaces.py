"""Times a whole space of configs once on a GPU, and then compares searches on that table without one.

spaces.py record RUN KERNEL TABLE BLOCK_M=16,32,64 num_warps=2,4,8 ...
spaces.py compare TABLE...
"""

import argparse
import statistics
from pathlib import Path

from searching.replay import METHODS, replay
from searching.table import Table, record

SEEDS = 10
CLOSE = 0.95


def knob(text):
    name, _, values = text.partition("=")
    return name, tuple(sorted(map(int, values.split(","))))


def compare(paths, seeds):
    print("| Table | Best | Method | Median share of the best | Worst | Within 5% | Configs tried |")
    print("|---" * 7 + "|")
    for path in paths:
        table = Table.model_validate_json(path.read_bytes())
        for name, method in METHODS.items():
            shares, counts = zip(*(replay(table, method, seed) for seed in range(seeds)), strict=True)
            close = sum(share >= CLOSE for share in shares)
            cells = [
                path.stem,
                f"{table.best:.2f}x",
                name,
                f"{statistics.median(shares):.1%}",
                f"{min(shares):.1%}",
            ]
            cells += [f"{close} of {seeds}", f"{statistics.median(counts):.0f} of {len(table.rows)}"]
            print("|", " | ".join(cells), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    recording = commands.add_parser("record", help="on the heaviest recorded call of a kernel")
    recording.add_argument("run", type=Path, metavar="RUN", help="a run's folder")
    recording.add_argument("kernel", metavar="KERNEL")
    recording.add_argument("table", type=Path, metavar="TABLE", help="saved after each batch")
    recording.add_argument("knobs", nargs="+", type=knob, metavar="KNOB=VALUE,...")
    comparing = commands.add_parser("compare")
    comparing.add_argument("tables", nargs="+", type=Path, metavar="TABLE")
    comparing.add_argument("--seeds", type=int, default=SEEDS)
    options = parser.parse_args()
    if options.command == "record":
        record(options.run, options.kernel, dict(options.knobs), options.table)
    else:
        compare(options.tables, options.seeds)


if __name__ == "__main__":
    main()
