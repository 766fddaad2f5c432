"""One run of the workload, or of the accuracy command, for a validation."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from hyperloom.errors import InputError
from hyperloom.patches.diff import PatchError
from hyperloom.patches.folder import Patch, groups_of
from hyperloom.records.base import Record
from hyperloom.records.judging import Decision
from hyperloom.runtime.findings import Activity, Launches, ModelCalls, Plan, Sweep
from hyperloom.settings import Settings
from hyperloom.workload.process import Observed, WorkloadError, observe
from hyperloom.workload.profile import LOST_IN_GRAPHS
from hyperloom.workload.workload import Workload

Role = Literal["workload", "accuracy command", "unprofiled workload"]
"""The last has no profiler and no hook on launches, either of which would slow one side more."""
WORKLOAD: Role = "workload"
ACCURACY: Role = "accuracy command"
UNPROFILED: Role = "unprofiled workload"


class Outcome(Record):
    log: str
    figure: float = 0
    """0 where there is none."""
    no_figure: str = ""
    """Why a timed run has none."""
    set_up_us: float = 0
    """The part of the GPU time that came before the first call of a model."""
    loaded: frozenset[str] = frozenset()
    faults: Counter[str] = Counter()
    work: Counter[str] = Counter()
    launches: int = 0
    """Of the Triton kernels that the patched files define or launch."""
    model_calls: tuple[tuple[ModelCalls, ...], ...] = ()
    """By process."""
    sweep: Sweep | None = None
    counted: tuple[Launches, ...] = ()


class FaultError(Exception):
    def __init__(self, decision: Decision, message: str) -> None:
        super().__init__(message)
        self.decision = decision


def metric_in(log: Path, pattern: str) -> float:
    """The last match, since a benchmark prints its summary last."""
    matches = list(re.finditer(pattern, log.read_text(errors="replace"), re.MULTILINE))
    text = (matches[-1][1] or "").strip() if matches else ""
    try:
        value = float(text.replace(",", "") if re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d+)?", text) else text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        found = f"found {text!r}, which is no positive number," if matches else "matches nothing"
        raise InputError(f"--metric {found} in the workload's output, {log}")
    return value


class Runner:
    def __init__(
        self,
        workload: Workload,
        settings: Settings,
        logs: Path,
        files: tuple[str, ...],
        kernels: tuple[str, ...],
    ) -> None:
        """`files` and `kernels` are those that any of the patches changes."""
        self._kernels = kernels
        self._workload, self._settings, self._logs, self._files = workload, settings, logs, files
        self._runs = 0
        self._is_set_up_patched = False

    def run(self, role: Role, patches: Sequence[Patch]) -> Outcome:
        workload = self._workload
        self._runs += 1
        log = self._logs / f"validate-{self._runs:02}-{role.split()[0]}-{len(patches)}-patches.log"
        is_timed = workload.conditions.measured and role == WORKLOAD
        has_tables = any(file.endswith(".json") for file in self._files)
        is_engine = workload.has_sweep and role == WORKLOAD
        plan = Plan(
            "profile" if is_timed and not self._settings.metric and not is_engine else "run",
            "gpu" if workload.conditions.measured else "interpret",
            workload.conditions.target,
            builds=str(self._logs.with_name("builds")),
            # A config file steers launchers that lie outside it, so their launches may rightly change.
            patched_files=self._files if is_engine or not has_tables else (),
            watches_models=role != ACCURACY and not is_engine,
            counts_launches=is_engine,
            kernels=self._kernels if is_engine else (),
        )
        command = self._settings.accuracy if role == ACCURACY else workload.small_command or workload.command
        try:
            groups = groups_of(patches)
        except PatchError as error:
            raise FaultError("failed", str(error)) from None
        try:
            observed = observe(workload, command, plan, log, self._settings, patched=groups)
        except WorkloadError as error:
            subject = f"the {role}" if patches else f"the {role}, even unpatched,"
            raise FaultError("failed", f"{subject} {error.what} (logs/{log.name})") from None
        figure, no_figure = self._figure(observed, log) if is_timed else (0, "")
        # Without a GPU, a warning is of a kernel that was skipped, and left its outputs unwritten.
        is_computed = workload.conditions.measured or not observed.warnings
        set_up_us, patched = _set_up(observed), self._patched_kernels(observed)
        self._is_set_up_patched |= any(each.name in set_up_us for each in patched)
        return Outcome(
            log=f"logs/{log.name}",
            figure=figure,
            no_figure=no_figure,
            set_up_us=sum(set_up_us.values()),
            loaded=observed.overlaid,
            faults=Counter(observed.faults),
            work=_work(observed),
            launches=sum(each.calls for each in patched),
            model_calls=tuple(process.model_calls for process in observed.processes if is_computed),
            sweep=observed.sweep if is_computed else None,
            counted=tuple(launches for process in observed.processes for launches in process.launches),
        )

    def without_set_up(self, outcome: Outcome) -> float:
        """The figure. What precedes a model's first call is real work if the patches launch kernels there."""
        rest = outcome.figure - outcome.set_up_us
        return outcome.figure if self._is_set_up_patched or rest < 1 else rest

    def _figure(self, observed: Observed, log: Path) -> tuple[float, str]:
        """The figure, or 0 and the reason."""
        if self._settings.metric:
            try:
                return metric_in(log, self._settings.metric), ""
            except InputError as error:
                return 0, str(error)
        if self._workload.has_sweep:
            return 0, f"the engine's benchmark could not be given a sweep (logs/{log.name})"
        has_graphs = any(process.replays_graphs for process in observed.processes)
        if has_graphs and self._workload.conditions.misses_graph_kernels:
            return 0, f"{LOST_IN_GRAPHS}; --metric needs no profiler"
        time_us = sum(activity.time_us for process in observed.processes for activity in process.activities)
        return time_us, "" if time_us else f"the profiler saw no GPU time (logs/{log.name})"

    def _patched_kernels(self, observed: Observed) -> list[Activity]:
        files = set(self._files)
        return [
            activity
            for process in observed.processes
            for activity in process.activities
            if activity.definition and files & {activity.definition.path, *activity.launcher_files}
        ]


def _set_up(observed: Observed) -> dict[str, float]:
    """By kernel. An autotuner's trials are in no activity, so an activity bounds its part."""
    set_up_us = defaultdict[str, float](float)
    for process in observed.processes:
        for name, time_us in process.set_up_us.items():
            whole_us = sum(each.time_us for each in process.activities if each.name == name)
            set_up_us[name] += min(time_us, whole_us)
    return set_up_us


def _work(observed: Observed) -> Counter[str]:
    work = sum((Counter(process.work) for process in observed.processes), Counter[str]())
    work["processes that launch kernels"] = sum(bool(process.activities) for process in observed.processes)
    return work
