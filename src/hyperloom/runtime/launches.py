"""The one hook on Triton launches, compiled or interpreted."""

import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import torch
import triton
from triton.runtime.autotuner import Autotuner, Heuristics

from hyperloom.runtime.launchers import tensor_type
from hyperloom.runtime.wire import Definition, Launch, Scalar, Wrapper

_INTERNAL = (str(Path(triton.__file__).parent) + os.sep, __file__)
_TORCH = str(Path(torch.__file__).parent) + os.sep
_thread = threading.local()


@dataclass
class Call:
    """A launch in progress, from `kernel[grid](...)` down through its wrappers."""

    kernel: Any
    grid: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    caller: FrameType
    final_kwargs: dict[str, Any] = field(default_factory=dict)
    autotuning: bool = False

    @property
    def function(self) -> Any:
        return _layers(self.kernel)[-1].fn

    @property
    def bound(self) -> dict[str, Any]:
        parameters = inspect.signature(self.function).parameters
        named = {name: value for name, value in self.final_kwargs.items() if name in parameters}
        bound = inspect.signature(self.function).bind(*self.args, **named)
        bound.apply_defaults()
        return dict(bound.arguments)

    def describe(self) -> Launch:
        bound, layers = self.bound, _layers(self.kernel)
        if _only_carries_options(layers[0]) and not _is_wrapped_in_source(self.function):
            layers = layers[1:]
        constant = {name for name, kind in self.function.__annotations__.items() if "constexpr" in str(kind)}
        tensors = {name: tensor_type(value) for name, value in bound.items() if torch.is_tensor(value)}
        others = {name: _scalar(value) for name, value in bound.items() if name not in tensors}
        tuners = [layer for layer in layers if isinstance(layer, Autotuner)]
        return Launch(
            kernel=definition_of(self.function),
            grid=tuple(int(extent) for extent in (self.grid(bound) if callable(self.grid) else self.grid)),
            parameters=tuple(bound),
            tensors=tensors,
            scalars={name: value for name, value in others.items() if name not in constant},
            constexprs={name: value for name, value in others.items() if name in constant},
            options=scalars_of(
                {k: v for k, v in self.final_kwargs.items() if k not in bound and v is not None}
            ),
            wrappers=tuple(map(_wrapper, layers[:-1])),
            autotuned=scalars_of(tuners[0].best_config.all_kwargs()) if tuners else {},
            has_grid_function=callable(self.grid),
            helpers=tuple(map(definition_of, reach_of(self.function)[0][1:])),
        )


class Watcher:
    def enter(self, call: Call) -> None:
        """Called before anything has run, an autotuner's trials included."""

    def launch(self, call: Call, run: Callable[..., Any]) -> Any:
        """Called for the real launch. `run(warmup=True)` would only compile."""
        return run()

    def autotune_trial(self, tuner: Any, config: Any, run: Callable[[], list[float]]) -> list[float]:
        return run()

    def autotuned_choice(self, tuner: Any, call: Call) -> dict[str, Scalar] | None:
        """The config that an autotuner is to take without trying any."""
        return None


def watch(watcher: Watcher) -> None:
    innermost = [triton.JITFunction]
    if triton.knobs.runtime.interpret:
        from triton.runtime.interpreter import InterpretedFunction

        innermost.append(InterpretedFunction)
    for kind in (*innermost, Autotuner, Heuristics):
        kind.run = _watched(kind.run, watcher, kind in innermost)
    trial = Autotuner._bench

    def watched_trial(self: Any, *args: Any, **kwargs: Any) -> list[float]:
        call = getattr(_thread, "call", None)
        if call is None:
            return list(trial(self, *args, **kwargs))
        call.autotuning = True
        try:
            return watcher.autotune_trial(self, kwargs["config"], lambda: trial(self, *args, **kwargs))
        finally:
            call.autotuning = False

    Autotuner._bench = watched_trial


@functools.cache
def definition_of(function: Any) -> Definition:
    code = function.__code__
    try:
        lines, first = inspect.getsourcelines(function)
    except OSError:
        lines, first = [], code.co_firstlineno
    below = next((index for index, line in enumerate(lines) if line.lstrip().startswith("def ")), 0)
    return Definition(code.co_name, os.path.realpath(code.co_filename), first + below)


@functools.lru_cache(maxsize=256)
def reach_of(kernel: Any) -> tuple[list[Any], list[Any]]:
    """A kernel's function with the device functions that it reaches, and the constants that they read."""
    functions, constants = [kernel], []
    for function in functions:
        names, scopes = function.__code__.co_names, [function.__globals__]
        for scope in scopes:
            for value in (scope[name] for name in names if name in scope):
                kind = type(value).__name__
                if kind == "module" and value.__name__.partition(".")[0] != "triton":
                    if all(known is not vars(value) for known in scopes):
                        scopes.append(vars(value))
                elif kind == "constexpr":
                    constants.append(value)
                elif kind.endswith(("JITFunction", "InterpretedFunction")):
                    is_new = value.fn not in functions and not value.fn.__code__.co_filename.startswith(
                        _INTERNAL
                    )
                    if is_new:
                        functions.append(value.fn)
    return functions, constants


def _watched(run: Callable[..., Any], watcher: Watcher, is_innermost: bool) -> Callable[..., Any]:
    def watched(self: Any, *args: Any, grid: Any = None, warmup: bool = False, **kwargs: Any) -> Any:
        def proceed(warmup: bool = warmup) -> Any:
            return run(self, *args, grid=grid, warmup=warmup, **kwargs)

        call = outer = getattr(_thread, "call", None)
        if warmup or (call and call.autotuning):
            return proceed()
        if call is None:
            call = _thread.call = Call(self, grid, args, kwargs, _caller())
        try:
            if outer is None:
                watcher.enter(call)
            if is_innermost:
                call.final_kwargs = kwargs
                return watcher.launch(call, proceed)
            if isinstance(self, Autotuner):
                return _with_choice(self, watcher.autotuned_choice(self, call), proceed)
            return proceed()
        finally:
            _thread.call = outer

    return watched


def _with_choice(tuner: Any, choice: dict[str, Scalar] | None, run: Callable[[], Any]) -> Any:
    configs = tuner.configs
    if choice:
        tuner.configs = [each for each in configs if scalars_of(each.all_kwargs()) == choice][:1] or configs
    try:
        return run()
    finally:
        tuner.configs = configs


def _caller() -> FrameType:
    """Also past torch, through which `wrap_triton` launches."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith((*_INTERNAL, _TORCH)):
        frame = frame.f_back
    return frame


def _layers(kernel: Any) -> list[Any]:
    return [kernel, *_layers(kernel.fn)] if isinstance(kernel, Autotuner | Heuristics) else [kernel]


def _only_carries_options(layer: Any) -> bool:
    """As the autotuner does that `wrap_triton` makes for a launch's `num_warps`."""
    return isinstance(layer, Autotuner) and len(layer.configs) == 1 and not layer.configs[0].kwargs


def _is_wrapped_in_source(function: Any) -> bool:
    return isinstance(function.__globals__.get(function.__name__), Autotuner | Heuristics)


def _wrapper(layer: Any) -> Wrapper:
    if isinstance(layer, Heuristics):
        return Wrapper("heuristics", tuple(layer.values))
    return Wrapper(
        "autotune",
        tuple(layer.best_config.all_kwargs()),
        tuple(layer.keys),
        any(each.pre_hook for each in layer.configs),
    )


def scalars_of(values: dict[str, Any]) -> dict[str, Scalar]:
    return {name: _scalar(value) for name, value in values.items()}


def _scalar(value: Any) -> Scalar:
    if isinstance(value, triton.language.constexpr):
        value = value.value
    for kind in (bool, int, float, str):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, triton.language.dtype):
        return str(value)
    return None if value is None else f"<{type(value).__name__}>"
