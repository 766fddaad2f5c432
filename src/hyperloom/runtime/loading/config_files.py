"""Makes code that reads a JSON file by its path get a patched one, which need not exist in the tree."""

import builtins
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

SUFFIX = ".json"


def redirect(shadow_of: Callable[[str, FrameType], str | None]) -> None:
    """`shadow_of` gets a real path and the frame that asks for it, and names a file to use instead."""

    def redirected(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            name = json_name(args[0]) if args else None
            if name and (shadow := shadow_of(os.path.realpath(name), asker(sys._getframe()))):
                args = (Path(shadow), *args[1:])
            return function(*args, **kwargs)

        return call

    for owner, names in ((os.path, ("exists", "isfile")), (Path, ("exists", "is_file", "open"))):
        for name in names:
            setattr(owner, name, redirected(getattr(owner, name)))
    # Like the real one, it must not become a method of a class that keeps it.
    builtins.open = staticmethod(redirected(builtins.open))


def json_name(path: Any) -> str | None:
    name = str(path) if isinstance(path, str | Path) else ""
    return name if name.endswith(SUFFIX) and "\0" not in name else None


def asker(frame: FrameType) -> FrameType:
    """The nearest frame that is neither the standard library's nor this file's."""
    while frame.f_back and (package_of(frame) in sys.stdlib_module_names or frame.f_globals is globals()):
        frame = frame.f_back
    return frame


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
