"""Runs a workload with the probe in each of its Python processes."""

import contextlib
import dataclasses
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hyperloom.errors import InputError
from hyperloom.records.base import Record
from hyperloom.runtime import wire
from hyperloom.runtime.probe import exits
from hyperloom.runtime.requests import Overlay
from hyperloom.settings import Settings
from hyperloom.workload.gpu_lock import gpu_lock
from hyperloom.workload.python import environment, without_secrets
from hyperloom.workload.supervised import Supervised
from hyperloom.workload.workload import Workload

LAST_LINES = 12
PROFILER_BUFFER_MB = 4096


class WorkloadError(InputError):
    def __init__(self, what: str, log: Path) -> None:
        lines = last_output(log)
        super().__init__(
            f"the workload {what}. " + (f"The end of {log}:" if lines else "It printed nothing."), lines
        )
        self.what = what


class Observed(Record):
    processes: tuple[wire.Findings, ...]
    warnings: tuple[str, ...]
    overlaid: frozenset[str] = frozenset()
    """The patched files that the workload loaded."""


def observe(
    workload: Workload,
    command: Sequence[str],
    plan: wire.Plan,
    log: Path,
    settings: Settings,
    blobs: Path | None = None,
    overlay: Overlay | None = None,
) -> Observed:
    """With an overlay, even an empty one, the workload runs as generated code does: without API keys."""
    with tempfile.TemporaryDirectory(prefix="probe-", dir=log.parent) as name:
        folder = Path(name)
        shadows = {path: folder / f"{number}.py" for number, path in enumerate(overlay or {})}
        for path, shadow in shadows.items():
            shadow.write_bytes((overlay or {})[path].encode())
        commands = [
            wire.Library("command", str(library), list(each.command), tree=str(each.root.resolve()))
            for each in settings.builds
            for library in each.libraries
        ]
        shadowed = {path: str(shadow) for path, shadow in shadows.items()}
        plan = dataclasses.replace(plan, shadows=shadowed, commands=tuple(commands))
        (folder / "plan.json").write_text(wire.dumps(plan))
        variables = _variables(plan, folder) if overlay is None else without_secrets(_variables(plan, folder))
        with (
            gpu_lock(*(each.uuid for each in workload.conditions.gpus)),
            contextlib.closing(Supervised(command, variables, log, workload.conditions.cwd)) as process,
        ):
            if fault := process.wait(settings.workload_timeout_s):
                raise WorkloadError(fault, log)
            exits.ask_to_save(folder, exits.unsaved(folder))
        processes = [
            wire.loads(wire.Findings, file.read_bytes()) for file in sorted(folder.glob("*.findings"))
        ]
        warnings = [warning for process in processes for warning in process.warnings]
        for pid in exits.unsaved(folder):
            warnings.append(
                f"Process {pid} of the workload died before it could save, so its kernels are missing."
            )
        if blobs:
            blobs.mkdir(exist_ok=True)
            for file in folder.glob("*.bin"):
                shutil.move(file, blobs / file.name)
        return Observed(
            processes=tuple(processes),
            warnings=tuple(dict.fromkeys(warnings)),
            overlaid=frozenset(
                path for path, shadow in shadows.items() if shadow.with_suffix(".loaded").exists()
            ),
        )


def last_output(log: Path) -> list[str]:
    """The end of a log, with each traceback cut down to its innermost frame."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - (1 << 16)))
        text = file.read().decode(errors="replace")
    text = re.sub(
        r"Traceback \(most recent call last\):\n(?:(  File .*\n)(?:    .*\n)*|  \[.*\n)+", r"\1", text
    )
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
    # The profiler says this of being started on a thread of its own, and works all the same.
    lines = [line for line in text.splitlines() if line.strip() and "External init callback" not in line]
    return [line.expandtabs()[:300] for line in lines[-LAST_LINES:]]


def _variables(plan: wire.Plan, folder: Path) -> dict[str, str]:
    on_gpu = plan.execution == "gpu"
    variables = {
        **environment(gpu=on_gpu, interpret=not on_gpu),
        "HYPERLOOM_PROBE": str(folder / "plan.json"),
    }
    if plan.task == "record" or not on_gpu:
        variables["TORCHDYNAMO_DISABLE"] = "1"
    elif plan.task == "profile":
        # By default the profiler stops recording after 128 MB of events.
        (folder / "kineto.conf").write_text(f"ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB={PROFILER_BUFFER_MB}\n")
        variables.setdefault("KINETO_CONFIG", str(folder / "kineto.conf"))
    return variables
