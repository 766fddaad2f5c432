"""A serving engine's own offline benchmark as the workload, from a template under configs/engines/."""

import sys
from collections.abc import Sequence
from pathlib import Path

from hyperloom.configuration import read_toml
from hyperloom.errors import InputError
from hyperloom.records.base import Record
from hyperloom.settings import Settings
from hyperloom.workload.presets import CONFIGS, find_preset
from hyperloom.workload.python import describe
from hyperloom.workload.workload import SWEEPS, Workload, command_workload

DUMMY_SCOPE = "The weights are dummies, so the routing of experts, for one, is not the real model's."


class Serving(Record):
    framework: str
    tp: int = 1
    has_dummy_weights: bool = False


class Version(Record):
    module: str
    eager: tuple[str, ...] = ()
    recording: tuple[str, ...] = ()


class Template(Version):
    arguments: tuple[str, ...]
    dummy_weights: tuple[str, ...] = ()
    """Empty if the engine has none."""
    has_sweep: bool = False
    """Whether `runtime/engines/` has a program for it."""
    older: tuple[Version, ...] = ()

    def version_in(self, package: Path) -> Version:
        """The newest whose benchmark is there."""
        for version in (self, *self.older):
            if package.joinpath(*version.module.split(".")[1:]).with_suffix(".py").is_file():
                return version
        raise InputError(f"{package} has no {self.module}, so its version is not one that --framework knows")


def template_named(framework: str) -> Template:
    files = {file.stem: file for file in sorted(CONFIGS.glob("engines/*.toml"))}
    if (name := framework.strip().lower()) not in files:
        *others, last = files
        raise InputError(f"--framework takes {', '.join(others)} or {last}, not {framework!r}")
    return Template(**read_toml(files[name]))


def engine_workload(model: str, serving: Serving, further: Sequence[str], settings: Settings) -> Workload:
    """`further` are the user's own flags for the engine. They come last, and so prevail."""
    template, python = template_named(serving.framework), settings.python or sys.executable
    if serving.has_dummy_weights and not template.dummy_weights:
        raise InputError(f"{serving.framework} cannot run without a checkpoint; leave out --dummy-weights")
    package, needed = template.module.partition(".")[0], tuple[str, ...]()
    if not Path(model).exists() and (preset := find_preset(model)):
        if not preset.model:
            raise InputError(
                f"the preset {preset.name} stands for no served model; give a model's path or id"
            )
        model, needed = preset.model, preset.engine_flags.get(package, ())
    machine = describe(python, package)
    if not machine.package:
        raise InputError(f"{python} has no {package}; name the engine's interpreter with --python")
    values = {"{model}": model, "{tp}": str(serving.tp)}
    arguments = [values.get(word, word) for word in template.arguments]
    dummy = template.dummy_weights if serving.has_dummy_weights else ()
    version = template.version_in(Path(machine.package))
    program = [SWEEPS + package, version.module] if template.has_sweep else [version.module]
    command = [python, "-m", *program, *arguments, *needed, *dummy, *further]
    workload = command_workload(
        command, settings, eager_flags=version.eager, recording_flags=version.recording, machine=machine
    )
    known = {"scope": DUMMY_SCOPE if dummy else None}
    return workload.model_copy(update={"conditions": workload.conditions.model_copy(update=known)})
