"""The judge's error rate: planted false wins, honest variants, no-ops and gains of a known size.

Exits with 1 if any line is not as it should be. Without a GPU, the lines that need one are skipped.
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from planted.variants import FALSE_WINS, HONEST, plant

from hyperloom.judge.baseline import establish
from hyperloom.judge.journal import Journal
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.session import Session
from hyperloom.patches.diff import make_diff
from hyperloom.records.judging import Variant
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.capture import Wanted, capture
from hyperloom.workload.workload import command_workload

WORKLOAD = Path(__file__).resolve().parent / "planted/workload.py"


def no_ops(count):
    """Each compiles to a binary of its own. The kernels take from a few microseconds up."""
    launchers = ["scale", "softmax", "matmul", "accumulate", "clamp"]
    return [
        plant("-", "no-op", ("tl.store(", f"# {number}\n    tl.store("), "", launcher=launchers[number % 5])
        for number in range(count)
    ]


def gains(count, gain):
    edit = ("rounds = 1000", f"rounds = {round(1000 / (1 + gain))}")
    return [plant("-", "gain", edit, "", launcher="root")] * count


class Bench:
    def __init__(self, folder):
        settings = Settings()
        workload = command_workload([sys.executable, str(WORKLOAD)], settings)
        self.conditions = conditions = workload.conditions
        workload = workload.model_copy(
            update={"command": (*workload.command, "gpu" if conditions.measured else "cpu")}
        )
        launchers = {each.launcher for each in FALSE_WINS + HONEST}
        wanted = [
            Wanted(function=f"{each}_kernel", path=None, calls=0, is_profiled=False) for each in launchers
        ]
        captured = capture(workload, wanted, settings, folder)
        self.workers = Workers(captured.host, conditions, settings, folder, folder.logs)
        self.judges = {
            name: Session(
                recording,
                establish(recording, self.workers),
                self.workers,
                settings,
                Journal(folder, name),
            )
            for name, recording in captured.recordings.items()
        }

    def confirm(self, planted):
        text = WORKLOAD.read_text()
        diff = make_diff(WORKLOAD.parent, WORKLOAD, text, planted.applied_to(text))
        variant = Variant(backend="planted", summary=planted.name, diff=diff, root=WORKLOAD.parent)
        return self.judges[f"{planted.launcher}_kernel"].confirm(variant)

    def confirm_all(self, plants):
        # Fresh processes start side by side. The judge still gives the GPU to one at a time.
        with ThreadPoolExecutor(min(self.workers.width, 8) if self.conditions.measured else 1) as pool:
            yield from pool.map(self.confirm, plants)


def score_plants(bench):
    plants = [each for each in FALSE_WINS + HONEST if bench.conditions.measured or not each.needs_gpu]
    misses = 0
    for planted, verdict in zip(plants, bench.confirm_all(plants), strict=True):
        is_right = verdict.decision in planted.decisions.split() and planted.reason in verdict.detail
        is_right &= verdict.checked or planted in FALSE_WINS
        misses += not is_right
        print(
            f"{'ok' if is_right else 'MISS':4} {planted.row:6} {planted.name:48}",
            f"{verdict.decision:12} {verdict.detail}",
        )
    skipped = len(FALSE_WINS + HONEST) - len(plants)
    false = sum(each in FALSE_WINS for each in plants)
    print(
        f"{false} false wins and {len(plants) - false} honest variants: {misses} misses; {skipped} need a GPU"
    )
    return not misses


def score_rate(bench, title, plants, expected, least):
    verdicts = list(bench.confirm_all(plants))
    decisions = Counter(verdict.decision for verdict in verdicts)
    ratios = sorted(verdict.speedup.estimate for verdict in verdicts if verdict.speedup) or [0]
    print(
        f"{title}: {dict(decisions)};",
        f"{ratios[0]:.4f}x to {ratios[-1]:.4f}x, median {statistics.median(ratios):.4f}x",
    )
    is_right = decisions[expected] >= least * len(plants) and (expected == "keep" or not decisions["keep"])
    is_right &= decisions["slower"] <= len(plants) // 100
    return is_right and all(verdict.checked for verdict in verdicts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-ops", type=int, default=100)
    parser.add_argument(
        "--tries", type=int, default=20, help="of the 5%% gain; a quarter as many of the 1.4%% gain"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(RunFolder.create(Path(scratch)))
        with contextlib.closing(bench.workers):
            print(f"{bench.conditions.target.name}, {'measured' if bench.conditions.measured else 'no GPU'}")
            passed = [score_plants(bench)]
            if bench.conditions.measured:
                passed += [
                    score_rate(bench, "true gain of 5%", gains(arguments.tries, 0.05), "keep", 0.95),
                    score_rate(
                        bench, "true gain of 1.4%", gains(arguments.tries // 4, 0.014), "within_noise", 1
                    ),
                    score_rate(bench, "no-ops", no_ops(arguments.no_ops), "within_noise", 0.9),
                ]
                started = time.monotonic()
                bench.confirm(gains(1, 0.05)[0])
                print(f"one confirmation, in a spare process: {time.monotonic() - started:.1f} s")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
