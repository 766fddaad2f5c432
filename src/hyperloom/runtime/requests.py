"""What the judge asks of a worker process, and the answers."""

from dataclasses import dataclass
from typing import Literal

from hyperloom.runtime.wire import Case, Host, Launch, Target

Overlay = dict[str, str]
"""The patched text of each changed file, by path. Empty for the original."""
Mode = Literal["gpu", "interpret", "compile"]
Method = Literal["graph", "activity"]
Change = Literal["code", "options", "none"]
"""How what a variant ran differed from what the original did."""


@dataclass(frozen=True)
class Setup:
    mode: Mode
    target: Target
    host: Host
    blobs: str
    scratch: str
    builds: str
    has_gpu: bool
    """Whether the run has one, though this worker may not."""


@dataclass(frozen=True)
class Trial:
    """The inputs of a check: a case as recorded, or made into one that no backend has seen."""

    kind: Literal["recorded", "refilled", "random", "large", "small", "padded", "ragged"] = "recorded"
    number: int = 0
    """The size that a ragged trial shortens, or else a seed."""


@dataclass(frozen=True)
class Compile:
    case: Case
    overlay: Overlay
    trial: Trial


@dataclass(frozen=True)
class Resources:
    registers: int
    spills: int
    shared_memory: int
    warps: int
    programs: int


@dataclass(frozen=True)
class Compiled:
    launches: tuple[Resources, ...]
    updated_bytes: int = 0
    """What the original's kernel both reads and writes, on the recorded call."""


@dataclass(frozen=True)
class Preload:
    """Imports what the original needs, which can be a whole framework. Nothing is launched."""

    case: Case


@dataclass(frozen=True)
class Preloaded:
    pass


@dataclass(frozen=True)
class Survey:
    """Runs the original alone."""

    case: Case
    trial: Trial


@dataclass(frozen=True)
class Surveyed:
    refusal: str | None
    """Why the original is no reference on these inputs."""
    blind: str | None
    """Why agreeing with it there would prove nothing."""
    moved_bytes: int


@dataclass(frozen=True)
class Check:
    case: Case
    overlay: Overlay
    trial: Trial


@dataclass(frozen=True)
class Checked:
    mismatch: str | None
    change: Change


@dataclass(frozen=True)
class Measure:
    case: Case
    arms: tuple[Overlay, ...]
    blocks: tuple[tuple[int, ...], ...]
    """The order of the arms in each block's first repeat."""
    repeats: int
    method: Method
    audit: bool = False
    """Compares the outputs of the timed calls, and times the host. The arms are original, again, variant."""
    seed: int | None = None
    """Gives each round other values."""
    graphs: int = 1
    """How many graphs of each arm take turns."""

    @property
    def rounds(self) -> list[tuple[int, tuple[int, ...]]]:
        """Each with its block's number. The first call meets an idle GPU, so the order turns each time."""
        return [
            (number, block[turn % len(block) :] + block[: turn % len(block)])
            for number, block in enumerate(self.blocks)
            for turn in range(self.repeats)
        ]


@dataclass(frozen=True)
class Measured:
    samples_us: tuple[tuple[tuple[float, ...], ...], ...]
    """By arm, block and repeat."""
    mismatch: str | None = None
    host_us: tuple[float, ...] = ()
    stalled: float = 0
    """The fraction of a steady load's time that went to something else on the GPU."""


@dataclass(frozen=True)
class AskRoom:
    """Whether the GPU is free to use."""


@dataclass(frozen=True)
class Room:
    free_share: float
    """Of its memory."""


@dataclass(frozen=True)
class MeasureCopy:
    size: int


@dataclass(frozen=True)
class Copied:
    time_us: float


@dataclass(frozen=True)
class Inspect:
    """Asks what the compiler made of a call's launches. With a GPU, the call is also run and checked."""

    case: Case
    overlay: Overlay
    trial: Trial


@dataclass(frozen=True)
class Build:
    launch: Launch
    resources: Resources
    matrix_instructions: dict[str, int]
    ttir: str
    ttgir: str


@dataclass(frozen=True)
class Inspected:
    builds: tuple[Build, ...]
    mismatch: str | None


@dataclass(frozen=True)
class Buffer:
    """Where each program keeps Proton's records."""

    place: Literal["shared", "global"]
    size: int


@dataclass(frozen=True)
class Trace:
    """Runs a call with other IR in place of one launch's own. Nothing is timed."""

    case: Case
    overlay: Overlay
    trial: Trial
    position: int
    """Of that launch among the call's."""
    ttgir: str
    instrumented: str
    buffer: Buffer


@dataclass(frozen=True)
class Scope:
    """Sums over the first warps of all programs."""

    name: str
    entries: int
    cycles: int


@dataclass(frozen=True)
class Traced:
    programs: int
    scopes: tuple[Scope, ...]
    resources: Resources
    """With the records."""
    mismatch: str | None
