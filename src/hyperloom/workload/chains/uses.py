"""A workload's torch operators, with their stacks and their cost."""

import statistics
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hyperloom.runtime.findings import Findings, OperatorUse, Place
from hyperloom.runtime.wire import Target
from hyperloom.targets import peaks_of

LAUNCH_US = 2
"""The least that a kernel takes."""
USUAL_TERABYTES_PER_S = 2.0
"""For a GPU whose data sheet we lack."""
REACHED_OF_PEAK = 0.85


@dataclass(frozen=True, eq=False)
class Use:
    seen: OperatorUse
    stack: tuple[Place, ...]
    time_us: float

    @property
    def is_work(self) -> bool:
        """Whether it launches a kernel that fusing would replace."""
        return not self.seen.is_view and not self.seen.obstacle

    @property
    def is_set_up(self) -> bool:
        """Another library's operator may be a kernel that the user wants tuned, however seldom it runs."""
        return self.seen.is_set_up and self.seen.operator.startswith("aten::")


def uses_of(process: Findings) -> list[Use]:
    """In the order by which the process's activities name them."""
    times: dict[int | None, float] = {}
    for activity in process.activities:
        times[activity.use] = times.get(activity.use, 0) + activity.time_us
    places = process.operators.places
    return [
        Use(each, tuple(places[number] for number in each.stack), times.get(position, 0))
        for position, each in enumerate(process.operators.uses)
    ]


@dataclass(frozen=True)
class Costs:
    """In microseconds. Without a GPU, an operator is taken to run at the target's bandwidth."""

    target: Target
    is_measured: bool

    def of(self, uses: Iterable[Use]) -> float:
        if self.is_measured:
            return sum(each.time_us for each in uses)
        traffic = (each.seen.read_bytes + each.seen.written_bytes for each in uses)
        return sum(traffic) / self._bytes_per_us

    def saving(self, work: Sequence[Use], function: tuple[str, int]) -> float:
        """An estimate. Fused, a chain still reads and writes about its largest tensor."""
        written = Counter[object]()
        for use in work:
            written[_step(use, function)] += use.seen.written_bytes
        traffic = sum(each.seen.read_bytes + each.seen.written_bytes for each in work)
        least = traffic if len(written) == 1 else min(traffic, 2 * max(written.values(), default=0))
        launches = LAUNCH_US * calls_of(work, function) if self.is_measured else 0
        return self.of(work) - least / self._bytes_per_us - launches

    @property
    def _bytes_per_us(self) -> float:
        peaks = peaks_of(self.target)
        return (peaks.terabytes_per_s if peaks else USUAL_TERABYTES_PER_S) * REACHED_OF_PEAK * 1e6


def calls_of(work: Iterable[Use], function: tuple[str, int]) -> int:
    """How often some statements of a function ran. A helper's loop or branch runs more or less often."""
    calls = Counter[object]()
    for use in work:
        calls[_step(use, function)] += use.seen.calls
    return statistics.median_low(calls.values() or [0])


def function_of(place: Place) -> tuple[str, int]:
    return place.path, place.first_line


def _step(use: Use, function: tuple[str, int]) -> object:
    """The same for all of a function's callers."""
    start = max(number for number, place in enumerate(use.stack) if function_of(place) == function)
    return use.seen.operator, use.stack[start:]
