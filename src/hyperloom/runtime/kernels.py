"""What a Triton kernel is made of: its function, the wrappers around it, and the code that it reaches."""

import contextlib
import functools
import hashlib
import inspect
import linecache
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
import triton

from hyperloom.runtime.values import tensors_in
from hyperloom.runtime.wire import Definition

TRITON_FOLDER = str(Path(triton.__file__).parent) + os.sep
_templates: dict[Any, Any] = {}


def is_jit(value: Any) -> bool:
    """Also a Gluon function, and one for the interpreter."""
    return type(value).__name__.endswith(("JITFunction", "InterpretedFunction"))


def function_of(jit: Any) -> Any:
    """A Python function with the kernel's text, also where a library wrote that text at run time."""
    function = jit.fn
    if "__signature__" not in vars(function):
        return function
    if "_hyperloom_function" not in vars(jit):
        jit._hyperloom_function = _from_text(jit.src, function)
    return jit._hyperloom_function


def _from_text(text: str, placeholder: Any) -> Any:
    """`triton_kernels` specialises a kernel so: it gives the text a new head, and keeps the globals."""
    file = f"<kernel {hashlib.sha256(text.encode()).hexdigest()[:16]}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    made: dict[str, Any] = {}
    exec(compile(text, file, "exec", dont_inherit=True), dict(placeholder.__globals__), made)
    [function] = made.values()
    home = sys.modules.get(placeholder.__globals__.get("__name__", ""))
    if home and (template := vars(home).get(function.__name__)) is not None and is_jit(template):
        _templates[function] = template.fn
    return function


def is_at_top_level(function: Any) -> bool:
    """Whether a file defines it as it is, and no call does."""
    return function.__qualname__.isidentifier() and not function.__code__.co_filename.startswith("<")


@functools.cache
def definition_of(function: Any) -> Definition:
    code = _templates.get(function, function).__code__
    below = next((at for at, line in enumerate(_lines_from(code)) if line.lstrip().startswith("def ")), 0)
    return Definition(code.co_name, os.path.realpath(code.co_filename), code.co_firstlineno + below)


@functools.lru_cache(maxsize=1024)
def text_of(function: Any) -> str:
    """Without its decorators."""
    lines = _lines_from(function.__code__)
    text = "".join(inspect.getblock(lines) if lines else ())
    return text[text.find("def ") :]


def _lines_from(code: Any) -> list[str]:
    """As Triton read them. `inspect` would look for the file again, which may have been a temporary one."""
    return linecache.getlines(code.co_filename)[code.co_firstlineno - 1 :]


@functools.lru_cache(maxsize=256)
def reach_of(*given: Any) -> tuple[list[Any], list[Any]]:
    """A kernel's function with the device functions that it reaches, and the constants that they read.

    The device functions among its arguments follow it in `given`.
    """
    functions, constants = list(dict.fromkeys(given)), []
    for function in functions:
        enclosed = closure_of(function)
        constants += [value for value in enclosed.values() if type(value) in (bool, int, float, str)]
        names, scopes = (*function.__code__.co_names, *enclosed), [enclosed, function.__globals__]
        for scope in scopes:
            for value in (scope[name] for name in names if name in scope):
                kind = type(value).__name__
                if kind == "module" and value.__name__.partition(".")[0] != "triton":
                    if all(known is not vars(value) for known in scopes):
                        scopes.append(vars(value))
                elif kind == "constexpr":
                    constants.append(value)
                functions += [helper for helper in helpers_among([value]) if helper not in functions]
    return functions, constants


def helpers_among(values: Iterable[Any]) -> list[Any]:
    """The device functions, apart from Triton's own."""
    unwrapped = (value.value if type(value) is triton.language.constexpr else value for value in values)
    functions = (function_of(value) for value in unwrapped if is_jit(value))
    return [each for each in functions if not each.__code__.co_filename.startswith(TRITON_FOLDER)]


def as_tensor(argument: Any) -> Any:
    """Triton takes any object with a `data_ptr` and a `dtype` for a pointer. This is the tensor behind it."""
    if isinstance(argument, torch.Tensor) or not hasattr(argument, "data_ptr"):
        return argument
    behind = (each for each in tensors_in(argument) if each.data_ptr() == argument.data_ptr())
    return next(behind, argument)


def closure_of(function: Any) -> dict[str, Any]:
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The factory has not assigned it.
            found[name] = cell.cell_contents
    return found


def layers_of(outer: Any, jit: Any) -> list[tuple[Any, str]] | None:
    """The wrappers from `outer` down to `jit`, each with the attribute that holds the next.

    None if it is no wrapper of it. One is an object that takes a grid, as a kernel does.
    """
    # Each object is seen once, since a launch's callers may hold any tangle of objects.
    pending, seen = [(outer, list[tuple[Any, str]]())], set[int]()
    while pending:
        layer, above = pending.pop()
        if layer is jit:
            return above
        takes_a_grid = hasattr(type(layer), "__getitem__") and not isinstance(layer, dict | torch.nn.Module)
        if takes_a_grid and not is_jit(layer) and id(layer) not in seen:
            seen.add(id(layer))
            held = reversed(getattr(layer, "__dict__", {}).items())
            pending += [(inner, [*above, (layer, name)]) for name, inner in held]
    return None
