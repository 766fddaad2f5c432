"""What a backend is given, and what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hyperloom.agents.kernel.backends.budget import Budget
from hyperloom.records.base import Record
from hyperloom.records.judging import Attempt, BaseCase, Baseline, Variant
from hyperloom.records.tuning import Finding
from hyperloom.runtime.wire import Target
from hyperloom.store.tuning_database import TuningDatabase


@dataclass(frozen=True)
class Task:
    baseline: Baseline
    target: Target
    source_roots: tuple[Path, ...]
    noise_floor: float
    budget: Budget
    triton: str
    tunings: TuningDatabase


class Proposal(Record):
    finalist: Variant | None
    fallback: Variant | None = None
    """Another variant, to be judged if the finalist proves wrong."""
    is_draft: bool = False
    """Whether those are free edits, of which a guarded copy is to be made."""
    notes: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    """For the tuning database, once the judge has decided on the finalist."""
    tokens: int = 0
    fault: str | None = None
    """Why the backend stopped early. It may have a finalist all the same."""
    awaited: str | None = None
    """What it needs before a later run can go on, and propose a finalist."""


class Screen(Protocol):
    def __call__(
        self,
        variants: Sequence[Variant],
        cases: Sequence[BaseCase],
        thorough: bool = False,
        to_beat: float = 0,
    ) -> list[Attempt]: ...
