"""The workloads that `--model` names: a TOML file and a script under configs/."""

from collections.abc import Sequence
from pathlib import Path

from hyperloom.configuration import read_toml
from hyperloom.errors import InputError
from hyperloom.records.base import Record

_PACKAGE = Path(__file__).parents[1]
_CHECKOUT = _PACKAGE.parents[1]
CONFIGS = _CHECKOUT / "configs" if (_CHECKOUT / "src/hyperloom") == _PACKAGE else _PACKAGE / "configs"


class Framework(Record):
    package: str
    marker: str
    """A file that the package has in the versions that the preset drives."""
    advice: str


class Preset(Record):
    name: str
    script: Path
    scope: str
    model: str | None = None
    """The served model that it stands for."""
    engine_flags: dict[str, tuple[str, ...]] = {}
    """What an engine needs to serve that model."""
    framework: Framework | None = None


def find_preset(name: str) -> Preset | None:
    for file in CONFIGS.glob("*.toml"):
        if file.stem.lower() == name.strip().lower():
            fields = read_toml(file)
            return Preset(**{**fields, "name": file.stem, "script": CONFIGS / fields["script"]})
    return None


def preset_named(name: str) -> Preset:
    if preset := find_preset(name):
        return preset
    names = ", ".join(file.stem for file in sorted(CONFIGS.glob("*.toml")))
    raise InputError(
        f"no preset is called {name!r}; choose from {names}, add --framework, or give a command after --"
    )


def find_framework(framework: Framework, source_roots: Sequence[Path], installed: str | None) -> Path:
    """The package's folder: under a source root if one has it, or else the installed one."""
    folders = [
        folder
        for root in source_roots
        for folder in (
            root,
            *(each for depth in range(3) for each in sorted(root.glob("*/" * depth + framework.package))),
        )
    ]
    for folder in [*folders, *([Path(installed)] if installed else [])]:
        if (folder / framework.marker).is_file():
            return folder.resolve()
    raise InputError(
        f"found no {framework.package} with {framework.marker}, installed or under --source-root; "
        + framework.advice
    )
