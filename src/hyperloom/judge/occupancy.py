"""How many programs of a compiled kernel fit on a compute unit."""

from typing import Literal

from hyperloom.records.diagnosis import Occupancy
from hyperloom.runtime.requests import Resources
from hyperloom.runtime.wire import Target
from hyperloom.targets import TARGETS, UNIT_LIMITS


def occupancy(resources: Resources, target: Target) -> Occupancy:
    unit = UNIT_LIMITS[target.backend]
    registers = max(1, -(-resources.registers // unit.register_granule)) * unit.register_granule
    shared = resources.shared_memory + unit.reserved_shared
    fitting: dict[Literal["registers", "shared memory", "warp slots"], int] = {
        "warp slots": min(unit.programs, unit.warps // resources.warps),
        "registers": unit.schedulers * (unit.registers // registers) // resources.warps,
        "shared memory": (target.shared_memory + unit.reserved_shared) // max(1, shared),
    }
    limit = min(fitting, key=fitting.__getitem__)
    return Occupancy(
        programs=fitting[limit], warps=fitting[limit] * resources.warps, most_warps=unit.warps, limit=limit
    )


def known_occupancy(resources: Resources, target: Target) -> Occupancy | None:
    """For a figure that is shown. None for an architecture whose limits we do not know."""
    return occupancy(resources, target) if any(known.arch == target.arch for known in TARGETS) else None
