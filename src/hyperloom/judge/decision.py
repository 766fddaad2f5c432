"""The keep rule."""

import math
from collections.abc import Sequence

from hyperloom.judge.statistics import Blocks, speedup, typical
from hyperloom.records.base import Record
from hyperloom.records.judging import CaseResult, Decision, Interval, Verdict

RESOLUTION_US = 0.3
HOST_FACTOR, HOST_ALLOWANCE_US = 2, 50


class Evidence(Record):
    """One case's fresh samples from a fresh process."""

    name: str
    shapes: str
    calls: float
    original: Blocks
    original_again: Blocks
    variant: Blocks
    original_host_us: float = 0
    variant_host_us: float = 0
    bound_us: float = 0
    """The least time in which what it writes can cross the memory bus."""
    is_served: bool = True
    """If not, only a guard's time on the host is added to it. That counts in the sum, and is no veto."""


def decide(evidence: Sequence[Evidence], floor: float) -> Verdict:
    """For a variant that is correct on every case."""
    calls, originals = [each.calls for each in evidence], [each.original for each in evidence]
    overall = speedup(calls, originals, [each.variant for each in evidence])
    copies = speedup(calls, originals, [each.original_again for each in evidence])
    noise = max(copies.high - 1, 1 / copies.low - 1)
    cases = tuple(
        CaseResult(
            name=each.name,
            shapes=each.shapes,
            calls=round(each.calls, 1),
            original_us=typical(each.original),
            variant_us=typical(each.variant),
            speedup=speedup([1], [each.original], [each.variant]),
        )
        for each in evidence
    )
    for each in evidence:
        if typical(each.variant) < each.bound_us <= typical(each.original):
            detail = (
                f"On {each.shapes} it takes {typical(each.variant):.1f} us, below the bandwidth bound of "
                f"{each.bound_us:.1f} us, so the time is not believed."
            )
            return Verdict(decision="inconclusive", detail=detail, checked=True)
    decision, detail = _loss(evidence, cases, overall, floor) or _gain(overall, noise, floor)
    if decision == "within_noise":
        detail += _best_case(cases, floor)
    return Verdict(decision=decision, detail=detail, speedup=overall, noise=noise, checked=True, cases=cases)


def floor_for(confirmation: int, floor: float) -> float:
    """For the nth, from 1. A no-op that passes the floor with a chance p passes this with p / n ** ln(1/p).

    That holds for noise with a normal tail, and it keeps the sum over any number of tries near p.
    """
    return floor * math.sqrt(1 + math.log(confirmation))


def losing(case: CaseResult, floor: float) -> bool:
    """Whether all of its interval is past the floor, by more than two builds of one kernel may differ."""
    lost_us = (case.variant_us or 0) - (case.original_us or 0)
    return bool(case.speedup and case.speedup.high < 1 / (1 + floor) and lost_us > RESOLUTION_US)


def burden_on_the_host(original_us: float, variant_us: float, saved_us: float) -> str | None:
    """Of the times on the host. None if the call gains even where the host and the device take turns."""
    if variant_us > HOST_FACTOR * original_us + HOST_ALLOWANCE_US and variant_us - original_us > saved_us:
        original = f"the original's {original_us:.0f} us"
        return f"takes {variant_us:.0f} us on the host for each call, against {original}"
    return None


def _loss(
    evidence: Sequence[Evidence], cases: Sequence[CaseResult], overall: Interval, floor: float
) -> tuple[Decision, str] | None:
    if overall.high < 1 / (1 + floor) and any(losing(case, floor) for case in cases):
        return "slower", f"The variant is slower than the original by more than the {floor:.1%} floor."
    for each, case in zip(evidence, cases, strict=True):
        if case.speedup and each.is_served and losing(case, floor):
            return "slower", f"The variant takes {1 / case.speedup.estimate - 1:.1%} longer on {case.shapes}."
        saved_us = typical(each.original) - typical(each.variant)
        if burden := burden_on_the_host(each.original_host_us, each.variant_host_us, saved_us):
            return "slower", f"The variant {burden}."
    return None


def _best_case(cases: Sequence[CaseResult], floor: float) -> str:
    gains = [
        (case.speedup.estimate, case.shapes)
        for case in cases
        if case.speedup and case.speedup.low > 1 + floor
    ]
    if not gains:
        return ""
    return " That is over all calls. Its best case is {:.3f}x as fast: {}.".format(*max(gains))


def _gain(overall: Interval, noise: float, floor: float) -> tuple[Decision, str]:
    if overall.low > 1 + max(floor, noise):
        return "keep", (
            f"Correct on every case, and at least {overall.low:.3f}x as fast, "
            f"against a floor of {floor:.1%} and noise of {noise:.1%}."
        )
    if overall.estimate <= 1 + floor:
        return "within_noise", f"No gain: the variant is within the {floor:.1%} noise floor."
    return "inconclusive", (
        f"The lower bound, {overall.low:.3f}x, does not clear both the {floor:.1%} floor and the {noise:.1%} "
        "noise between two copies of the original."
    )
