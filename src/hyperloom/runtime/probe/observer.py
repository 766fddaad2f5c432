"""Watches a workload's Triton launches: which function ran under which name, and how often."""

import functools
import os
import re
import time
from collections import Counter
from collections.abc import Callable
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import torch
import triton

from hyperloom.runtime.findings import Activity, Findings, Plan
from hyperloom.runtime.kernels import definition_of, function_of
from hyperloom.runtime.launches import Call, Watcher
from hyperloom.runtime.probe.marks import Awaited
from hyperloom.runtime.wire import Definition, Entry, Host, Library

if TYPE_CHECKING:
    from hyperloom.runtime.probe.operator_log import OperatorLog


class Observer(Watcher):
    def __init__(self, plan: Plan, hold: Callable[[], None]) -> None:
        self.plan, self.hold = plan, hold
        self.operators: Callable[[], OperatorLog | None] = lambda: None
        self._defined: dict[str, list[Any]] = {}
        self._libraries: dict[str, Library] = {}
        self._traffic = Awaited("begun")
        self.reset()
        os.register_at_fork(after_in_child=self.reset)
        define = triton.JITFunction.__init__

        @functools.wraps(define)  # A library that makes kernels may read its signature.
        def note_definition(kernel: Any, fn: Any, *args: Any, **kwargs: Any) -> None:
            define(kernel, fn, *args, **kwargs)
            self._defined.setdefault(fn.__name__, []).append(kernel)

        triton.JITFunction.__init__ = note_definition

    def reset(self) -> None:
        self.launched: Counter[tuple[str, Any]] = Counter()
        self._launchers: dict[str, set[CodeType]] = {}
        self._library_calls = Counter[str]()
        self.autotuning_ns: list[tuple[int, int]] = []
        self.warnings: dict[str, str] = {}

    def follow_traffic(self) -> None:
        if self._traffic.has_just_come():
            self.forget_start_up()

    def forget_start_up(self) -> None:
        """The functions stay known, since a graph replays what it captured then."""
        self.launched.subtract(dict(self.launched))

    def launch(self, call: Call, run: Callable[..., Any]) -> Any:
        self.hold()
        self.follow_traffic()
        log, execute = self.operators(), functools.partial(self._execute, call, run)
        compiled = log.launch(call.caller, execute) if log else execute()
        name = getattr(compiled, "name", call.function.__name__)
        self.launched[name, call.function] += 1
        self._launchers.setdefault(name, set()).add(call.caller.f_code)
        return compiled

    def loaded(self, library: Library) -> None:
        self.hold()
        self._libraries[library.name] = library
        if library.has_device_code and library.route != "command" and self.plan.execution != "gpu":
            self.warnings[library.name] = (
                f"Without a GPU, calls into {library.name} were skipped, and gave zeros."
            )

    def call_entry(self, entry: Entry, arguments: Any, caller: FrameType, run: Callable[[], Any]) -> Any:
        self.hold()
        self._library_calls[entry.library.name] += 1
        return run()

    def _execute(self, call: Call, run: Callable[..., Any]) -> Any:
        if self.plan.execution == "skip":
            return None
        try:
            return run()
        except triton.runtime.errors.InterpreterError as error:
            name = call.function.__name__
            self.warnings[name] = (
                f"The interpreter cannot run {name}, so its outputs were not computed: {error}"
            )
            return None

    def autotune_trial(self, tuner: Any, config: Any, run: Callable[[], list[float]]) -> list[float]:
        if self.plan.execution != "gpu":
            return [0.0]
        torch.cuda.synchronize()
        start = time.time_ns()
        try:
            return run()
        finally:
            torch.cuda.synchronize()
            self.autotuning_ns.append((start, time.time_ns()))

    def launchers(self, device_name: str) -> tuple[Definition, ...]:
        return tuple(
            Definition(code.co_name, os.path.realpath(code.co_filename), code.co_firstlineno)
            for code in self._launchers.get(device_name.removesuffix(".kd"), ())
        )

    def definition(self, device_name: str) -> Definition | None:
        name = device_name.removesuffix(".kd")
        for (launched_name, function), _ in self.launched.most_common():
            if launched_name == name:
                return definition_of(function)
        # Inductor numbers a hand-written kernel, and launches its own copy of the source.
        kernels = self._defined.get(name, []) + self._defined.get(re.sub(r"_\d+$", "", name), [])
        functions = map(function_of, kernels)
        written = {definition_of(each) for each in functions if "inductor" not in (each.__module__ or "")}
        return written.pop() if len(written) == 1 else None

    def findings(self, host: Host) -> Findings:
        activities = [
            Activity(name, calls, 0.0, definition_of(function), self.launchers(name))
            for (name, function), calls in self.launched.items()
            if calls
        ]
        return Findings(
            host,
            tuple(activities),
            warnings=tuple(self.warnings.values()),
            libraries=tuple(self._libraries.values()),
            library_calls=dict(self._library_calls),
        )
