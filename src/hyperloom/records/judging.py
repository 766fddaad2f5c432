"""What backends propose, and what the judge says of it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from hyperloom.records.base import Record
from hyperloom.records.domain import Domain, Guard
from hyperloom.runtime.findings import Batch
from hyperloom.runtime.requests import Method, Resources, Trial
from hyperloom.runtime.wire import Case

Decision = Literal[
    "keep", "within_noise", "slower", "inconclusive", "wrong", "failed", "unmeasured", "no_variant"
]
OFFERED: tuple[Decision, ...] = ("keep", "unmeasured")
"""The decisions that come with a patch."""
REFUSED: tuple[Decision, ...] = ("wrong", "failed")
"""Those that find a fault in it."""
SAME_BITS = (
    "The workload asks for deterministic results, so a variant has to give the original's bit for bit."
)


class Recording(Record):
    """The calls to one kernel's launcher."""

    cases: tuple[Case, ...]
    small_cases: tuple[Case, ...] = ()
    """For the interpreter, where `cases` hold shapes alone."""
    held_back: tuple[Case, ...] = ()
    """Other real calls, which only the judge sees."""
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, cases: Sequence[Case], scale: float = 1, notes: Sequence[str] = ()) -> "Recording":
        """`scale` brings the recording run's counts of calls to the profile's."""
        # One guard serves them all, so what one call asks for holds for each.
        if any(case.is_deterministic for case in cases):
            cases, notes = [replace(case, is_deterministic=True) for case in cases], (*notes, SAME_BITS)
        return cls(
            cases=tuple(replace(case, calls=case.calls * scale) for case in cases if case.calls),
            held_back=tuple(case for case in cases if not case.calls),
            notes=notes,
        )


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
    wide_products: dict[str, bool] = {}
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
    guard: Guard | None = None
    """Without one, its domain is all that its text admits."""
    base: str = ""
    """The diff, already judged, that this one builds on."""
    is_mechanical: bool = False
    """Made by the tuner's rules. What no call runs of it is a copy of the shipped kernel's other branches."""

    @property
    def is_supplied(self) -> bool:
        """By `verify`, which judges a patch as it is."""
        return self.backend == "given"

    def __hash__(self) -> int:
        return hash((self.diff, self.root))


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
    is_unfit: bool = Field(default=False, exclude=True)
    """It needs too much of the GPU or of the compiler, which other values might mend."""


class Attempt(Screening):
    backend: str
    summary: str
    patch: str


class Interval(Record):
    """A ratio with its 95% confidence interval."""

    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.estimate:.3f}x ({self.low:.3f} to {self.high:.3f})"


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
    lead: Interval | None = None
    """Over the patch that it replaces, side by side."""
    noise: float | None = None
    """How far two copies of the original may differ, as a fraction."""
    checked: bool = False
    """Whether the changed code ran, and agreed with the original."""
    untouched: bool = False
    """The patch makes no difference to this kernel."""
    cases: tuple[CaseResult, ...] = ()
    warnings: tuple[str, ...] = ()
    domain: tuple[Domain, ...] = ()
    """Empty for a patch without a guard."""
    bitwise: bool | None = None
    """Whether all its results were the original's, bit for bit."""
    remarks: tuple[str, ...] = ()
    """The calls that it serves, and any limit that it lowers."""
    unrun: tuple[str, ...] | None = None
    """The changes that no call ran. None if that was not looked at."""
    variant: Variant | None = Field(default=None, exclude=True)
    """The patch that was judged in the end, with its guard as wide as was proved."""


class SteadyState(Record):
    """The wall time of a workload's outermost `nn.Module` calls, without set-up and warm-up."""

    gain: float
    interval: Interval | None = None
    """Over the pairs of runs. None for a single pair."""
    calls: int
    original_us: tuple[float, ...]
    patched_us: tuple[float, ...]


class OutputChange(Record):
    """How far a model's outputs moved: the relative error in norm, of the tensor that moved most."""

    calls: int
    """Those that were compared, which had equal inputs in every run."""
    error: float
    unpatched_error: float | None = None
    """Between two runs without patches. None if there was only one."""


class BatchResult(Record):
    """An engine's own time for one batch: the median of each start's steady repeats."""

    batch: Batch
    original_s: tuple[float, ...]
    patched_s: tuple[float, ...]
    gain: Interval


class GreedyOutputs(Record):
    """How many prompts of an engine's first batch get the tokens that they got without patches."""

    prompts: int
    same_first: int
    same_whole: int
    unpatched_same_whole: int | None = None
    """Between two rounds without patches."""


class PatchedLaunches(Record):
    """From Python, in an engine's start-up and first round. A graph's capture counts once."""

    kernel: str
    patched: int
    """Those whose text or config never ran without the patches."""
    total: int


class Validation(Record):
    """The whole workload with all the kept patches, against itself without them."""

    metric: str | None = None
    """The user's pattern. None for GPU time, in microseconds, and for an engine's `batches`."""
    gain: Interval | None = None
    """None for a single pair of runs."""
    predicted: float | None = None
    """The gain in GPU time that follows from the kernels' shares and speed-ups."""
    original: tuple[float, ...] = ()
    patched: tuple[float, ...] = ()
    accurate: bool | None = None
    """None without an accuracy command."""
    steady_state: SteadyState | None = None
    outputs: OutputChange | None = None
    original_launches: int | None = None
    patched_launches: int | None = None
    """In one run, of the Triton kernels that the patched files define or launch. None if none was seen."""
    batches: tuple[BatchResult, ...] = ()
    """Of an engine. The first gives the `gain`, and its tokens per second are the figures."""
    greedy: GreedyOutputs | None = None
    launches: tuple[PatchedLaunches, ...] = ()
    notes: tuple[str, ...] = ()
