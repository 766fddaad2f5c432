"""Speed-ups from blocks of paired timings."""

import itertools
import math
import random
import statistics
from collections.abc import Sequence

from hyperloom.records.judging import Interval

T_975 = {1: 12.71, 2: 4.31, 3: 3.19, 4: 2.78, 5: 2.58, 7: 2.37, 9: 2.27, 14: 2.15, 29: 2.05}
"""Student's quantile by degrees of freedom, rounded up."""
Blocks = Sequence[Sequence[float]]
"""One arm's samples, by block and repeat."""


def shuffled_blocks(arms: int, count: int) -> tuple[tuple[int, ...], ...]:
    """Every order of a few arms equally often, so that none gains by going first."""
    if math.factorial(arms) > count:
        return tuple(tuple(random.sample(range(arms), arms)) for _ in range(count))
    blocks = list(itertools.islice(itertools.cycle(itertools.permutations(range(arms))), count))
    random.shuffle(blocks)
    return tuple(blocks)


def typical(blocks: Blocks) -> float:
    return statistics.median(itertools.chain.from_iterable(blocks))


def speedup(calls: Sequence[float], before: Sequence[Blocks], after: Sequence[Blocks]) -> Interval:
    """The ratio of call-weighted times over several cases, taken block by block."""

    def totals(cases: Sequence[Blocks]) -> list[float]:
        return [
            sum(weight * statistics.median(samples) for weight, samples in zip(calls, block, strict=True))
            for block in zip(*cases, strict=True)
        ]

    return median_interval([old / new for old, new in zip(totals(before), totals(after), strict=True)])


def median_interval(ratios: Sequence[float]) -> Interval:
    """From order statistics, so outliers and the noise's shape do not matter. Needs 6 blocks to reach 95%."""
    ordered, count = sorted(ratios), len(ratios)
    tails = itertools.accumulate(math.comb(count, below) / 2**count for below in range(count))
    cut = max(0, sum(tail <= 0.025 for tail in tails) - 1)
    return Interval(estimate=statistics.median(ordered), low=ordered[cut], high=ordered[-1 - cut])


def mean_interval(ratios: Sequence[float]) -> Interval:
    """Student's interval on the logarithms, for the few pairs that whole runs can afford. Needs two."""
    logs = [math.log(ratio) for ratio in ratios]
    quantile = T_975[max(freedom for freedom in T_975 if freedom < len(logs))]
    centre, margin = statistics.fmean(logs), quantile * statistics.stdev(logs) / math.sqrt(len(logs))
    return Interval(estimate=math.exp(centre), low=math.exp(centre - margin), high=math.exp(centre + margin))
