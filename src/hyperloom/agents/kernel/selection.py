"""Which kernels get a backend, and why the others do not."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from hyperloom.records.base import Record
from hyperloom.records.judging import Variant
from hyperloom.records.triage import Frame, Kernel
from hyperloom.runtime.wire import Case
from hyperloom.settings import OPERATOR_BACKENDS, OWN_BACKENDS, Settings

MOST_CHAINS = 24


class ForOneLine(Record):
    """A patch from a run in which each of a function's launch lines had a branch of its own."""

    function: str
    line: Frame
    variant: Variant

    def is_for(self, case: Case) -> bool:
        """Not by its folder, which may be another machine's."""
        place = Path(case.site.path).name, case.site.function, case.site.line
        is_there = place == (Path(self.line.path).name, self.line.function, self.line.line)
        return is_there and case.launch.kernel.function == self.function


class Selection(Record):
    """Kernels are named by their position in the triage."""

    chosen: dict[int, str]
    """The function of each."""
    left_out: dict[int, str]
    variants: dict[int, Variant] = {}
    """The patch to judge, where one was given."""
    by_line: tuple[ForOneLine, ...] = ()
    twins: dict[int, int] = {}
    """For another specialisation of a chosen function, the position of the hottest."""
    warnings: tuple[str, ...] = ()

    def family(self, position: int) -> list[int]:
        return [position, *(twin for twin, lead in self.twins.items() if lead == position)]


def select(kernels: Sequence[Kernel], settings: Settings, may_be_observed: bool = False) -> Selection:
    """With `may_be_observed`, an unresolved kernel is chosen too: the workload may yet show its source."""
    chosen: dict[int, str] = {}
    left_out: dict[int, str] = {}
    twins: dict[int, int] = {}
    shares = defaultdict[str, float](float)
    for kernel in kernels:
        shares[_function(kernel)] += kernel.share or 0
    chains = {position: each.fusable for position, each in enumerate(kernels) if each.fusable}
    ranked = sorted(chains, key=lambda position: (chains[position].is_inner, -chains[position].saving))
    for position, kernel in enumerate(kernels):
        function = _function(kernel)
        lead = next((other for other, name in chosen.items() if name == function), None)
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
        elif set(settings.backends) <= OPERATOR_BACKENDS:
            left_out[position] = "fuse and gemm take only torch's operators; add tune to --backend"
        elif kernel.kind == "flydsl" and set(settings.backends) <= set(OWN_BACKENDS):
            left_out[position] = (
                "the tuner knows no knob of a FlyDSL kernel; add agent, forge or geak to --backend"
            )
        elif lead is not None and are_twins(kernel, kernels[lead]):
            twins[position] = lead
        elif lead is not None:
            left_out[position] = f"its function has the name of that of {kernels[lead].name}, which is hotter"
        elif kernel.share is not None and shares[function] < settings.min_share:
            left_out[position] = f"under {settings.min_share:.1%} of the GPU time"
        elif kernel.source and len(taken) >= settings.max_kernels:
            left_out[position] = f"{settings.max_kernels} hotter kernels were chosen"
        else:
            chosen[position] = function
    return Selection(chosen=chosen, left_out=left_out, twins=twins)


def are_twins(one: Kernel, other: Kernel) -> bool:
    """Whether one recording holds the calls of both, given that their functions have one name."""
    return one.kind == other.kind == "triton" or (one.source is not None and one.source == other.source)


def _function(kernel: Kernel) -> str:
    return kernel.source.function if kernel.source else kernel.name.removesuffix(".kd")
