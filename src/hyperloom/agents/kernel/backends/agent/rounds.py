"""What the agent has done so far."""

from typing import Literal

from hyperloom.records.base import Record
from hyperloom.records.judging import Attempt


class Tried(Record):
    """What became of one direction."""

    diff: str
    """Against the shipped code, and as tuned. Empty if the edits could not be made."""
    attempt: Attempt
    times_us: tuple[float, ...] = ()
    untuned: float | None = None
    """Its speed-up as the model wrote it."""


class Round(Record):
    schema_version: Literal[1] = 1
    number: int
    start: str
    """The diff that the code shown had against the shipped code."""
    speedup: float
    """Of that code."""
    gpu: str = ""
    """That timed it."""
    shown: dict[str, list[str]]
    tried: tuple[Tried, ...] | None = None
    """None until its replies are judged."""
