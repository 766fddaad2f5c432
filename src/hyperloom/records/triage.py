"""Kernels as an input lists them, and as triage leaves them."""

from pathlib import Path
from typing import Literal

from hyperloom.records.base import Record

Status = Literal["patchable", "non_patchable", "unresolved"]
Kind = Literal[
    "triton",
    "hip_cpp",
    "flydsl",
    "inductor_generated",
    "tensile_precompiled",
    "miopen_precompiled",
    "aiter_ck",
    "aiter_asm",
    "vendor_library",
    "aten_native",
    "collective",
    "memory_op",
    "runtime_api",
    "unknown",
]


class Source(Record):
    """Where a kernel is defined."""

    path: Path
    line: int
    function: str


class Frame(Record):
    """A Python frame as the input spells it: the path may be relative, or another machine's."""

    path: str
    line: int | None = None
    function: str | None = None


class Operand(Record):
    shape: tuple[int, ...]
    dtype: str | None = None


class HotKernel(Record):
    name: str
    calls: int
    time_us: float
    share: float | None = None
    """Fraction of all GPU time, 0 to 1. None where the input does not tell."""
    operation: str | None = None
    launcher: Frame | None = None
    shapes: tuple[tuple[Operand, ...], ...] = ()
    """One operand list per distinct call, hottest first."""
    observed: Source | None = None
    """The Triton function that the running workload was seen to launch under this name."""


class Profile(Record):
    kernels: tuple[HotKernel, ...]
    warnings: tuple[str, ...] = ()


class Kernel(HotKernel):
    kind: Kind
    status: Status
    source: Source | None
    method: str | None
    reason: str


class Triage(Record):
    schema_version: Literal[1] = 1
    warnings: tuple[str, ...] = ()
    kernels: tuple[Kernel, ...]
