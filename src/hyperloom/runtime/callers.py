"""Finds the launcher above a launch, past the wrappers and helpers that only pass it on."""

import inspect
import sys
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from hyperloom.runtime.frames import TORCH_FOLDER
from hyperloom.runtime.kernels import TRITON_FOLDER, layers_of

_INTERNAL = (
    TRITON_FOLDER,
    TORCH_FOLDER,  # `wrap_triton` launches through it.
    __file__,
    str(Path(__file__).with_name("launches.py")),
)
_MODES = ("__torch_function__", "__torch_dispatch__")
"""To them, a launch through `wrap_triton` is one more operator to pass on."""


@dataclass(frozen=True)
class Written:
    """A launch as its launcher wrote it."""

    caller: FrameType
    kernel: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    has_helper: bool = False
    """Whether it reads `helper(kernel, grid, ...)`."""


def as_written(kernel: Any, jit: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Written:
    """`kernel` is the first layer that Triton's own code met, with these arguments."""
    frame, between, is_foreign = sys._getframe(), [], False
    while frame.f_back:
        if not frame.f_code.co_filename.startswith(_INTERNAL) and frame.f_code.co_name not in _MODES:
            if not _passes_on(frame, jit, (*args, *kwargs.values())):
                break
            is_foreign = True
        between.append(frame)
        frame = frame.f_back
    if not is_foreign:
        return Written(frame, kernel, args, kwargs)
    outermost = between[-1]
    names, rest, keywords, values = inspect.getargvalues(outermost)
    held = [
        (name, value) for name, value in values.items() if name in (*names, *outermost.f_code.co_freevars)
    ]
    name, outer = next((pair for pair in held if layers_of(pair[1], jit) is not None), ("", kernel))
    given = {name: values.get(name) for name in names[outermost.f_code.co_argcount :]}
    given |= values[keywords] if keywords else {}
    given = {key: value for key, value in given.items() if key not in ("grid", "warmup")}
    is_wrapper = name == "self" or name in outermost.f_code.co_freevars
    return Written(frame, outer, tuple(values[rest]) if rest else args, given, not is_wrapper)


def _passes_on(frame: FrameType, jit: Any, passed: tuple[Any, ...]) -> bool:
    """Whether it is a wrapper's method, or takes any arguments for any kernel and adds no tensor."""
    code = frame.f_code
    if code.co_varnames[:1] == ("self",) and layers_of(frame.f_locals.get("self"), jit):
        return hasattr(frame.f_locals["self"], "arg_names") or bool(code.co_flags & inspect.CO_VARARGS)
    if not code.co_flags & inspect.CO_VARARGS or jit.fn.__name__ in code.co_names:
        return False
    _, rest, keywords, values = inspect.getargvalues(frame)
    given = {id(value) for value in (*values.get(rest or "", ()), *values.get(keywords or "", {}).values())}
    return all(id(value) in given for value in passed if isinstance(value, torch.Tensor))
