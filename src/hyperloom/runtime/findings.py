"""What the probe in a workload is to do, and what it finds. These cross as `wire` has it."""

import re
from dataclasses import dataclass, field
from typing import Literal

from hyperloom.runtime.wire import Case, Chain, Definition, Host, Library, Target

Execution = Literal["gpu", "interpret", "skip"]
"""What becomes of a workload's Triton launches."""
ATEN_KERNEL = "at::native::"
"""In the names of the kernels that torch's own operators launch."""
SWEEP = "sweep.json"
Tokens = tuple[tuple[int, ...], ...]
"""By prompt."""


@dataclass(frozen=True)
class Place:
    """The expression that a Python frame was evaluating. Python 3.10 tells only its line."""

    path: str
    package: str
    function: str
    first_line: int
    """The function's."""
    line: int
    column: int | None = None
    end_line: int | None = None
    end_column: int | None = None


@dataclass(frozen=True)
class OperatorArgument:
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()
    dtype: str = ""
    value: str = ""
    """Of a flag or a dtype."""


@dataclass(frozen=True)
class OperatorUse:
    """The calls of one torch operator from one stack."""

    operator: str
    stack: tuple[int, ...]
    """Among the `places`, outermost first, and without torch's own frames."""
    calls: int
    obstacle: str | None
    """Why no chain can hold it."""
    is_view: bool
    """Whether it launches no kernel."""
    is_in_place: bool
    is_set_up: bool
    read_bytes: int
    written_bytes: int
    arguments: tuple[OperatorArgument, ...] = ()
    """If set, it stands for those calls of another use that had these, and holds only their kernels."""


@dataclass(frozen=True)
class Operators:
    places: tuple[Place, ...] = ()
    uses: tuple[OperatorUse, ...] = ()


@dataclass(frozen=True)
class StarterTrial:
    """A starter script, and the kernel that it is to launch."""

    function: str
    script: str


@dataclass(frozen=True)
class StarterTrials:
    target: Target
    trials: tuple[StarterTrial, ...]
    limit_s: int


@dataclass(frozen=True)
class Plan:
    """What the probe in a workload is to do."""

    task: Literal["profile", "record", "run"]
    execution: Execution
    target: Target
    kernels: tuple[str, ...] = ()
    cap_bytes: int = 0
    launchers: tuple[Definition, ...] = ()
    """Functions that are known to launch the kernels, which they need not name."""
    shadows: dict[str, str] = field(default_factory=dict)
    """For each patched path, a file that holds its new text. C++ is built from these."""
    natives: tuple[Definition, ...] = ()
    """Those of the kernels that are not Triton's."""
    commands: tuple[Library, ...] = ()
    """The libraries whose build command the user gave."""
    choices: str = ""
    """The run's file of what the workload's autotuners chose."""
    builds: str = ""
    """The run's folder for private builds."""
    patched_files: tuple[str, ...] = ()
    """On both sides of a validation, the files that the patches change."""
    watches_operators: bool = False
    """Whether a profile is to note each torch operator, with the Python that ran it."""
    chains: tuple[Chain, ...] = ()
    """To be recorded."""
    gemms: tuple[tuple[int, ...], ...] = ()
    """M, N and K of the matrix products to record."""
    records_choosers: bool = False
    """Whether a caller that chooses a launcher's config from a table is recorded too."""
    watches_models: bool = False
    """Whether to seed torch, and to time and sample the outermost calls of `nn.Module`s."""
    counts_launches: bool = False
    """Those of the `kernels` and the `patched_files`, until an engine is timed."""


@dataclass(frozen=True)
class Activity:
    name: str
    calls: int
    time_us: float
    definition: Definition | None
    launchers: tuple[Definition, ...] = ()
    use: int | None = None
    """Among the findings' operator uses, the one that launched it."""

    @property
    def launcher_files(self) -> set[str]:
        return {launcher.path for launcher in self.launchers}


@dataclass(frozen=True)
class Tally:
    """A kernel's launches in a recording run, whether or not a case stands for them."""

    launches: int = 0
    warm_up: int = 0
    obstacle: str | None = None


@dataclass(frozen=True)
class Sample:
    """Some of the values that a model's call returned."""

    inputs: str
    """A digest of some of the values that it took."""
    outputs: dict[str, tuple[float, ...]]
    """By the tensor's place in the result."""


@dataclass(frozen=True)
class ModelCalls:
    """The outermost calls of one class of `nn.Module`, on inputs of about one size."""

    model: str
    sizes: str
    count: int
    times_us: tuple[float, ...] = ()
    """The wall times of the latest, never of the first."""
    samples: tuple[Sample, ...] = ()
    """Of the first few."""
    obstacle: str | None = None
    """Why the times do not stand for the workload's."""


@dataclass(frozen=True)
class Batch:
    prompts: int
    input_len: int
    output_len: int

    @property
    def tokens(self) -> int:
        return self.prompts * (self.input_len + self.output_len)

    def __str__(self) -> str:
        return f"{self.prompts} x {self.input_len:,} tokens in and {self.output_len:,} out"


@dataclass(frozen=True)
class Sweep:
    """What one start of an engine made of its batches. The first is the one that the user asked for."""

    batches: tuple[Batch, ...]
    rounds: int
    seconds: tuple[tuple[float, ...], ...]
    """By batch and repeat, once steady. Empty if it was not timed, or never got steady."""
    tokens: Tokens
    """Of the first batch, in the last round."""
    earlier_tokens: Tokens
    """In the round before."""


@dataclass(frozen=True)
class Launches:
    kernel: str
    code: str
    """A digest of its text, its constexprs and its options."""
    count: int


@dataclass(frozen=True)
class Findings:
    """What the probe saw in one process."""

    host: Host
    activities: tuple[Activity, ...] = ()
    cases: tuple[Case, ...] = ()
    tallies: dict[str, Tally] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    libraries: tuple[Library, ...] = ()
    library_calls: dict[str, int] = field(default_factory=dict)
    """By name. Counted only where there is no GPU."""
    set_up_us: dict[str, float] = field(default_factory=dict)
    """Each kernel's time before the first of the `model_calls`."""
    work: dict[str, int] = field(default_factory=dict)
    """Counts that patches to the plan's `patched_files` must leave as they are."""
    model_calls: tuple[ModelCalls, ...] = ()
    operators: Operators = Operators()
    launches: tuple[Launches, ...] = ()
    replays_graphs: bool = False


def names_kernel(device_name: str, function: str) -> bool:
    """Whether a name, mangled or not, may be that of an instance of the function."""
    pattern = rf"(?<!\d){len(function)}{re.escape(function)}|(?<!\w){re.escape(function)}(?!\w)"
    return bool(re.search(pattern, device_name))
