"""Counts launches by what they run, so that those which only the patches make can be told."""

import dataclasses
import hashlib
from collections import Counter
from collections.abc import Callable
from typing import Any

from hyperloom.runtime.findings import Findings, Launches, Plan
from hyperloom.runtime.frames import real_path
from hyperloom.runtime.kernels import text_of
from hyperloom.runtime.launches import Call, unwatch
from hyperloom.runtime.probe.marks import Awaited
from hyperloom.runtime.probe.observer import Observer
from hyperloom.runtime.wire import Host


class LaunchCounter(Observer):
    """Before an engine is timed it takes the hook on Triton out again, which would slow one side more."""

    def __init__(self, plan: Plan, hold: Callable[[], None]) -> None:
        super().__init__(plan, hold)
        self._end = Awaited("counted")

    def reset(self) -> None:
        super().reset()
        self._counts = Counter[tuple[str, str]]()

    def launch(self, call: Call, run: Callable[..., Any]) -> Any:
        if self._end.has_just_come():
            unwatch()
            return run()
        code = call.function.__code__
        files = {real_path(code.co_filename), real_path(call.caller.f_code.co_filename)}
        if code.co_name in self.plan.kernels or not files.isdisjoint(self.plan.patched_files):
            launch = call.describe()
            # An autotuner may choose differently in each start, which is no work of a patch.
            fixed = sorted((launch.constexprs | launch.options).items() - launch.autotuned.items(), key=repr)
            # Without decorators, where a guard may stand that serves no call.
            described = repr([*map(text_of, call.reach[0]), fixed])
            self._counts[code.co_name, hashlib.sha256(described.encode()).hexdigest()[:16]] += 1
        return super().launch(call, run)

    def findings(self, host: Host) -> Findings:
        launches = tuple(Launches(*key, count) for key, count in self._counts.items())
        return dataclasses.replace(super().findings(host), launches=launches)
