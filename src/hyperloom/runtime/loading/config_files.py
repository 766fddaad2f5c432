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


def json_name(path: Any) -> str | None:
    name = str(path) if isinstance(path, str | Path) else ""
    return name if name.endswith(SUFFIX) and "\0" not in name else None


def redirect(
    shadow_of: Callable[[str, FrameType], str | None], name_of: Callable[[Any], str | None] = json_name
) -> None:
    """`shadow_of` gets a path and the frame that reads it, and names a file to use instead."""

    def redirected(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def call_redirected(*args: Any, **kwargs: Any) -> Any:
            name = name_of(args[0]) if args else None
            mode = str(args[1] if len(args) > 1 else kwargs.get("mode", "r"))
            is_read = "r" in mode and "+" not in mode
            if name and is_read and (shadow := shadow_of(name, asker(sys._getframe()))):
                args = (Path(shadow), *args[1:])
            return function(*args, **kwargs)

        return call_redirected

    for owner, names in ((os.path, ("exists", "isfile")), (Path, ("exists", "is_file", "open"))):
        for name in names:
            setattr(owner, name, redirected(getattr(owner, name)))
    # Like the real one, it must not become a method of a class that keeps it.
    builtins.open = staticmethod(redirected(builtins.open))


def asker(frame: FrameType) -> FrameType:
    """The nearest frame that is neither the standard library's, nor of this file or an exported copy."""
    while frame.f_back and (
        package_of(frame) in sys.stdlib_module_names or frame.f_code.co_name == "call_redirected"
    ):
        frame = frame.f_back
    return frame


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
