"""The entries of AITER's modules that take no torch tensors: its own code converts them on each call."""

import contextlib
import importlib
import inspect
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hyperloom.runtime.native.interception import SET_STREAM
from hyperloom.runtime.native.routes.extension import import_extension
from hyperloom.runtime.wire import Entry

CORE, DTYPES = "aiter.jit.core", "aiter.utility.dtypes"


def function_of(entry: Entry, built: Path) -> Callable[..., Any]:
    """It takes tensors, as the recorded call did."""
    if entry.form == "ctypes":
        core: Any = importlib.import_module(CORE)
        caller = core._ctypes_call(_declaration(entry.hints), entry.function, entry.library.name)
        return from_build(caller, entry.library.name, built)
    import torch

    module = import_extension(entry.library.name, built)
    convert = importlib.import_module(DTYPES).torch_to_aiter_pybind

    def converted(value: Any) -> Any:
        return convert(value) if torch.is_tensor(value) else value

    def call(*args: Any, **kwargs: Any) -> Any:
        # Or a graph's capture would miss the launch.
        stream = torch.cuda.current_stream().cuda_stream if torch.cuda.is_initialized() else 0
        getattr(module, SET_STREAM)(stream)
        named = {name: converted(value) for name, value in kwargs.items()}
        return getattr(module, entry.function)(*map(converted, args), **named)

    return call


def from_build(caller: Callable[..., Any], name: str, built: Path) -> Callable[..., Any]:
    """On its first call, AITER's caller opens the module by its name in the JIT folder."""
    core: Any = importlib.import_module(CORE)
    folder = built.with_suffix(".jit")
    folder.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError):
        (folder / f"{name}.so").symlink_to(built)

    def call(*args: Any, **kwargs: Any) -> Any:
        usual, core.get_user_jit_dir = core.get_user_jit_dir, lambda: str(folder)
        try:
            return caller(*args, **kwargs)
        finally:
            core.get_user_jit_dir = usual

    return call


def hints_of(declaration: Callable[..., Any]) -> tuple[str, ...]:
    """AITER derives the C types from these, and passes any other kind as a pointer."""
    hints, kinds = typing.get_type_hints(declaration), _kinds()
    names = [*inspect.signature(declaration).parameters, "return"]
    return tuple(next((key for key in kinds if kinds[key] == hints.get(name)), "object") for name in names)


def _declaration(hints: tuple[str, ...]) -> Callable[..., Any]:
    def declaration() -> None: ...

    names = [f"argument_{number}" for number in range(1, len(hints))]
    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    vars(declaration)["__signature__"] = inspect.Signature(parameters)
    declaration.__annotations__ = dict(zip([*names, "return"], map(_kinds().get, hints), strict=True))
    return declaration


def _kinds() -> dict[str, Any]:
    import torch

    plain = {kind.__name__: kind for kind in (torch.Tensor, int, float, bool, str, object)}
    return plain | {f"{name} | None": kind | None for name, kind in plain.items()}
