"""From the kernels that were detected to those that were kept, with every loss explained."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hyperloom.records.run import Dispatched, Skipped
from hyperloom.records.triage import Kernel

WITHOUT_A_PATCH = {
    "keep": "but its patch fails on another kernel",
    "unmeasured": "and its patch fails on another kernel",
    "within_noise": "the best variant gains less than the noise floor",
    "slower": "the best variant is slower, alone or in the whole workload",
    "inconclusive": "the judge could prove no gain",
    "wrong": "the variant disagrees with the original, or fails the accuracy command",
    "failed": "the original, the variants or the backend did not run, or the workload failed under the patch",
    "no_variant": "the backends had nothing better to offer",
}


@dataclass(frozen=True)
class FunnelCount:
    title: str
    count: int
    share: float | None
    time_us: float


@dataclass(frozen=True)
class Stage:
    reached: FunnelCount
    losses: tuple[FunnelCount, ...]
    """On the way from the stage before."""


def funnel(kernels: Sequence[Kernel], is_run: bool) -> list[Stage]:
    def unpatchable(kernel: Kernel) -> str | None:
        if kernel.status == "unresolved":
            return "No source was found for certain; the table has each reason."
        return None if kernel.takes_a_patch else kernel.reason

    def skipped(kernel: Kernel) -> str | None:
        return kernel.skipped if isinstance(kernel, Skipped) else None

    def refused(kernel: Kernel) -> str | None:
        assert isinstance(kernel, Dispatched)
        return None if kernel.patch else f"{kernel.decision}: {WITHOUT_A_PATCH[kernel.decision]}"

    gates: dict[str, Callable[[Kernel], str | None]] = {"Patchable": unpatchable}
    gates |= {"Dispatched": skipped, "With a patch": refused} if is_run else {}
    stages = [Stage(tally("Detected", kernels), ())]
    for title, loss in gates.items():
        by_loss = defaultdict(list)
        for kernel in kernels:
            by_loss[loss(kernel)].append(kernel)
        kernels = by_loss.pop(None, [])
        losses = [tally(reason or "", lost) for reason, lost in by_loss.items()]
        stages.append(
            Stage(
                tally(title, kernels),
                tuple(sorted(losses, key=lambda each: (-(each.share or 0), -each.count))),
            )
        )
    return stages


def tally(title: str, kernels: Sequence[Kernel]) -> FunnelCount:
    shares = [each.share for each in kernels if each.share is not None]
    return FunnelCount(
        title, len(kernels), sum(shares) if shares else None, sum(each.time_us for each in kernels)
    )
