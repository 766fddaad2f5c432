"""The one hook on Triton launches: compiled or interpreted, and through a kernel or its kept handle."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
import triton
from triton.compiler import CompiledKernel
from triton.runtime.autotuner import Autotuner, Heuristics

from hyperloom.runtime.callers import Written, as_written
from hyperloom.runtime.handles import LEADING_ARGUMENTS, Origin, Uncompiled, origin_of, with_origin
from hyperloom.runtime.kernels import (
    as_tensor,
    definition_of,
    function_of,
    helpers_among,
    is_jit,
    layers_of,
    reach_of,
)
from hyperloom.runtime.launchers import tensor_type
from hyperloom.runtime.wire import Launch, Scalar, Wrapper

_thread = threading.local()
_replaced: list[tuple[type, str, Any]] = []


@dataclass
class Call:
    """A launch in progress, from `kernel[grid](...)` down through its wrappers."""

    jit: Any
    grid: Any
    written: Written
    final_args: tuple[Any, ...] = ()
    final_kwargs: dict[str, Any] = field(default_factory=dict)
    is_unwatched: bool = False
    """During an autotuner's trials, and while Triton itself launches."""

    @property
    def caller(self) -> FrameType:
        return self.written.caller

    @property
    def function(self) -> Any:
        return function_of(self.jit)

    @property
    def bound(self) -> dict[str, Any]:
        return _bound(self.function, self.final_args, self.final_kwargs)

    @property
    def reach(self) -> tuple[list[Any], list[Any]]:
        return reach_of(self.function, *helpers_among(self.bound.values()))

    def describe(self) -> Launch:
        bound, constant = self.bound, _constexprs(self.function)
        pointers = {name: as_tensor(value) for name, value in bound.items()}
        tensors = {name: tensor_type(value) for name, value in pointers.items() if torch.is_tensor(value)}
        others = {name: _scalar(value) for name, value in bound.items() if name not in tensors}
        options = {k: v for k, v in self.final_kwargs.items() if k not in bound and v is not None}
        wrappers = tuple(self._wrappers([*bound, *options]))
        chosen = (name for each in wrappers if each.kind != "heuristics" for name in each.supplies)
        final = bound | options
        return Launch(
            kernel=definition_of(self.function),
            grid=tuple(int(extent) for extent in (self.grid(bound) if callable(self.grid) else self.grid)),
            parameters=tuple(bound),
            tensors=tensors,
            scalars={name: value for name, value in others.items() if name not in constant},
            constexprs={name: value for name, value in others.items() if name in constant},
            options=scalars_of(options),
            wrappers=wrappers,
            autotuned=scalars_of({name: final[name] for name in chosen if name in final}),
            has_grid_function=callable(self.grid),
            helpers=tuple(map(definition_of, self.reach[0][1:])),
            positional=len(self.written.args),
        )

    def _wrappers(self, received: list[str]) -> Iterator[Wrapper]:
        """What the kernel received and no known layer gave it, the outermost of the others did."""
        written, layers = self.written, layers_of(self.written.kernel, self.jit) or []
        if layers and _only_carries_options(layers[0][0]) and not _is_wrapped_in_source(self.function):
            layers = layers[1:]
        known = [_known_wrapper(layer) for layer, _ in layers]
        given = {*received[: len(written.args)], *written.kwargs}
        given.update(name for wrapper in known if wrapper for name in wrapper.supplies)
        passed = {*received[: len(self.final_args)], *self.final_kwargs}
        added = tuple(name for name in received if name in passed and name not in given)
        if written.has_helper:
            yield Wrapper("helper", added, inner="")
        elif isinstance(written.kernel, CompiledKernel):
            yield Wrapper("compiled", added, inner="src.fn")
        for wrapper, (_, inner) in zip(known, layers, strict=True):
            yield wrapper or Wrapper("other", () if written.has_helper else added, inner=inner)
            added = added if wrapper else ()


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
        _replace(kind, "run", _watched(kind.run, watcher))
    trial = Autotuner._bench
    # Triton 3.4 has no such property, and assigns each handle its launcher.
    launcher_of = CompiledKernel.run.fget if hasattr(CompiledKernel, "run") else lambda own: vars(own)["run"]

    def watched_trial(self: Any, *args: Any, **kwargs: Any) -> list[float]:
        call = getattr(_thread, "call", None)
        if call is None:
            return list(trial(self, *args, **kwargs))
        timed = functools.partial(_unwatched, call, lambda: trial(self, *args, **kwargs))
        return watcher.autotune_trial(self, kwargs["config"], timed)

    def watched_launcher_of(handle: Any) -> Any:
        call = getattr(_thread, "call", None)
        if not origin_of(handle) or (call and call.is_unwatched and not isinstance(handle, Uncompiled)):
            return launcher_of(handle)
        return functools.partial(_launch_handle, handle, launcher_of, watcher)

    def keep_launcher(handle: Any, launcher: Any) -> None:
        vars(handle)["run"] = launcher

    _replace(Autotuner, "_bench", watched_trial)
    _replace(CompiledKernel, "run", property(watched_launcher_of, keep_launcher))


def unwatch() -> None:
    while _replaced:
        kind, name, original = _replaced.pop()
        if original is None:
            delattr(kind, name)
        else:
            setattr(kind, name, original)


@contextlib.contextmanager
def unhooked() -> Iterator[None]:
    """The hook costs the host more than a launch does. Without it, an autotuner would try its configs."""
    hooks = [(kind, name, vars(kind)[name]) for kind, name, _ in _replaced]
    unwatch()
    try:
        yield
    finally:
        for hook in hooks:
            _replace(*hook)


def _replace(kind: type, name: str, hook: Any) -> None:
    _replaced.append((kind, name, vars(kind).get(name)))
    setattr(kind, name, hook)


def _watched(run: Callable[..., Any], watcher: Watcher) -> Callable[..., Any]:
    def watched(self: Any, *args: Any, grid: Any = None, warmup: bool = False, **kwargs: Any) -> Any:
        def proceed(warmup: bool = warmup) -> Any:
            return run(self, *args, grid=grid, warmup=warmup, **kwargs)

        call = outer = getattr(_thread, "call", None)
        if warmup or (call and call.is_unwatched):
            return _kept(proceed(), self, args, kwargs) if is_jit(self) else proceed()
        if call is None:
            jit = _innermost(self)
            call = _thread.call = Call(jit, grid, as_written(self, jit, args, kwargs))
        try:
            if outer is None:
                watcher.enter(call)
            if is_jit(self):
                call.jit, call.final_args, call.final_kwargs = self, args, kwargs
                return _kept(
                    watcher.launch(call, functools.partial(_unwatched, call, proceed)), self, args, kwargs
                )
            if isinstance(self, Autotuner):
                return _with_choice(self, watcher.autotuned_choice(self, call), proceed)
            return proceed()
        finally:
            _thread.call = outer

    return watched


def _launch_handle(handle: Any, launcher_of: Callable[[Any], Any], watcher: Watcher, *given: Any) -> None:
    origin, grid, args = origin_of(handle), given[:3], given[LEADING_ARGUMENTS:]
    assert origin
    while len(grid) > 1 and grid[-1] == 1:  # It takes three axes, however many the launcher has.
        grid = grid[:-1]
    kwargs = dict(zip(origin.jit.arg_names, args, strict=False)) | origin.constants | origin.options

    def proceed(warmup: bool = False) -> Any:
        if isinstance(handle, Uncompiled):
            return origin.jit.run(grid=grid, warmup=warmup, **kwargs)
        if not warmup:
            launcher_of(handle)(*given)
        return handle

    call = outer = getattr(_thread, "call", None)
    if call and call.is_unwatched:
        proceed()
        return
    call = _thread.call = call or Call(origin.jit, grid, as_written(handle, origin.jit, args, {}))
    try:
        if outer is None:
            watcher.enter(call)
        call.final_args, call.final_kwargs = (), kwargs
        watcher.launch(call, functools.partial(_unwatched, call, proceed))
    finally:
        _thread.call = outer


def _unwatched(call: Call, run: Callable[..., Any], **options: Any) -> Any:
    before, call.is_unwatched = call.is_unwatched, True
    try:
        return run(**options)
    finally:
        call.is_unwatched = before


def _kept(handle: Any, jit: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if origin_of(handle):
        return handle
    function = function_of(jit)
    bound = _bound(function, args, kwargs)
    options = {name: value for name, value in kwargs.items() if name not in bound}
    return with_origin(handle, Origin(jit, {name: bound[name] for name in _constexprs(function)}, options))


_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


def _bound(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    signature = _signature(function)
    bound = signature.bind(*args, **{k: v for k, v in kwargs.items() if k in signature.parameters})
    bound.apply_defaults()
    return dict(bound.arguments)


def _constexprs(function: Any) -> list[str]:
    parameters = _signature(function).parameters
    return [name for name, parameter in parameters.items() if "constexpr" in str(parameter.annotation)]


def _with_choice(tuner: Any, choice: dict[str, Scalar] | None, run: Callable[[], Any]) -> Any:
    configs = tuner.configs
    if choice:
        fitting = [each for each in configs if scalars_of(each.all_kwargs()).items() <= choice.items()]
        tuner.configs = sorted(fitting, key=lambda config: -len(config.all_kwargs()))[:1] or configs
    try:
        return run()
    finally:
        tuner.configs = configs


def _innermost(kernel: Any) -> Any:
    """Triton's own wrappers take a library's only if it too holds the next layer as `fn`."""
    while not is_jit(kernel):
        kernel = kernel.fn if hasattr(kernel, "fn") else next(filter(is_jit, vars(kernel).values()))
    return kernel


def _only_carries_options(layer: Any) -> bool:
    """As the autotuner does that `wrap_triton` makes for a launch's `num_warps`."""
    is_single = isinstance(layer, Autotuner) and len(layer.configs) == 1
    return is_single and not layer.configs[0].kwargs and not layer.configs[0].pre_hook


def _is_wrapped_in_source(function: Any) -> bool:
    return isinstance(function.__globals__.get(function.__name__), Autotuner | Heuristics)


def _known_wrapper(layer: Any) -> Wrapper | None:
    if isinstance(layer, Heuristics):
        return Wrapper("heuristics", tuple(layer.values))
    if not isinstance(layer, Autotuner):
        return None
    # A library that launches the handles itself may never have run it.
    chosen = getattr(layer, "best_config", layer.configs[0])
    return Wrapper("autotune", tuple(chosen.all_kwargs()), tuple(layer.keys), bool(chosen.pre_hook))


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
    return None if value is None else f"<{value.fn.__name__ if is_jit(value) else type(value).__name__}>"
