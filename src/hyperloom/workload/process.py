"""Runs a workload with the probe in each of its Python processes."""

import contextlib
import dataclasses
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from hyperloom.errors import InputError, StoppedError, is_disk_full
from hyperloom.keys import keys_in
from hyperloom.patches.folder import Group, write_folder
from hyperloom.records.base import Record
from hyperloom.runtime import json_records, wire
from hyperloom.runtime.findings import SWEEP, Findings, Plan, Sweep
from hyperloom.runtime.loading.overlay import LOG_VARIABLE
from hyperloom.runtime.probe import endings, exits, marks
from hyperloom.settings import Settings
from hyperloom.workload.gpu_lock import gpu_lock
from hyperloom.workload.logs import last_output
from hyperloom.workload.piped import replayed
from hyperloom.workload.python import WITHOUT_TORCH_COMPILE, environment
from hyperloom.workload.reach import Reach
from hyperloom.workload.supervised import Supervised
from hyperloom.workload.workload import Workload

TRUST_HINT = "If you trust the model's own code, give an engine `-- --trust-remote-code`."
PROFILER_BUFFER_MB, PROFILER_EVENTS = 4096, 50_000_000
PATCH_LOG = "patched"
"""In the probe's folder, a line for each patched file that a process has loaded."""
LOOK_EVERY_S = 0.2
LEAST_ROOM_BYTES = 1 << 16


class WorkloadError(InputError):
    def __init__(self, what: str, log: Path, command: Sequence[str]) -> None:
        lines = last_output(log, keys_in(command))
        hint = f"{TRUST_HINT} " if any("trust_remote_code" in line for line in lines) else ""
        super().__init__(
            f"the workload {what}. {hint}" + (f"The end of {log}:" if lines else "It printed nothing."), lines
        )
        self.what = what


class Observed(Record):
    processes: tuple[Findings, ...]
    warnings: tuple[str, ...]
    overlaid: frozenset[str] = frozenset()
    """The patched files that the workload loaded."""
    faults: tuple[str, ...] = ()
    """What befell each process that ended badly, whether or not its parent noticed."""
    was_reached: bool = True
    """Whether the probe started in any process."""
    sweep: Sweep | None = None


def observe(
    workload: Workload,
    command: Sequence[str],
    plan: Plan,
    log: Path,
    settings: Settings,
    blobs: Path | None = None,
    patched: Sequence[Group] = (),
) -> Observed:
    """The command gets the user's whole environment, and the patches as `export` writes them."""
    with (
        _naming_a_full_disk(log.parent),
        tempfile.TemporaryDirectory(prefix="probe-", dir=log.parent) as name,
    ):
        folder = Path(name).absolute()
        log.unlink(missing_ok=True)  # After a resume, it holds the output of the try that was cut off.
        _write_plan(plan, folder, patched, settings)
        variables = _variables(plan, folder)
        is_fed = settings.pipes_input and tuple(command) != settings.accuracy
        with (
            gpu_lock(*(gpu.uuid for gpu in workload.conditions.gpus)),
            replayed(log.with_name("stdin")) if is_fed else contextlib.nullcontext() as stdin,
            contextlib.closing(
                Supervised(command, variables, log, workload.conditions.cwd, stdin=stdin)
            ) as process,
        ):
            fault = _wait(process, Reach(folder / "plan.json"), settings.workload_timeout_s)
            if not fault:
                exits.ask_to_save(folder, exits.unsaved(folder))
            faults = endings.faults(folder)
        # SGLang exits with 0 whatever became of its ranks.
        if not fault and marks.file_of("expected", folder).exists() and not (folder / SWEEP).exists():
            fault = f"lost a process, which {faults[0]}" if faults else "ended before its benchmark did"
        _require_room(folder, log, has_failed=bool(fault or faults))
        if fault:
            raise WorkloadError(fault, log, command)
        if blobs:
            blobs.mkdir(0o700, exist_ok=True)
            for file in folder.glob("*.bin"):
                shutil.move(file, blobs / file.name)
        return _observed(folder, patched, faults)


def _write_plan(plan: Plan, folder: Path, patched: Sequence[Group], settings: Settings) -> None:
    shadows: dict[str, str] = {}
    for number, (path, text) in enumerate(pair for group in patched for pair in group.texts.items()):
        shadows[path] = str(folder / f"{number}.txt")
        Path(shadows[path]).write_bytes(text.encode())
    if shadows:
        write_folder(folder / "export", patched)
    commands = tuple(
        wire.Library("command", str(library), list(build.command), tree=str(build.root.resolve()))
        for build in settings.builds
        for library in build.libraries
    )
    choices = str(folder.with_name("autotuned.txt"))
    plan = dataclasses.replace(plan, shadows=shadows, commands=commands, choices=choices)
    (folder / "plan.json").write_text(json_records.dumps(plan))
    (folder / PATCH_LOG).touch()


def _observed(folder: Path, patched: Sequence[Group], faults: Sequence[str]) -> Observed:
    processes = [
        json_records.loads(Findings, file.read_bytes()) for file in sorted(folder.glob("*.findings"))
    ]
    loaded = set(os.fsdecode((folder / PATCH_LOG).read_bytes()).split("\n")) - {""}
    ours, swept = {path for group in patched for path in group.texts}, folder / SWEEP
    warnings = [warning for process in processes for warning in process.warnings]
    for pid in exits.unsaved(folder):
        warnings.append(
            f"Process {pid} of the workload died before it could save, so its kernels are missing."
        )
    if loaded and not ours:
        warnings.append(
            f"The workload ran {min(loaded)} under an exported folder's patch, but the judge reads the "
            "file as it ships. Take the folder off PYTHONPATH, or `pip uninstall hyperloom-patches`."
        )
    return Observed(
        processes=tuple(processes),
        warnings=tuple(dict.fromkeys(warnings)),
        overlaid=frozenset(loaded & ours),
        faults=tuple(faults),
        was_reached=endings.was_reached(folder),
        sweep=json_records.loads(Sweep, swept.read_bytes()) if swept.exists() else None,
    )


def _wait(process: Supervised, reach: Reach, limit_s: float) -> str | None:
    """Says what went wrong, if anything did."""
    deadline = time.monotonic() + limit_s
    while not process.has_ended(LOOK_EVERY_S):
        if missed := reach.missed_among(process.pids()):
            return missed
        if time.monotonic() > deadline:
            return f"did not end within {limit_s:.0f} s"
    return process.wait(limit_s)


@contextlib.contextmanager
def _naming_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_disk_full(error):
            raise
        raise StoppedError(f"cannot write to {folder}: {error.strerror}") from None


def _require_room(folder: Path, log: Path, has_failed: bool) -> None:
    """A full disk cuts findings and output short, which is no fault of the workload or of a patch."""
    if errors := exits.write_errors(folder):
        raise StoppedError(f"cannot write what the workload did to {log.parent.parent}: {errors[0]}")
    (folder / "room").write_bytes(os.urandom(LEAST_ROOM_BYTES))
    if has_failed and any(map(is_disk_full, last_output(log))):
        raise StoppedError(f"the workload met a full disk, as {log} shows")


def _variables(plan: Plan, folder: Path) -> dict[str, str]:
    on_gpu = plan.execution == "gpu"
    variables = {
        **environment(gpu=on_gpu, interpret=not on_gpu),
        "HYPERLOOM_PROBE": str(folder / "plan.json"),
        LOG_VARIABLE: str(folder / PATCH_LOG),
        "PYTHONFAULTHANDLER": "1",  # So that a segmentation fault names its line.
    }
    if (folder / "export").exists():
        probe, *others = variables["PYTHONPATH"].split(os.pathsep)
        variables["PYTHONPATH"] = os.pathsep.join([probe, str(folder / "export"), *others])
    if plan.task == "record" or not on_gpu:
        variables |= WITHOUT_TORCH_COMPILE
    elif plan.task == "profile":
        # By default the profiler stops recording after 128 MB of events, or on ROCm after a count of them.
        limits = f"ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB={PROFILER_BUFFER_MB}\n"
        if plan.target.backend == "hip":
            limits += f"ROCTRACER_MAX_EVENTS={PROFILER_EVENTS}\n"
        (folder / "kineto.conf").write_text(limits)
        variables.setdefault("KINETO_CONFIG", str(folder / "kineto.conf"))
    return variables
