"""Stands between a workload and the libraries that it loads: to watch their calls, or to swap in a build."""

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, Protocol

from hyperloom.runtime.findings import Plan
from hyperloom.runtime.loading.overlay import log_use
from hyperloom.runtime.native.builds import build
from hyperloom.runtime.native.includes import graph_of
from hyperloom.runtime.wire import Entry, Library

BUILD_VARIABLES = (
    *(
        "CUDA_VISIBLE_DEVICES",
        "HIP_VISIBLE_DEVICES",
        "CUDA_HOME",
        "ROCM_HOME",
        "CC",
        "CXX",
        "OMP_NUM_THREADS",
    ),
    *("TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH", "GPU_ARCHS"),
)
SET_STREAM = "_set_current_hip_stream"
"""AITER calls it between converting an entry's tensors and calling the entry."""


class EntryWatcher(Protocol):
    def loaded(self, library: Library) -> None: ...

    def call_entry(self, entry: Entry, arguments: Any, caller: FrameType, run: Callable[[], Any]) -> Any: ...


def build_variables() -> dict[str, str | None]:
    """As they are at this moment: a workload may set them just before it builds."""
    return {name: os.environ.get(name) for name in BUILD_VARIABLES}


class Interceptor:
    def __init__(self, plan: Plan, watcher: Callable[[], EntryWatcher] | None) -> None:
        self.plan, self._watcher = plan, watcher
        self._operators: dict[str, Library] = {}
        # Where calls need only be timed, a wrapper would just add to the host's time.
        self.watches_calls = plan.task == "record" or plan.execution != "gpu"
        self._converted: dict[int, tuple[Any, Any]] = {}

    def intercept(self, library: Library, load: Callable[[], Any], open_built: Callable[[Path], Any]) -> Any:
        if self.plan.execution != "gpu" and library.has_device_code:
            return self.watched(library, StandIn(library.name))
        patched = self.patched(library)
        with self.registering(library):
            module = open_built(patched) if patched else load()
        return self.watched(library, module)

    def patched(self, library: Library) -> Path | None:
        overlay = self._overlay
        own = [str(path) for path in graph_of(library, overlay) if str(path) in overlay] if overlay else []
        if not own:
            return None
        built = build(library, overlay, Path(self.plan.builds))
        for path in own if built.changes else ():
            log_use(path)
        return built.path

    @contextlib.contextmanager
    def registering(self, library: Library) -> Iterator[None]:
        """Around the loading of a library. The operators that appear meanwhile are its own."""
        import torch

        before = set(torch._C._dispatch_get_all_op_names()) if self.watches_calls else set()
        yield
        new = set(torch._C._dispatch_get_all_op_names()) - before if self.watches_calls else set()
        if new and not self._operators:
            self._watch_operators(torch)
        self._operators |= {name.partition(".")[0]: library for name in new}

    def watched(self, library: Library, module: Any) -> Any:
        if self._watcher:
            self._watcher().loaded(library)
        if not self.watches_calls or module is None or isinstance(module, str):
            return module
        if type(module) is not ModuleType:
            return Watched(module, functools.partial(self._wrapped, library))
        for name, value in list(vars(module).items()):
            if type(value).__name__ in ("builtin_function_or_method", "nb_func"):
                setattr(module, name, self._wrapped(library, name, value))
        return module

    def remembering(self, convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """For a function that turns tensors into a library's own structs, which cannot be stored."""

        def convert_and_remember(tensor: Any) -> Any:
            struct = convert(tensor)
            self._converted[id(struct)] = struct, tensor
            return struct

        return convert_and_remember if self.watches_calls else convert

    def call(self, entry: Entry, arguments: Any, caller: FrameType, run: Callable[[], Any]) -> Any:
        if self._watcher and self.watches_calls:
            return self._watcher().call_entry(entry, arguments, caller, run)
        return run()

    @functools.cached_property
    def _overlay(self) -> Mapping[str, str]:
        return {path: Path(shadow).read_bytes().decode() for path, shadow in self.plan.shadows.items()}

    def _wrapped(self, library: Library, name: str, function: Any) -> Any:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            converted, self._converted = self._converted, {}

            def original(value: Any) -> Any:
                return converted[id(value)][1] if id(value) in converted else value

            is_converted = any(id(value) in converted for value in (*args, *kwargs.values()))
            entry = Entry(library, name, "converted" if is_converted else "")
            arguments = tuple(map(original, args)), {key: original(value) for key, value in kwargs.items()}
            return self.call(entry, arguments, sys._getframe(1), lambda: function(*args, **kwargs))

        return function if name == SET_STREAM else wrapper

    def _watch_operators(self, torch: Any) -> None:
        def watching(call: Any, name_of: Callable[[Any], str]) -> Any:
            def watched(operator: Any, /, *args: Any, **kwargs: Any) -> Any:
                name = name_of(operator)
                library = self._operators.get(name.partition(".")[0])
                # A torch function mode calls the operator again from within.
                if library is None or name in underway:
                    return call(operator, *args, **kwargs)
                underway.add(name)
                try:
                    run = functools.partial(call, operator, *args, **kwargs)
                    return self.call(Entry(library, name), (args, kwargs), sys._getframe(1), run)
                finally:
                    underway.discard(name)

            return watched

        underway: set[str] = set()
        packet, overload = torch._ops.OpOverloadPacket, torch._ops.OpOverload
        packet.__call__ = watching(packet.__call__, lambda each: each._qualified_op_name)
        overload.__call__ = watching(overload.__call__, lambda each: each.name())


class Watched:
    """For a module whose functions appear only when they are asked for."""

    def __init__(self, module: Any, wrap: Callable[[str, Any], Any]) -> None:
        self.__module, self.__wrap = module, wrap

    def __getattr__(self, name: str) -> Any:
        value = getattr(self.__module, name)
        return self.__wrap(name, value) if callable(value) and not isinstance(value, type) else value

    __getitem__ = __getattr__


class StandIn:
    """For device code without a GPU. Each function only returns zeros like its first tensor."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __getattr__(self, name: str) -> Any:
        import torch

        def nothing(*args: Any, **kwargs: Any) -> Any:
            return next(
                (torch.zeros_like(each) for each in (*args, *kwargs.values()) if torch.is_tensor(each)), None
            )

        if name.startswith("__"):
            raise AttributeError(name)
        return nothing
