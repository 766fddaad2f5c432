"""Records calls that launch kernels which are not Triton's, and which no hook therefore sees."""

import functools
from collections.abc import Callable, Hashable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch

from hyperloom.runtime.activity import start_profiler, stop_profiler
from hyperloom.runtime.findings import Plan, names_kernel
from hyperloom.runtime.frames import real_path, upwards
from hyperloom.runtime.launchers import arguments_of, launcher_around, tensor_type
from hyperloom.runtime.native.includes import graph_of
from hyperloom.runtime.probe.recorder import Recorder
from hyperloom.runtime.values import UnstorableError, signature, tensors_in
from hyperloom.runtime.wire import Definition, Entry, Launch, Library


class NativeRecorder(Recorder):
    def __init__(self, plan: Plan, hold: Callable[[], None], folder: Path) -> None:
        self._flydsl = {each.path: each for each in plan.natives if each.path.endswith(".py")}
        self._flydsl_launchers: dict[CodeType, Definition] = {}
        self._defined_in: dict[str, list[Definition]] = {}
        self._launched_by: dict[Hashable, dict[Hashable, list[Definition]]] = {}
        super().__init__(plan, hold, folder)

    def loaded(self, library: Library) -> None:
        super().loaded(library)
        files = {path.resolve() for path in graph_of(library)}
        self._defined_in[library.name] = [each for each in self.plan.natives if Path(each.path) in files]

    def call_entry(self, entry: Entry, arguments: Any, caller: FrameType, run: Callable[[], Any]) -> Any:
        self.hold()
        possible, origin = self._defined_in.get(entry.library.name), (entry.library.name, entry.function)
        if not possible:
            return run()
        try:
            sort: Hashable = signature(arguments, coarse=True)
        except UnstorableError:
            sort = None
        seen = self._launched_by.setdefault(origin, {})
        if seen.get(sort) == []:
            return run()
        pending, obstacle = None, ""
        try:
            pending = self._begin("native", origin, arguments)
        except UnstorableError as error:
            obstacle = str(error)
        if sort in seen or self._capturing is not None:
            result, launched = run(), seen.get(sort) or [each for known in seen.values() for each in known]
        else:
            result, launched = self._find_launches(possible, run)
            seen[sort] = launched
        for kernel in set(launched):
            self._obstacles |= {kernel.function: obstacle} if obstacle else {}
            self._count(
                (kernel.function, None), pending, caller, functools.partial(_launch, kernel, arguments, entry)
            )
        return result

    def _find_launches(
        self, possible: list[Definition], run: Callable[[], Any]
    ) -> tuple[Any, list[Definition]]:
        """Without a GPU nothing tells, so each function of a library stands for all its kernels."""
        if self.plan.execution != "gpu":
            return run(), possible
        torch.cuda.synchronize()
        profiler = start_profiler()
        try:
            result = run()
        finally:
            names = {event.name for event in stop_profiler(profiler)}
        return result, [each for each in possible if any(names_kernel(name, each.function) for name in names)]

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        """A FlyDSL kernel's launcher is the function within which its builder runs, on the first call."""
        launcher: FrameType | None = frame if frame.f_code in self._flydsl_launchers else None
        if (
            self._flydsl
            and not launcher
            and (kernel := self._flydsl.get(real_path(frame.f_code.co_filename)))
        ):
            is_known = any(each.f_code in self._flydsl_launchers for each in upwards(frame))
            launcher = None if is_known else launcher_around(frame)
            self._flydsl_launchers |= {launcher.f_code: kernel} if launcher else {}
        if launcher:
            self._record_launcher(launcher, self._flydsl_launchers[launcher.f_code])
        return super()._on_call(frame, event, _)

    def _record_launcher(self, frame: FrameType, kernel: Definition) -> None:
        self.hold()
        arguments, pending = arguments_of(frame), None
        try:
            pending = self._begin("python", frame.f_code, arguments)
        except UnstorableError as error:
            self._obstacles[kernel.function] = str(error)
        self._count((kernel.function, None), pending, frame, lambda: _launch(kernel, arguments, None))


def _launch(kernel: Definition, arguments: Any, entry: Entry | None) -> Launch:
    args, kwargs = arguments
    named = {f"argument {number}": each for number, each in enumerate(args, 1)} | kwargs
    return Launch.outside_triton(
        kernel=kernel,
        parameters=tuple(named),
        tensors={name: tensor_type(each) for name, value in named.items() for each in tensors_in(value)},
        scalars={name: each for name, each in named.items() if type(each) in (bool, int, float, str)},
        entry=entry,
    )
