"""Counts a workload's work in a way that its patches cannot change, to show when it ended early."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import Any

from hyperloom.runtime.findings import Findings
from hyperloom.runtime.frames import real_path, upwards
from hyperloom.runtime.launches import Call
from hyperloom.runtime.probe.observer import Observer
from hyperloom.runtime.wire import Host


class WorkCounter(Observer):
    """Patched code may split or fuse launches, so one call into it counts once, whatever it launches."""

    def reset(self) -> None:
        super().reset()
        self._work = Counter[str]()

    def launch(self, call: Call, run: Callable[..., Any]) -> Any:
        self._count(call)
        return super().launch(call, run)

    def findings(self, host: Host) -> Findings:
        return dataclasses.replace(super().findings(host), work=dict(self._work))

    def _count(self, call: Call) -> None:
        outermost = None
        for frame in upwards(call.caller):
            if real_path(frame.f_code.co_filename) in self.plan.patched_files:
                outermost = frame
        if outermost is None:
            self._work[f"launches of {call.function.__name__}"] += 1
        elif outermost.f_trace_lines:
            # A mark that ends with the frame. Holding the frame would keep its tensors alive.
            outermost.f_trace_lines = False
            self._work[f"calls into {real_path(outermost.f_code.co_filename)}"] += 1
