"""Runs a workload with the probe in each of its Python processes."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hyperloom.errors import InputError
from hyperloom.records.base import Record
from hyperloom.runtime import exits, wire
from hyperloom.workload.python import environment

LAST_LINES = 12
PROFILER_BUFFER_MB = 4096


class Observed(Record):
    processes: tuple[wire.Findings, ...]
    warnings: tuple[str, ...]


def observe(
    command: Sequence[str], plan: wire.Plan, log: Path, limit_s: float, blobs: Path | None = None
) -> Observed:
    with tempfile.TemporaryDirectory(prefix="probe-", dir=log.parent) as name:
        folder = Path(name)
        (folder / "plan.json").write_text(wire.dumps(plan))
        status = _run(command, _variables(plan, folder), folder, log, limit_s)
        if status is None:
            raise failure(f"did not end within {limit_s:.0f} s", log)
        if status:
            raise failure(
                f"was killed by {signal_name(status)}" if status < 0 else f"exited with status {status}", log
            )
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
        return Observed(processes=tuple(processes), warnings=tuple(dict.fromkeys(warnings)))


def failure(what: str, log: Path) -> InputError:
    lines = last_output(log)
    return InputError(
        f"the workload {what}. " + (f"The end of {log}:" if lines else "It printed nothing."), lines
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
    return [line.expandtabs()[:300] for line in text.splitlines() if line.strip()][-LAST_LINES:]


def signal_name(status: int) -> str:
    return next((each.name for each in signal.Signals if each == -status), f"signal {-status}")


def end_group(process: "subprocess.Popen[bytes]") -> None:
    """Ends a process that was started in a session of its own, and whatever it left there."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _variables(plan: wire.Plan, folder: Path) -> dict[str, str]:
    on_gpu = plan.execution == "gpu"
    variables = {
        **environment(gpu=on_gpu, interpret=not on_gpu),
        "HYPERLOOM_PROBE": str(folder / "plan.json"),
    }
    if plan.task == "record" or not on_gpu:
        variables["TORCHDYNAMO_DISABLE"] = "1"
    else:
        # By default the profiler stops recording after 128 MB of events.
        (folder / "kineto.conf").write_text(f"ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB={PROFILER_BUFFER_MB}\n")
        variables.setdefault("KINETO_CONFIG", str(folder / "kineto.conf"))
    return variables


def _run(
    command: Sequence[str], variables: dict[str, str], folder: Path, log: Path, limit_s: float
) -> int | None:
    with log.open("wb") as output:
        try:
            process = subprocess.Popen(
                command,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            raise InputError(f"cannot start the workload {command[0]!r}: {error.strerror}") from None
    try:
        status = process.wait(limit_s)
        exits.ask_to_save(folder, exits.unsaved(folder))
        return status
    except subprocess.TimeoutExpired:
        return None
    finally:
        end_group(process)
