"""What the compiler says of a variant: all that orders variants where there is no GPU."""

import math
import statistics
from collections.abc import Sequence

from hyperloom.judge.occupancy import occupancy
from hyperloom.judge.refusals import UnfitError
from hyperloom.runtime.requests import Resources
from hyperloom.runtime.wire import Target

LEAST_COMPILE_LIMIT_S, SLOW_COMPILE, COMPILES_TO_KNOW = 4, 3, 10


def compile_limit(earlier_s: Sequence[float]) -> float:
    """A search waits for its slowest compile, and one far slower than the rest has blown up its code.

    It goes by the slowest tenth, since most may have come from the cache.
    """
    if len(earlier_s) < COMPILES_TO_KNOW:
        return math.inf
    return max(LEAST_COMPILE_LIMIT_S, SLOW_COMPILE * statistics.quantiles(earlier_s, n=10)[-1])


def require_fit(launches: Sequence[Resources], target: Target, allowed_spills: float) -> None:
    memory = "LDS" if target.backend == "hip" else "shared memory"
    for launch in launches:
        if launch.shared_memory > target.shared_memory:
            raise UnfitError(f"it needs {launch.shared_memory} bytes of {memory}, of {target.shared_memory}")
    if (spills := sum(launch.spills for launch in launches)) > allowed_spills:
        raise UnfitError(f"it spills {spills} registers")


def needs(launches: Sequence[Resources]) -> str:
    registers = max((launch.registers for launch in launches), default=0)
    shared = max((launch.shared_memory for launch in launches), default=0)
    return f"{registers} registers and {shared} bytes of LDS or shared memory"


def promise(launches: Sequence[Resources], target: Target) -> float:
    """Orders variants that cannot be timed: the share of units busy, times the share of work resident."""
    worst = 1.0
    for launch in launches:
        resident = occupancy(launch, target).programs
        per_unit = max(1, launch.programs) / target.compute_units
        worst = min(worst, min(1, per_unit) * min(1, resident / per_unit))
    return worst
