"""A program to optimise, and the machine that it meets."""

import shlex
import shutil
import sys
from collections.abc import Sequence

from hyperloom.errors import InputError
from hyperloom.records.base import Record
from hyperloom.records.run import Conditions
from hyperloom.runtime.wire import Execution
from hyperloom.settings import Settings
from hyperloom.targets import choose_target
from hyperloom.workload.presets import find_framework, preset_named
from hyperloom.workload.python import describe, python_of


class Workload(Record):
    command: tuple[str, ...]
    small_command: tuple[str, ...] | None = None
    """Given for a preset without a GPU. `command` then runs for its shapes alone, launching nothing."""
    conditions: Conditions

    @property
    def execution(self) -> Execution:
        return "gpu" if self.conditions.measured else "skip" if self.small_command else "interpret"


def command_workload(command: Sequence[str], settings: Settings) -> Workload:
    if not shutil.which(command[0]):
        advice = f"; try `-- python {shlex.join(command)}`" if command[0].endswith(".py") else ""
        raise InputError(
            f"cannot start the workload: {command[0]!r} does not exist or is not executable{advice}"
        )
    machine = describe(settings.python or python_of(command), None)
    target, measured = choose_target(settings.target, machine.gpu)
    conditions = Conditions(
        workload=shlex.join(command),
        target=target,
        measured=measured,
        torch=machine.torch,
        triton=machine.triton,
    )
    return Workload(command=tuple(command), conditions=conditions)


def preset_workload(name: str, settings: Settings) -> Workload:
    preset, python = preset_named(name), settings.python or sys.executable
    machine = describe(python, preset.framework.package if preset.framework else None)
    target, measured = choose_target(settings.target, machine.gpu)
    folder = (
        [find_framework(preset.framework, settings.source_roots, machine.package)] if preset.framework else []
    )

    def command(size: str) -> tuple[str, ...]:
        return python, str(preset.script), size, *map(str, folder)

    return Workload(
        command=command("full" if measured else "shapes"),
        small_command=None if measured else command("small"),
        conditions=Conditions(
            workload=preset.name,
            scope=preset.scope,
            target=target,
            measured=measured,
            torch=machine.torch,
            triton=machine.triton,
        ),
    )
