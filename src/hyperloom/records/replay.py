"""Earlier runs, and what today's triage makes of them."""

from pathlib import Path
from typing import Literal

from hyperloom.records.base import Record
from hyperloom.records.triage import Kernel, Profile

Origin = Literal["hyperloom", "amd_hyperloom", "report"]


class Resolution(Record):
    reusable: bool
    source: str | None
    reason: str


class EarlierRun(Record):
    path: Path
    origin: Origin
    profile: Profile
    """Hottest first."""
    verdicts: tuple[Resolution, ...] | None
    """One per kernel of the profile. A loose report has none."""


class TriageChange(Record):
    name: str
    then: Resolution
    now: Resolution


class ReplayedRun(Record):
    path: Path
    origin: Origin
    reusable_then: int | None
    reusable_now: int
    changes: tuple[TriageChange, ...]
    warnings: tuple[str, ...]
    kernels: tuple[Kernel, ...]


class ReplayTotal(Record):
    runs: int
    kernels: int
    reusable_then: int
    reusable_now: int
    reusable_now_in_reports: int
    """The part of `reusable_now` that has no earlier verdict to compare with."""
    changes: int


class Replay(Record):
    schema_version: Literal[1] = 1
    warnings: tuple[str, ...]
    total: ReplayTotal
    runs: tuple[ReplayedRun, ...]
