"""Where one kernel's time goes. None of it is a score: only the judge compares."""

from typing import Literal

from hyperloom.records.base import Record
from hyperloom.runtime.wire import Target


class LineRange(Record):
    """A region that the user names, by lines of the kernel's file."""

    name: str
    first: int
    last: int


class Roofline(Record):
    """Of all the Triton launches of one call. None stands for unknown."""

    bytes: int | None
    """Each tensor once, and twice if updated in place; or what the loads and stores ask for, if less."""
    requested_bytes: int | None
    """What the loads and stores ask for, with repeats and masked elements."""
    flops: dict[str, int] | None
    """Of the dots, by operand type, with the padding of their tiles."""
    memory_us: float | None
    compute_us: float | None
    """What those take at the data sheet's peaks."""
    bound: Literal["memory", "compute"] | None


class Occupancy(Record):
    programs: int
    """How many fit on one compute unit at once."""
    warps: int
    most_warps: int
    limit: Literal["registers", "shared memory", "warp slots"]


class Footprint(Record):
    """What the compiler made of a kernel."""

    function: str
    launches: int
    programs: int
    warps: int
    registers: int
    spills: int
    shared_memory: int
    occupancy: Occupancy | None
    matrix_instructions: dict[str, int]
    """How often each stands in the assembly."""


class Lines(Record):
    file: str
    """A name without its folder."""
    first: int
    last: int


class RegionCycles(Record):
    """Means over the programs, as their first warp saw them."""

    name: str
    lines: Lines | None
    cycles: float
    entries: float
    remainder: float
    """The cycles outside its parts, by subtraction."""
    parts: tuple["RegionCycles", ...] = ()


class Cycles(Record):
    function: str
    kernel: RegionCycles


class Diagnosis(Record):
    function: str
    shapes: str
    target: Target
    time_us: float | None = None
    """The judge's time for the whole call, without any records in it."""
    roofline: Roofline | None = None
    footprints: tuple[Footprint, ...] = ()
    cycles: Cycles | None = None
    notes: tuple[str, ...] = ()
    """What is missing and why, and what to bear in mind."""


class KernelProfile(Record):
    """What `profile --json` prints."""

    schema_version: Literal[1] = 1
    workload: str
    measured: bool
    cases: tuple[Diagnosis, ...]
    """Heaviest first."""
    warnings: tuple[str, ...] = ()
