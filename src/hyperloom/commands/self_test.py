"""`doctor --self-test`: whether timing, profiling and judging work on this machine."""

import importlib.metadata
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from hyperloom.errors import HyperloomError
from hyperloom.judge.journal import Journal
from hyperloom.judge.session import Session
from hyperloom.patches.diff import make_diff, read_text
from hyperloom.records.base import Record
from hyperloom.records.judging import Decision, Variant
from hyperloom.runtime import json_records
from hyperloom.runtime.wire import SelfCheck
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.capture import Wanted, capture
from hyperloom.workload.gpu_lock import gpu_lock
from hyperloom.workload.presets import CONFIGS
from hyperloom.workload.python import environment
from hyperloom.workload.workload import Workload, command_workload

SCRIPT, KERNEL, SHIPPED = CONFIGS / "self_test.py", "root_kernel", "steps = rounds"
LIMIT_S = 600
Planted = tuple[str, str, Decision]
WRONG: Planted = ("refuses a wrong variant", "steps = 1", "wrong")
UNTIMED: Planted = ("passes a right variant", "steps = rounds - 1", "unmeasured")
TIMED: tuple[Planted, ...] = (
    ("keeps 10% less work", "steps = rounds * 9 // 10", "keep"),
    ("does not keep 0.1% less work", "steps = rounds - 1", "within_noise"),
    ("refuses 10% more work", "steps = rounds * 11 // 10", "slower"),
)


class SelfTest(Record):
    schema_version: Literal[1] = 1
    machine: dict[str, str]
    checks: tuple[SelfCheck, ...]


def self_test(settings: Settings) -> SelfTest:
    python = settings.python or sys.executable
    workload = command_workload([python, str(SCRIPT)], settings)
    conditions, target = workload.conditions, workload.conditions.target
    gpus = f"{len(conditions.gpus)} x {target.name} ({target.arch}, {target.compute_units} compute units)"
    versions = (found.version for found in importlib.metadata.distributions(name="hyperloom"))
    machine = {
        "Hyperloom": next(versions, "not installed"),
        "System": platform.platform(),
        "torch": conditions.torch,
        "Triton": conditions.triton,
        "GPU": gpus if conditions.measured else "none, so nothing was timed or profiled",
    }
    checks = list(_on_the_gpu(python, workload)) if conditions.measured else []
    try:
        checks.extend(_of_the_judge(workload, settings))
    except HyperloomError as error:
        checks.append(SelfCheck("The judge starts", False, " ".join([str(error), *error.quoted[-1:]])))
    return SelfTest(machine=machine, checks=tuple(checks))


def _on_the_gpu(python: str, workload: Workload) -> Iterator[SelfCheck]:
    """A line for each, so that a crash leaves those before it."""
    command = [python, "-m", "hyperloom.runtime.self_checks", str(workload.conditions.target.cache)]
    with gpu_lock(workload.conditions.gpus[0].uuid):
        try:
            done = subprocess.run(command, env=environment(gpu=True), capture_output=True, timeout=LIMIT_S)
            output, fault = done.stdout, ""
            if done.returncode:
                last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                fault = f"status {done.returncode}: {last}"
        except subprocess.TimeoutExpired as error:
            output, fault = error.stdout or b"", f"no end after {LIMIT_S} s"
    yield from (
        json_records.loads(SelfCheck, line) for line in output.splitlines() if line.startswith(b'{"name"')
    )
    if fault:
        yield SelfCheck("The remaining checks of the GPU run", False, fault)


def _of_the_judge(workload: Workload, settings: Settings) -> Iterator[SelfCheck]:
    conditions = workload.conditions
    sizes = (1 << 20, 1000) if conditions.measured else (100, 30)
    workload = workload.model_copy(update={"command": (*workload.command, *map(str, sizes))})
    with tempfile.TemporaryDirectory(prefix="hyperloom-", ignore_cleanup_errors=True) as scratch:
        folder, wanted = (
            RunFolder.create(Path(scratch)),
            Wanted(function=KERNEL, path=None, calls=0, is_profiled=False),
        )
        captured = capture(workload, [wanted], settings, folder)
        if not captured.host or KERNEL not in captured.recordings:
            raise HyperloomError(captured.missed[KERNEL])
        recording, script = captured.recordings[KERNEL], SCRIPT.resolve()
        text = read_text(script)
        with Session.start(
            captured.host, recording, conditions, settings, Journal(folder, KERNEL)
        ) as session:
            for claim, line, expected in (WRONG, *(TIMED if conditions.measured else [UNTIMED])):
                diff = make_diff(script.parent, script, text, text.replace(SHIPPED, line))
                verdict = session.confirm(
                    Variant(backend="planted", summary=claim, diff=diff, root=script.parent)
                )
                passed = verdict.decision == expected and (verdict.checked or expected == "wrong")
                found = f"{verdict.decision}, {verdict.speedup}" if verdict.speedup else verdict.decision
                yield SelfCheck(
                    f"The judge {claim}", passed, found if passed else f"{found}. {verdict.detail}"
                )
