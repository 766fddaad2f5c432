"""What the compiler made of each kernel, and how many of its programs fit on a compute unit."""

from collections import Counter
from collections.abc import Sequence

from hyperloom.judge.occupancy import known_occupancy
from hyperloom.records.diagnosis import Footprint
from hyperloom.runtime.requests import Build
from hyperloom.runtime.wire import Target


def footprints(builds: Sequence[Build], target: Target) -> tuple[Footprint, ...]:
    """Launches that are alike share one."""
    alike = Counter((each.ttgir, each.resources) for each in builds)
    return tuple(
        Footprint(
            function=build.launch.kernel.function,
            launches=alike[key],
            occupancy=known_occupancy(build.resources, target),
            matrix_instructions=build.matrix_instructions,
            **vars(build.resources),
        )
        for key, build in {(each.ttgir, each.resources): each for each in builds}.items()
    )
