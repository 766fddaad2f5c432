"""Tries starter scripts, without a GPU."""

import contextlib
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hyperloom.runtime import json_records, wire
from hyperloom.runtime.findings import StarterTrial, StarterTrials
from hyperloom.settings import Settings
from hyperloom.workload.python import environment
from hyperloom.workload.supervised import Supervised

LIMIT_S = 120
"""For one script."""


def faults_of(
    trials: Sequence[StarterTrial], target: wire.Target, settings: Settings, logs: Path
) -> dict[StarterTrial, str]:
    """Empty for a script that runs. One that could not be tried is missing."""
    if not trials:
        return {}
    distinct = tuple(dict.fromkeys(trials))
    with tempfile.TemporaryDirectory(prefix="hyperloom-") as name:
        folder = Path(name)
        (folder / "trials.json").write_text(json_records.dumps(StarterTrials(target, distinct, LIMIT_S)))
        command = [settings.python or sys.executable, "-m", "hyperloom.runtime.cpu.trials", name]
        with contextlib.closing(
            Supervised(command, environment(gpu=False), logs / "starters.log")
        ) as process:
            process.wait(LIMIT_S * (len(distinct) + 1))
        answers = {trial: folder / f"{number}.txt" for number, trial in enumerate(distinct)}
        return {trial: file.read_text() for trial, file in answers.items() if file.exists()}
