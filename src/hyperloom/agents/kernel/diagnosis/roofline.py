"""A call's bytes and FLOPs against the target's data sheet."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from hyperloom.agents.kernel.diagnosis.costs import UncountableError, bytes_of, flops_of
from hyperloom.agents.kernel.diagnosis.counting import Cost, total
from hyperloom.records.diagnosis import Roofline
from hyperloom.runtime.ir import IrError, parse
from hyperloom.runtime.requests import Build
from hyperloom.runtime.wire import Target
from hyperloom.runtime.worker.pointers import updated_bytes
from hyperloom.targets import peaks_of

_HOLDERS = ("<tuple>", "<list>", "<TensorDescriptor>", "<TensorWrapper>")


def roofline(builds: Sequence[Build], target: Target, notes: list[str]) -> Roofline:
    """Adds to `notes` why a figure is unknown."""

    def count(build: Build, cost: Cost, what: str) -> Counter[str] | None:
        try:
            return total(parse(build.ttir).kernel, build.launch, cost)
        except (UncountableError, IrError) as error:
            notes.append(f"{what} of {build.launch.kernel.function} are unknown: {error}.")
            return None

    flops = _sum([count(each, flops_of, "FLOPs") for each in builds])
    requested = [count(each, bytes_of, "Requested bytes") for each in builds]
    sizes = [_moved(build, asked, notes) for build, asked in zip(builds, requested, strict=True)]
    moved = None if None in sizes else sum(filter(None, sizes))
    memory_us = compute_us = None
    if not (peaks := peaks_of(target)):
        notes.append(f"There is no roofline: Hyperloom has no data sheet for {target.name}.")
    else:
        memory_us = None if moved is None else moved / peaks.terabytes_per_s / 1e6
        if flops and (lacking := flops.keys() - peaks.teraflops.keys()):
            notes.append(
                f"The data sheet of {target.name} has no peak for {', '.join(sorted(lacking))} dots."
            )
        elif flops is not None:
            compute_us = sum(done / peaks.teraflops[kind] / 1e6 for kind, done in flops.items())
    bound: Literal["memory", "compute"] | None = None
    if memory_us is not None and compute_us is not None:
        bound = "compute" if compute_us > memory_us else "memory"
    all_requested = _sum(requested)
    return Roofline(
        bytes=moved,
        requested_bytes=None if all_requested is None else all_requested["bytes"],
        flops=flops,
        memory_us=memory_us,
        compute_us=compute_us,
        bound=bound,
    )


def _sum(counts: Sequence[Counter[str] | None]) -> Counter[str] | None:
    return None if None in counts else sum(filter(None, counts), Counter())


def _moved(build: Build, requested: Counter[str] | None, notes: list[str]) -> int | None:
    launch = build.launch
    if hidden := [name for name, value in launch.scalars.items() if value in _HOLDERS]:
        notes.append(f"Bytes of {launch.kernel.function} are unknown: {hidden[0]} may hold tensors.")
        return None
    size = sum(each.nbytes for each in launch.tensors.values()) + updated_bytes(build.ttir, launch)
    return size if requested is None else min(size, requested["bytes"])
