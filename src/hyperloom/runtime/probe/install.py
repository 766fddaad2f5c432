"""Starts in every Python process of a workload, and stays idle until torch or Triton is imported."""

import contextlib
import ctypes
import dataclasses
import importlib.util
import mmap
import os
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from hyperloom.runtime import json_records, wire
from hyperloom.runtime.files import write_whole
from hyperloom.runtime.findings import Findings, Plan
from hyperloom.runtime.loading.garbage import quickly
from hyperloom.runtime.native.interception import Interceptor
from hyperloom.runtime.native.routes import ROUTES
from hyperloom.runtime.probe.endings import Endings
from hyperloom.runtime.probe.exits import Saver
from hyperloom.runtime.probe.marks import after_vllms_start

if TYPE_CHECKING:
    from hyperloom.runtime.probe.chain_calls import ChainRecorder
    from hyperloom.runtime.probe.gemm_calls import GemmRecorder
    from hyperloom.runtime.probe.model_calls import ModelWatcher
    from hyperloom.runtime.probe.observer import Observer
    from hyperloom.runtime.probe.operator_log import OperatorLog


def install(plan_file: Path) -> None:
    plan = json_records.loads(Plan, plan_file.read_text())
    _mark_as_reached(plan_file)
    Endings(plan_file.parent)
    sees_launches = plan.task != "run" or plan.execution != "gpu" or plan.counts_launches
    probe = Probe(plan, plan_file.parent) if sees_launches or plan.watches_models else None
    interceptor = Interceptor(plan, probe.watcher if probe and sees_launches else None)
    hooks: dict[str, Callable[[Any], object]] = {
        name: hook for route in ROUTES.values() for name, hook in route.hooks(interceptor).items()
    }
    hooks |= {"torch": probe.on_torch} if probe else {}
    hooks["triton"] = probe.on_triton if probe and sees_launches else lambda _: remember_choices(plan)
    hooks["vllm.entrypoints.llm"] = after_vllms_start
    sys.meta_path.insert(0, AfterImport(hooks, may_hurry=plan.execution != "gpu"))


def remember_choices(plan: Plan) -> dict[str, int]:
    """Trials still run where they might show: if they clear a tensor, or a patch has led to the launch."""
    from hyperloom.runtime.choices import Choices

    def may_recall(tuner: Any) -> bool:
        files = (os.path.realpath(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(None))
        is_patched = plan.shadows and not plan.shadows.keys().isdisjoint(files)
        return not (tuner.reset_to_zero or tuner.user_defined_pre_hook or is_patched)

    choices = Choices.in_file(Path(plan.choices), may_recall)
    choices.install()
    return choices.known


def _mark_as_reached(plan_file: Path) -> None:
    """Hyperloom looks for the plan in the process's memory map, so it stays there to the very end."""
    with plan_file.open("rb") as file:
        mapping = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE, mmap.PROT_READ)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(mapping))


class AfterImport:
    def __init__(self, callbacks: dict[str, Callable[[Any], object]], may_hurry: bool) -> None:
        """A workload that is timed keeps its garbage collector as it is."""
        self._callbacks, self._may_hurry = callbacks, may_hurry
        self._searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._callbacks or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader and spec.origin:
            execute = spec.loader.exec_module

            def execute_then_call(module: ModuleType) -> None:
                with quickly() if name == "torch" and self._may_hurry else contextlib.nullcontext():
                    execute(module)
                self._callbacks.pop(name, lambda _: None)(module)

            vars(spec.loader)["exec_module"] = execute_then_call
        return spec


class Probe:
    def __init__(self, plan: Plan, folder: Path) -> None:
        self.plan, self.folder = plan, folder
        self.saver = Saver(folder, self.save)
        self.observer: Observer | None = None
        self.activity: Any = None
        self.choices: dict[str, int] = {}
        self.models: ModelWatcher | None = None
        self.operators: OperatorLog | None = None
        self.recorders: list[ChainRecorder | GemmRecorder] = []

    def on_torch(self, torch: ModuleType) -> None:
        if self.plan.execution != "gpu":
            from hyperloom.runtime.cpu.pretend import pretend_torch

            pretend_torch(self.plan.target)
        elif self.plan.task == "profile":
            from hyperloom.runtime.activity import WorkloadActivity

            self.activity = WorkloadActivity(self.saver.hold)
        if self.plan.watches_models:
            from hyperloom.runtime.probe.model_calls import ModelWatcher

            self.models = ModelWatcher(self.saver.hold)
        if self.plan.watches_operators or self.plan.chains or self.plan.gemms:
            importlib.import_module("triton")  # Our hook on it needs modules that are about to import it.
        if self.plan.watches_operators:
            from hyperloom.runtime.probe.operator_log import OperatorLog

            self.operators = OperatorLog(self.plan.execution == "gpu", self.saver.hold).__enter__()
        if self.plan.chains:
            from hyperloom.runtime.probe.chain_calls import ChainRecorder

            self.recorders.append(ChainRecorder(self.plan, self.saver.hold, self.folder))
        if self.plan.gemms:
            from hyperloom.runtime.probe.gemm_calls import GemmRecorder

            self.recorders.append(GemmRecorder(self.plan, self.saver.hold, self.folder).__enter__())

    def on_triton(self, triton: ModuleType) -> None:
        from hyperloom.runtime.cpu.pretend import pretend_triton
        from hyperloom.runtime.launches import watch
        from hyperloom.runtime.probe.launch_counts import LaunchCounter
        from hyperloom.runtime.probe.native_calls import NativeRecorder
        from hyperloom.runtime.probe.observer import Observer
        from hyperloom.runtime.probe.recorder import Recorder
        from hyperloom.runtime.probe.work import WorkCounter

        if self.plan.execution != "gpu":
            pretend_triton(self.plan.target)
        if self.plan.counts_launches:
            self.observer = LaunchCounter(self.plan, self.saver.hold)
        elif self.plan.task != "record":
            self.observer = (WorkCounter if self.plan.patched_files else Observer)(self.plan, self.saver.hold)
        else:
            self.observer = (NativeRecorder if self.plan.natives else Recorder)(
                self.plan, self.saver.hold, self.folder
            )
        self.observer.operators = lambda: self.operators
        watch(self.observer)
        self.choices = remember_choices(self.plan)

    def watcher(self) -> "Observer":
        """A workload may load C++ and never import Triton."""
        importlib.import_module("triton")
        assert self.observer
        return self.observer

    def save(self) -> None:
        host = wire.Host(
            sys.executable, str(Path.cwd()), tuple(map(str, sys.path)), tuple(sys.argv), dict(self.choices)
        )
        if self.observer:
            self.observer.follow_traffic()
        findings = self.observer.findings(host) if self.observer else Findings(host)
        if self.activity:
            findings = self.activity.add_to(findings, self.observer, self.operators)
        if self.operators:
            findings = dataclasses.replace(findings, operators=self.operators.operators())
        for recorder in self.recorders:
            findings = recorder.add_to(findings)
        if self.models:
            findings = self.models.add_to(findings, self.activity)
        write_whole(self.folder / f"{os.getpid()}.findings", json_records.dumps(findings).encode())
