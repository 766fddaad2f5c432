"""Run as a program: runs starter scripts up to their kernel's launch, which is only compiled."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch

from hyperloom.runtime import json_records
from hyperloom.runtime.cpu.pretend import pretend_torch, pretend_triton
from hyperloom.runtime.findings import StarterTrial, StarterTrials
from hyperloom.runtime.launches import Call, Watcher, watch
from hyperloom.runtime.probe.endings import describe_status

MOST_FILLED = 1 << 22
"""Elements. A larger tensor is left untouched, so that a model's weights take no memory."""


class Compiling(Watcher):
    def __init__(self, function: str) -> None:
        self.function, self.was_launched = function, False

    def launch(self, call: Call, run: Callable[..., Any]) -> Any:
        if call.function.__name__ != self.function or self.was_launched:
            return None
        self.was_launched = True
        return run(warmup=True)

    def autotune_trial(self, tuner: Any, config: Any, run: Callable[[], list[float]]) -> list[float]:
        return [0.0]


def fault_of(trial: StarterTrial) -> str:
    watch(watcher := Compiling(trial.function))
    script: dict[str, Any] = {"__name__": "starter"}

    def tensor(shape: tuple[int, ...], dtype: Any, strides: Any = None) -> Any:
        if strides or torch.Size(shape).numel() <= MOST_FILLED:
            return filled(shape, dtype, strides)
        return torch.empty(shape, dtype=dtype)

    try:
        exec(trial.script, script)
        filled, script["tensor"] = script["tensor"], tensor
        script["main"]()
    except Exception as error:
        traceback.print_exc()
        frames = traceback.extract_tb(error.__traceback__)
        place = next(each for each in reversed(frames) if Path(each.filename).parent != Path(__file__).parent)
        said = str(error).strip().rpartition("\n")[2] or place.line or ""
        return f"{type(error).__name__} at {Path(place.filename).name}:{place.lineno}: {said[:200]}"
    return "" if watcher.was_launched else "the call does not launch it"


def answer(trial: StarterTrial, file: Path, limit_s: int) -> NoReturn:
    signal.alarm(limit_s)
    try:
        file.write_text(fault_of(trial), errors="replace")
    finally:
        os._exit(0)


def main(folder: Path) -> None:
    asked = json_records.loads(StarterTrials, (folder / "trials.json").read_text())
    pretend_torch(asked.target)
    pretend_triton(asked.target)
    for number, trial in enumerate(asked.trials):
        file = folder / f"{number}.txt"
        if not (child := os.fork()):  # A crash then costs only its own script.
            answer(trial, file, asked.limit_s)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if not file.exists():
            is_late = status == -signal.SIGALRM
            file.write_text(f"it took over {asked.limit_s} s" if is_late else f"it {describe_status(status)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # Taking torch apart would take another second.
