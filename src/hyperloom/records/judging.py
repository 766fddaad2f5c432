"""What backends propose, and what the judge says of it."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from hyperloom.records.base import Record
from hyperloom.runtime.requests import Method, Resources, Trial
from hyperloom.runtime.wire import Case

Decision = Literal[
    "keep", "within_noise", "slower", "inconclusive", "wrong", "failed", "unmeasured", "no_variant"
]
OFFERED: tuple[Decision, ...] = ("keep", "unmeasured")
"""The decisions that come with a patch."""


class Recording(Record):
    """The calls to one kernel's launcher."""

    cases: tuple[Case, ...]
    small_cases: tuple[Case, ...] = ()
    """For the interpreter, where `cases` hold shapes alone."""
    held_back: tuple[Case, ...] = ()
    """Other real calls, which only the judge sees."""
    notes: tuple[str, ...] = ()


class BaseCase(Record):
    """A case on which the original works."""

    case: Case
    trial: Trial = Trial()
    """The inputs on which a search checks it."""
    time_us: float | None = None
    copy_us: float = 0
    """What a plain copy of its tensors takes, with `updated_bytes` counted twice."""
    updated_bytes: int = 0
    bound_us: float = 0
    resources: tuple[Resources, ...] = ()
    """Empty if the launcher cannot be compiled away from the GPU."""
    compile_s: float = 0
    check_s: float = 0

    @property
    def weight(self) -> float:
        return self.case.calls * (self.time_us or self.case.size)


class Baseline(Record):
    cases: tuple[BaseCase, ...]
    """Heaviest first."""
    method: Method | None = None
    bandwidth: float | None = None
    """How near the original comes to a plain copy of its tensors, where 1 is as fast."""
    notes: tuple[str, ...] = ()


class Variant(Record):
    backend: str
    summary: str
    diff: str
    root: Path
    """The folder that the diff's paths start from."""


class Screening(Record):
    """What the judge saw of a variant during a search."""

    outcome: Literal["timed", "checked", "compiled", "dropped", "wrong", "failed"]
    detail: str = ""
    speedup: float | None = None
    """From the search. It ranks attempts, and proves nothing."""
    rank: float | None = None
    """Higher is more promising; None for an attempt that cannot be used."""
    times_us: tuple[float, ...] = Field(default=(), exclude=True)
    """On each of the baseline's cases, for the backend that made it."""


class Attempt(Screening):
    backend: str
    summary: str
    patch: str


class Interval(Record):
    """A ratio with its 95% confidence interval."""

    estimate: float
    low: float
    high: float


class CaseResult(Record):
    name: str
    shapes: str
    calls: float
    original_us: float | None = None
    variant_us: float | None = None
    speedup: Interval | None = None


class Verdict(Record):
    decision: Decision
    detail: str
    speedup: Interval | None = None
    noise: float | None = None
    """How far two copies of the original may differ, as a fraction."""
    checked: bool = False
    """Whether the changed code ran, and agreed with the original."""
    untouched: bool = False
    """The patch makes no difference to this kernel."""
    cases: tuple[CaseResult, ...] = ()
    warnings: tuple[str, ...] = ()


class Validation(Record):
    """The whole workload with all the kept patches, against itself without them."""

    metric: str | None = None
    """The user's pattern. None for GPU time, in microseconds."""
    gain: Interval | None = None
    predicted: float | None = None
    """The gain in GPU time that follows from the kernels' shares and speed-ups."""
    original: tuple[float, ...] = ()
    patched: tuple[float, ...] = ()
    accurate: bool | None = None
    """None without an accuracy command."""
    notes: tuple[str, ...] = ()
