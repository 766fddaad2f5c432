"""What a coding agent is told of a finished run, and of its edits."""

from pathlib import Path
from typing import Literal

from hyperloom.records.base import Record
from hyperloom.records.judging import CaseResult, Decision, Interval


class Editable(Record):
    kernel: str
    path: Path
    share: float | None
    """Of the GPU time."""
    speedup: float | None
    """Of the patch that the run has for it."""
    headroom: float | None
    """An estimate of how many times as fast it could still become, from its roofline."""


class JudgedEdit(Record):
    schema_version: Literal[1] = 1
    decision: Decision
    """Against the shipped code."""
    detail: str
    speedup: float | None = None
    interval: Interval | None = None
    checked: bool = False
    floor: float | None = None
    """The gain that it had to show. None if it did not get as far as a confirmation."""
    cases: tuple[CaseResult, ...] = ()
    remarks: tuple[str, ...] = ()
    patch: Path | None = None
    """Set if it has become the run's patch."""
