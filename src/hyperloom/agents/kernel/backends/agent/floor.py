"""Code that no edit can make much faster costs no question."""

from hyperloom.agents.kernel.backends.task.bundle import Bundle
from hyperloom.agents.kernel.backends.tune.search.local import NEAR_COPY

NEAR = 0.9


def nothing_to_gain(bundle: Bundle, speedup: float) -> str | None:
    """Why, for code that has this speed-up over the shipped code."""
    baseline, heaviest = bundle.task.baseline, bundle.task.baseline.cases[0]
    if not heaviest.time_us:
        return None
    if NEAR <= (share := (baseline.bandwidth or 0) * speedup) <= NEAR_COPY[1]:
        return f"It is at its floor: {share:.0%} of a plain copy's speed."
    if heaviest.weight < NEAR * sum(each.weight for each in baseline.cases):
        return None  # The figures below are of that case alone.
    time_us, roofline = heaviest.time_us / speedup, bundle.original and bundle.original.roofline
    if roofline and NEAR <= (share := (roofline.compute_us or 0) / time_us) <= 1:
        return f"It is at its floor: {share:.0%} of the data sheet's rate for its products."
    if heaviest.case.callee.chain and bundle.start:
        _, host_us = bundle.judge.host_times(bundle.start[0], heaviest)
        if host_us >= NEAR * time_us:
            return f"It is at its floor: the host takes {host_us:.0f} us to launch it."
    return None
