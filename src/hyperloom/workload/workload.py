"""A program to optimise, and the machine that it meets."""

import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from hyperloom.errors import InputError
from hyperloom.keys import shown_command
from hyperloom.records.base import Record
from hyperloom.records.run import Conditions
from hyperloom.runtime.findings import Execution
from hyperloom.runtime.wire import Machine
from hyperloom.settings import Settings
from hyperloom.targets import choose_target
from hyperloom.workload.presets import find_framework, preset_named
from hyperloom.workload.python import describe, python_of

SWEEPS = "hyperloom.runtime.engines."


class Workload(Record):
    command: tuple[str, ...]
    small_command: tuple[str, ...] | None = None
    """Given for a preset without a GPU. `command` then runs for its shapes alone, launching nothing."""
    conditions: Conditions
    only_makes_inputs: bool = False
    """With torch's operators, as a preset for a framework's kernels does."""

    @property
    def has_sweep(self) -> bool:
        """Whether it is an engine that reports its own times and tokens."""
        return any(word.startswith(SWEEPS) for word in self.command[:3])

    @property
    def execution(self) -> Execution:
        return "gpu" if self.conditions.measured else "skip" if self.small_command else "interpret"


def command_workload(
    command: Sequence[str],
    settings: Settings,
    cwd: Path | None = None,
    eager_flags: tuple[str, ...] = (),
    recording_flags: tuple[str, ...] = (),
    machine: Machine | None = None,
) -> Workload:
    cwd = cwd or Path.cwd()
    located = [require_program(command, cwd, "the workload"), *command[1:]]
    machine = machine or describe(settings.python or python_of(located), None)
    conditions = _conditions(shlex.join(command), machine, settings, tuple(command))
    known = {"cwd": cwd, "eager_flags": eager_flags, "recording_flags": recording_flags}
    return Workload(command=tuple(command), conditions=conditions.model_copy(update=known))


def preset_workload(name: str, settings: Settings) -> Workload:
    preset, python = preset_named(name), settings.python or sys.executable
    machine = describe(python, preset.framework.package if preset.framework else None)
    conditions = _conditions(preset.name, machine, settings).model_copy(update={"scope": preset.scope})
    folder = (
        [find_framework(preset.framework, settings.source_roots, machine.package)] if preset.framework else []
    )

    def command(size: str) -> tuple[str, ...]:
        return python, str(preset.script), size, *map(str, folder)

    return Workload(
        command=command("full" if conditions.measured else "shapes"),
        small_command=None if conditions.measured else command("small"),
        conditions=conditions,
        only_makes_inputs=bool(preset.framework),
    )


def require_same_machine(workload: Workload) -> None:
    """Timings from before an interruption are compared with those after it."""
    then = workload.conditions
    now = describe(then.python or python_of(workload.command), None)
    if (now.torch, now.triton) != (then.torch, then.triton):
        raise InputError(
            f"the run began with torch {then.torch} and Triton {then.triton}, which have changed; start anew"
        )
    if then.measured and now.gpus != then.gpus:
        raise InputError(
            "the run began on other GPUs than those that are visible now; go on there, or start anew"
        )


def require_program(command: Sequence[str], cwd: Path, role: str) -> str:
    if found := shutil.which(cwd / command[0] if "/" in command[0] else command[0]):
        return str(found)
    shown = shown_command(command)
    advice = f"; try `python {shlex.join(shown)}`" if shown[0].endswith(".py") else ""
    raise InputError(f"cannot start {role}: {shown[0]!r} does not exist or is not executable{advice}")


def _conditions(name: str, machine: Machine, settings: Settings, command: tuple[str, ...] = ()) -> Conditions:
    target, measured = choose_target(settings.target, machine.gpu)
    return Conditions(
        workload=name,
        command=command,
        python=settings.python,
        source_roots=tuple(root.resolve() for root in settings.source_roots),
        target=target,
        measured=measured,
        gpus=machine.gpus if measured else (),
        misses_graph_kernels=measured and machine.misses_graph_kernels,
        torch=machine.torch,
        triton=machine.triton,
    )
