"""The GPUs that Hyperloom can compile for without having one."""

import dataclasses
import re

from hyperloom.errors import InputError
from hyperloom.runtime.wire import Target

KIB, MIB = 1 << 10, 1 << 20
LEAST_SHARED_MEMORY = 64 * KIB
LARGEST_MI300X_BYTES = 200 << 30
TARGETS = (
    Target("MI355X", "hip", "gfx950", 256, 160 * KIB, 256 * MIB, 64),
    Target("MI350X", "hip", "gfx950", 256, 160 * KIB, 256 * MIB, 64),
    Target("MI325X", "hip", "gfx942", 304, 64 * KIB, 256 * MIB, 64),
    Target("MI300X", "hip", "gfx942", 304, 64 * KIB, 256 * MIB, 64),
    Target("H100", "cuda", "sm_90", 132, 227 * KIB, 50 * MIB, 32),
    Target("H200", "cuda", "sm_90", 132, 227 * KIB, 50 * MIB, 32),
    Target("B200", "cuda", "sm_100", 148, 227 * KIB, 126 * MIB, 32),
)


@dataclasses.dataclass(frozen=True)
class UnitLimits:
    """What one compute unit holds at once. The defaults are true of all our targets."""

    warps: int
    reserved_shared: int
    """The bytes that the driver keeps for each program."""
    programs: int = 32
    schedulers: int = 4
    registers: int = 512
    """For each lane of a scheduler."""
    register_granule: int = 8


UNIT_LIMITS = {
    "hip": UnitLimits(warps=32, reserved_shared=0),
    "cuda": UnitLimits(warps=64, reserved_shared=KIB),
}


@dataclasses.dataclass(frozen=True)
class Peaks:
    """A data sheet's figures, for dense matrices at the boost clock. Nothing here was measured."""

    terabytes_per_s: float
    teraflops: dict[str, float]
    """By operand type."""


_CDNA3 = {"fp64": 163.4, "fp32": 163.4, "tf32": 653.7, "16-bit": 1307.4, "8-bit": 2614.9}
_HOPPER = {"fp64": 67, "fp32": 67, "tf32": 494.7, "16-bit": 989.4, "8-bit": 1978.9}
PEAKS = {
    "MI355X": Peaks(8.0, {"fp64": 78.6, "fp32": 157.3, "16-bit": 2516.6, "8-bit": 5033.2, "4-bit": 10066.3}),
    "MI350X": Peaks(8.0, {"fp64": 72.1, "fp32": 144.2, "16-bit": 2306.9, "8-bit": 4613.7, "4-bit": 9227.5}),
    "MI325X": Peaks(6.0, _CDNA3),
    "MI300X": Peaks(5.3, _CDNA3),
    "H100": Peaks(3.35, _HOPPER),
    "H200": Peaks(4.8, _HOPPER),
    "B200": Peaks(7.7, {"fp64": 37, "fp32": 75, "tf32": 1100, "16-bit": 2250, "8-bit": 4500, "4-bit": 9000}),
}


def known_target(
    name: str, arch: str | None, compute_units: int | None, memory_bytes: int | None = None
) -> Target | None:
    """The GPU whose data sheet holds for this one. PCIe cards and partitions share only the name of one."""
    words = set(re.findall(r"\w+", name.upper()))
    alike = [target for target in TARGETS if compute_units in (None, target.compute_units)]
    if named := next((target for target in alike if target.name in words), None):
        return None if words & {"NVL", "PCIE"} else named
    # ROCm often gives no name, or a vague one.
    alike = [target for target in alike if target.backend == "hip" and target.arch == arch]
    if not alike or not compute_units:
        return None
    # Of two that are alike, the faster is listed first, and its floors hold for both.
    return alike[-1] if 0 < (memory_bytes or 0) < LARGEST_MI300X_BYTES else alike[0]


def peaks_of(target: Target) -> Peaks | None:
    known = known_target(target.name, target.arch, target.compute_units)
    return PEAKS[known.name] if known else None


def target_named(name: str) -> Target:
    for target in TARGETS:
        if name.strip().lower() in (target.name.lower(), target.arch):
            return target
    raise InputError(f"unknown target {name!r}; choose from {', '.join(target.name for target in TARGETS)}")


def choose_target(name: str | None, gpu: Target | None) -> tuple[Target, bool]:
    """The target, and whether it is here to be measured on."""
    wanted = target_named(name) if name else None
    if gpu is None or (wanted and wanted.arch != gpu.arch):
        return wanted or TARGETS[0], False
    alike = [target for target in TARGETS if target.arch == gpu.arch]
    # ROCm reports the L2, and leaves out the far larger Infinity Cache behind it.
    cache = max([gpu.cache, *(target.cache for target in alike)])
    shared_memory = gpu.shared_memory or (alike[0].shared_memory if alike else LEAST_SHARED_MEMORY)
    name = gpu.name
    if not re.search(r"\d", name):  # With an old libdrm, it is empty or `AMD Radeon Graphics`.
        name = wanted.name if wanted else name or gpu.arch
    return dataclasses.replace(gpu, name=name, cache=cache, shared_memory=shared_memory), True
