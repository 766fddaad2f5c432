"""Where settings come from: flags over the environment over a TOML file over the defaults."""

import difflib
import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hyperloom.errors import InputError
from hyperloom.settings import BuildCommand, Settings
from hyperloom.text import read_saved

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FILE, PREFIX = "hyperloom.toml", "HYPERLOOM_"
LARGEST_FILE = 1 << 20
FLAGS_ONLY = (
    "agent_replay",
    "agent_replies",
    "geak_handoff",
    "metric",
    "higher_is_better",
    "accuracy",
    "pipes_input",
)
KEYS = tuple(name for name in Settings.model_fields if name not in FLAGS_ONLY)
NO_SETTINGS = ("config", "probe", "patch_log", "lock_dir")
SEPARATORS = {"source_roots": os.pathsep, "backends": ","}


def load_settings(**flags: Any) -> Settings:
    file = config_file()
    origins = {
        str(file): _from_file(file) if file else {},
        "the environment": _from_environment(),
        "the options": {name: value for name, value in flags.items() if is_given(value)},
    }
    try:
        return Settings(**{name: value for values in origins.values() for name, value in values.items()})
    except ValidationError as error:
        fault = error.errors()[0]
        origin = next(name for name, values in reversed(origins.items()) if fault["loc"][0] in values)
        key = ".".join(map(str, fault["loc"]))
        raise InputError(f"{origin}: {key}: {fault['msg'].removeprefix('Value error, ')}") from None


def is_given(flag: object) -> bool:
    """An option that was left out is None, False or empty."""
    return flag is not False and flag not in (None, (), [])


def config_file() -> Path | None:
    named = os.environ.get(f"{PREFIX}CONFIG")
    return Path(named) if named else Path(FILE) if Path(FILE).exists() else None


def read_toml(file: Path) -> dict[str, Any]:
    try:
        values: dict[str, Any] = tomllib.loads(read_saved(file, LARGEST_FILE))
    except (ValueError, RecursionError) as error:
        raise InputError(f"cannot read {file}: {error}") from None
    return values


def require_source_roots(settings: Settings) -> None:
    for root in (*settings.source_roots, *(each.root for each in settings.builds)):
        if not root.is_dir():
            raise InputError(f"the source root {root} is not a folder")


def _from_file(file: Path) -> dict[str, Any]:
    values = read_toml(file)

    def placed(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(placed, value))
        return file.parent / os.path.expanduser(value) if isinstance(value, str) else value  # noqa: PTH111 (it never raises)

    _require_known(values, KEYS, f"{file} has the key")
    for table in values["builds"] if isinstance(values.get("builds"), list) else ():
        if isinstance(table, dict):
            _require_known(table, BuildCommand.model_fields, f"a [[builds]] table in {file} has the key")
            table["root"] = placed(table.get("root", "."))
    paths = ["source_roots", "runs_dir", "cache_dir"]
    if isinstance(values.get("python"), str) and "/" in values["python"]:
        values["python"] = str(placed(values["python"]).absolute())
    return values | {name: placed(values[name]) for name in paths if name in values}


def _from_environment() -> dict[str, Any]:
    given = {
        name: value.strip()
        for name, value in os.environ.items()
        if name.startswith(PREFIX) and not name.startswith(f"{PREFIX}TEST_") and value.strip()
    }
    known = [PREFIX + name.upper() for name in (*KEYS, *NO_SETTINGS) if name != "builds"]
    _require_known(given, known, "the environment has")
    values = {name.removeprefix(PREFIX).lower(): value for name, value in given.items()}
    return {
        name: value.split(SEPARATORS[name]) if name in SEPARATORS else value
        for name, value in values.items()
        if name in KEYS
    }


def _require_known(given: Collection[str], known: Collection[str], where: str) -> None:
    for name in (each for each in given if each not in known):
        nearest = difflib.get_close_matches(name, list(known), 1, 0.4) or difflib.get_close_matches(
            name.lower(), list(known), 1
        )
        advice = f"did you mean {nearest[0]}?" if nearest else f"choose from {', '.join(known)}"
        raise InputError(f"{where} {name}, which is no setting; {advice}")
