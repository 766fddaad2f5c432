"""A run, as `run.json` holds it."""

import shlex
from pathlib import Path
from typing import Any, Literal

from pydantic import model_validator

from hyperloom.keys import shown_command
from hyperloom.records.base import Record
from hyperloom.records.diagnosis import Diagnosis
from hyperloom.records.domain import Domain
from hyperloom.records.judging import REFUSED, Attempt, CaseResult, Decision, Interval, Validation
from hyperloom.records.plan import Plan
from hyperloom.records.triage import Frame, Kernel
from hyperloom.runtime.wire import Gpu, Target


class Skipped(Kernel):
    skipped: str
    """Why no backend got it."""
    starter: str | None = None
    """A workload script inside the run, where the run had no workload."""


class Dispatched(Kernel):
    decision: Decision
    detail: str
    speedup: float | None
    interval: Interval | None
    lead: Interval | None = None
    """Over the patch that it replaced, side by side."""
    noise: float | None
    checked: bool
    bitwise: bool | None = None
    domain: tuple[Domain, ...] = ()
    """The calls that its patch serves. Empty for a patch without a guard."""
    served: float | None = None
    """The share of its calls that the cases of those rows stand for."""
    patch: str | None
    patch_root: Path | None
    """Where `git apply` or `patch -p1` takes the patch."""
    patch_base: dict[str, str | None]
    """The SHA-256 of each file that the patch was judged against. None for one that it creates."""
    sources: dict[str, str | None] = {}
    """Likewise for the Python files under that root that define its launcher and kernels."""
    cases: tuple[CaseResult, ...]
    remarks: tuple[str, ...]
    launch_line: Frame | None = None
    """The line that it stands for, where several lines that launch its function were tuned apart."""
    search_s: float = 0
    backend: str | None = None
    """Whose variant the decision is about."""
    tokens: int = 0
    """What the built-in agent spent on it."""
    diagnosis: Diagnosis | None = None
    """Of the original, on its heaviest case."""
    attempts: tuple[Attempt, ...]


class Conditions(Record):
    """What a run's workload was, and what it ran on."""

    workload: str
    command: tuple[str, ...] = ()
    """With its keys hidden. Empty for a preset, which `workload` names."""
    eager_flags: tuple[str, ...] = ()
    """What switches an engine's graphs and its compiler off."""
    recording_flags: tuple[str, ...] = ()
    """What the recording run adds to the command, if not those."""
    cwd: Path | None = None
    python: str | None = None
    source_roots: tuple[Path, ...] = ()
    scope: str | None = None
    """What a preset stands for, and what it does not."""
    target: Target
    measured: bool
    gpus: tuple[Gpu, ...] = ()
    misses_graph_kernels: bool = False
    """Whether the profiler lost kernels that a graph launched, in a check at the start."""
    torch: str
    triton: str

    @model_validator(mode="before")
    @classmethod
    def _without_keys(cls, fields: Any) -> Any:
        command = fields.get("command") if isinstance(fields, dict) else None
        if command and isinstance(command, list | tuple) and all(isinstance(word, str) for word in command):
            shown = shown_command(command)
            return {**fields, "command": shown, "workload": shlex.join(shown)}
        return fields


class Run(Plan):
    schema_version: Literal[1] = 1
    id: str
    conditions: Conditions | None
    """None for a run that was given a report or trace alone."""
    noise_floor: float
    duration_s: float
    decision: Decision | None = None
    """Of `verify`, on all that it was given."""
    speedup: float | None = None
    validation: Validation | None = None
    handoff: str | None = None
    """The file for GEAK v4, inside the run."""
    warnings: tuple[str, ...]
    kernels: tuple[Dispatched | Skipped, ...]

    @property
    def dispatched(self) -> list[Dispatched]:
        return [kernel for kernel in self.kernels if isinstance(kernel, Dispatched)]

    @property
    def has_kept_patch(self) -> bool:
        """Without one, `apply` takes nothing unless it is given `--unmeasured`."""
        return any(each.patch and each.decision == "keep" and not each.gemm_key for each in self.dispatched)

    @property
    def has_kept_row(self) -> bool:
        """Of a GEMM, which only `export` takes."""
        return any(each.patch and each.gemm_key for each in self.dispatched)

    @property
    def has_failed(self) -> bool:
        decisions = {kernel.decision for kernel in self.dispatched} - {"no_variant"}
        return bool(decisions) and decisions <= set(REFUSED)
