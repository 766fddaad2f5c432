"""What several routes share."""

import functools
import importlib.util
import inspect
import itertools
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

_serial = itertools.count()


@functools.cache
def import_extension(name: str, path: Path) -> ModuleType:
    """Under a package of its own, since pybind11 hands out its first module of each full name again."""
    spec = importlib.util.spec_from_file_location(f"hyperloom_build{next(_serial)}.{name}", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def named_arguments(function: Callable[..., Any], *args: Any, **kwargs: Any) -> dict[str, Any]:
    """As JSON, in which what is no plain value becomes text."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    return dict(json.loads(json.dumps(bound.arguments, default=str)))


def resolved(paths: Iterable[str] | None, base: Path = Path()) -> tuple[str, ...]:
    return tuple(str((base / each).resolve()) for each in paths or ())


def defines_in(flags: Iterable[str] | None) -> tuple[str, ...]:
    return tuple(flag for flag in flags or () if flag.startswith(("-D", "-U")))
