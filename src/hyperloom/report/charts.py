"""The geometry of the page's charts, in percentages of their frames."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from hyperloom.records.judging import Attempt, CaseResult


@dataclass(frozen=True)
class Axis:
    """Logarithmic, so that twice as fast and half as fast lie equally far from 1."""

    low: float
    high: float

    @classmethod
    def around(cls, ratios: Sequence[float], floor: float) -> "Axis":
        reach = 1 + max(floor, 0.01) * 2
        low, high = min(*ratios, 1 / reach, 1), max(*ratios, reach, 1)
        margin = (high / low) ** 0.06
        return cls(low / margin, high * margin)

    def at(self, ratio: float) -> float:
        return round(100 * math.log(max(ratio, self.low) / self.low) / math.log(self.high / self.low), 2)


@dataclass(frozen=True)
class SearchChart:
    axis: Axis
    points: list[tuple[float, float]]
    best: list[tuple[float, float]]
    top: float


def case_axis(cases: Sequence[CaseResult], floor: float) -> Axis:
    ends = [end for case in cases if case.speedup for end in (case.speedup.low, case.speedup.high) if end > 0]
    return Axis.around(ends, floor)


def progress(attempts: Sequence[Attempt], floor: float) -> SearchChart | None:
    timed = [(number, each.speedup) for number, each in enumerate(attempts) if each.speedup]
    if len(timed) < 2:
        return None
    ratios = [ratio for _, ratio in timed]
    axis = Axis.around([max(ratio, 0.5) for ratio in ratios], floor)
    across = [round(1 + 98 * number / (len(attempts) - 1), 2) for number, _ in timed]
    heights = [100 - axis.at(each) for each in itertools.accumulate(ratios, max)]
    steps = [(x, y) for x, *pair in zip(across, [heights[0], *heights], heights, strict=False) for y in pair]
    return SearchChart(
        axis, [(x, 100 - axis.at(ratio)) for x, ratio in zip(across, ratios, strict=True)], steps, max(ratios)
    )
