"""The keep rule."""

from collections.abc import Sequence

from hyperloom.records.judging import CaseResult, Decision, Interval


def noise_of(copies: Interval) -> float:
    """How far the original strays from a second copy of itself."""
    return max(copies.high - 1, 1 / copies.low - 1)


def decide(
    speedup: Interval, noise: float, cases: Sequence[CaseResult], floor: float
) -> tuple[Decision, str]:
    """For a variant that is correct on every case, timed on fresh samples in a fresh process."""
    bar = 1 + floor
    if speedup.high < 1 / bar:
        return "slower", f"The best variant is slower than the original by more than the {floor:.1%} floor."
    for case in cases:
        if case.speedup and case.speedup.estimate < 1 / bar:
            return (
                "slower",
                f"The best variant takes {1 / case.speedup.estimate - 1:.1%} longer on {case.shapes}.",
            )
    if speedup.low > max(bar, 1 + noise):
        return "keep", (
            f"Correct on every case, and faster by at least {speedup.low - 1:.1%}, "
            f"against a floor of {floor:.1%} and noise of {noise:.1%}."
        )
    if speedup.estimate <= bar:
        return "within_noise", f"No gain: the best variant is within the {floor:.1%} noise floor."
    return "inconclusive", (
        f"The lower bound, {speedup.low:.3f}x, does not clear both the {floor:.1%} floor and the {noise:.1%} "
        "noise between two copies of the original."
    )
