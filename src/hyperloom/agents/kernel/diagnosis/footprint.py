"""What the compiler made of each kernel, and how many of its programs fit on a compute unit."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from hyperloom.records.diagnosis import Footprint, Occupancy
from hyperloom.runtime.requests import Build, Resources
from hyperloom.runtime.wire import Target
from hyperloom.targets import TARGETS

# On all our targets a unit has four schedulers, each with 512 registers a lane, handed out in eights.
SCHEDULERS, REGISTERS, GRANULE = 4, 512, 8
WARPS_PER_SCHEDULER = {"hip": 8, "cuda": 16}
MOST_PROGRAMS = 32
RESERVED_SHARED = {"hip": 0, "cuda": 1024}
"""What the driver keeps for each program."""


def footprints(builds: Sequence[Build], target: Target) -> tuple[Footprint, ...]:
    """Launches that are alike share one."""
    alike = Counter((each.ttgir, each.resources) for each in builds)
    return tuple(
        Footprint(
            function=build.launch.kernel.function,
            launches=alike[key],
            occupancy=occupancy(build.resources, target),
            matrix_instructions=build.matrix_instructions,
            **vars(build.resources),
        )
        for key, build in {(each.ttgir, each.resources): each for each in builds}.items()
    )


def occupancy(resources: Resources, target: Target) -> Occupancy | None:
    """None for an architecture whose limits we do not know."""
    if all(each.arch != target.arch for each in TARGETS):
        return None
    most_warps, reserved = SCHEDULERS * WARPS_PER_SCHEDULER[target.backend], RESERVED_SHARED[target.backend]
    registers = max(1, -(-resources.registers // GRANULE)) * GRANULE
    fitting: dict[Literal["registers", "shared memory", "warp slots"], int] = {
        "warp slots": min(MOST_PROGRAMS, most_warps // resources.warps),
        "registers": SCHEDULERS * (REGISTERS // registers) // resources.warps,
        "shared memory": (target.shared_memory + reserved) // max(1, resources.shared_memory + reserved),
    }
    limit = min(fitting, key=fitting.__getitem__)
    return Occupancy(
        programs=fitting[limit], warps=fitting[limit] * resources.warps, most_warps=most_warps, limit=limit
    )
