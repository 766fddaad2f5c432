"""What the judge asks of a worker process, and the answers."""

from dataclasses import dataclass
from typing import Literal

from hyperloom.runtime.wire import Case, Host, Target

Overlay = dict[str, str]
"""The patched text of each changed file, by path. Empty for the original."""
Method = Literal["graph", "activity"]
Change = Literal["code", "options", "none"]
"""How a variant's launches differed from the original's."""


@dataclass(frozen=True)
class Setup:
    mode: Literal["gpu", "interpret", "compile"]
    target: Target
    host: Host
    blobs: str
    scratch: str


@dataclass(frozen=True)
class Compile:
    case: Case
    overlay: Overlay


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


@dataclass(frozen=True)
class Check:
    case: Case
    overlay: Overlay


@dataclass(frozen=True)
class Checked:
    mismatch: str | None
    change: Change
    blind: str | None
    """Why agreement on this case would prove nothing."""
    moved_bytes: int
    """The size of the original launch's tensors."""


@dataclass(frozen=True)
class Measure:
    case: Case
    arms: tuple[Overlay, ...]
    blocks: tuple[tuple[int, ...], ...]
    """The order of the arms in each block."""
    repeats: int
    method: Method


@dataclass(frozen=True)
class Measured:
    samples_us: tuple[tuple[tuple[float, ...], ...], ...]
    """By arm, block and repeat."""


@dataclass(frozen=True)
class MeasureCopy:
    size: int


@dataclass(frozen=True)
class Copied:
    time_us: float
