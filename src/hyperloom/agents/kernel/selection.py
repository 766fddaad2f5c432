"""Which kernels get a backend, and why the others do not."""

from collections.abc import Sequence

from hyperloom.records.base import Record
from hyperloom.records.judging import Variant
from hyperloom.records.triage import Kernel
from hyperloom.settings import OWN_BACKENDS, Settings

MOST_CHAINS = 24


class Selection(Record):
    """Kernels are named by their position in the triage."""

    chosen: dict[int, str]
    """The function of each."""
    left_out: dict[int, str]
    variants: dict[int, Variant] = {}
    """The patch to judge, where one was given."""
    warnings: tuple[str, ...] = ()


def select(kernels: Sequence[Kernel], settings: Settings, may_be_observed: bool = False) -> Selection:
    """With `may_be_observed`, an unresolved kernel is chosen too: the workload may yet show its source."""
    chosen: dict[int, str] = {}
    left_out: dict[int, str] = {}
    chains = {position: each.fusable for position, each in enumerate(kernels) if each.fusable}
    ranked = sorted(chains, key=lambda position: (chains[position].is_inner, -chains[position].saving))
    for position, kernel in enumerate(kernels):
        function = kernel.source.function if kernel.source else kernel.name.removesuffix(".kd")
        is_watchable = may_be_observed and kernel.status == "unresolved" and function.isidentifier()
        taken = [kernels[other] for other in chosen if kernels[other].source and other not in chains]
        if position in ranked[:MOST_CHAINS]:
            chosen[position] = function
        elif position in ranked:
            left_out[position] = f"{MOST_CHAINS} chains that may save more were chosen"
        elif kernel.status != "patchable" and not is_watchable:
            left_out[position] = kernel.reason
        elif kernel.build_missing:
            left_out[position] = kernel.build_missing
        elif settings.backends == ("fuse",):
            left_out[position] = "fuse takes only chains of torch operators; add tune to --backend"
        elif kernel.kind == "flydsl" and set(settings.backends) <= set(OWN_BACKENDS):
            left_out[position] = (
                "the tuner knows no knob of a FlyDSL kernel; add agent, forge or geak to --backend"
            )
        elif twin := next((kernels[other] for other, name in chosen.items() if name == function), None):
            left_out[position] = f"its function has the same name as that of {twin.name}, which is hotter"
        elif kernel.share is not None and kernel.share < settings.min_share:
            left_out[position] = f"under {settings.min_share:.1%} of the GPU time"
        elif kernel.source and len(taken) >= settings.max_kernels:
            left_out[position] = f"{settings.max_kernels} hotter kernels were chosen"
        else:
            chosen[position] = function
    return Selection(chosen=chosen, left_out=left_out)
