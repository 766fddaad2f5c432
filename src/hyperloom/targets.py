"""The GPUs that Hyperloom can compile for without having one."""

import dataclasses

from hyperloom.errors import InputError
from hyperloom.runtime.wire import Target

KIB, MIB = 1 << 10, 1 << 20
TARGETS = (
    Target("MI355X", "hip", "gfx950", 256, 160 * KIB, 256 * MIB, 64),
    Target("MI325X", "hip", "gfx942", 304, 64 * KIB, 256 * MIB, 64),
    Target("MI300X", "hip", "gfx942", 304, 64 * KIB, 256 * MIB, 64),
    Target("H100", "cuda", "sm_90", 132, 227 * KIB, 50 * MIB, 32),
    Target("H200", "cuda", "sm_90", 132, 227 * KIB, 50 * MIB, 32),
    Target("B200", "cuda", "sm_100", 148, 227 * KIB, 126 * MIB, 32),
)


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
    # ROCm reports the L2, and leaves out the far larger Infinity Cache behind it.
    cache = max([gpu.cache, *(target.cache for target in TARGETS if target.arch == gpu.arch)])
    return dataclasses.replace(gpu, cache=cache), True
