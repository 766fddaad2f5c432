"""Which of a run's patches the user asks for."""

from collections.abc import Sequence
from pathlib import Path

from hyperloom.patches.diff import PatchError
from hyperloom.records.base import Record
from hyperloom.records.run import Dispatched, Run
from hyperloom.store.run_folder import RunFolder


class Offer(Record):
    """A patch, with every kernel that it was judged on."""

    diff: str
    kernels: tuple[Dispatched, ...]

    @property
    def names(self) -> list[str]:
        return [kernel.name for kernel in self.kernels]

    @property
    def is_gemm_row(self) -> bool:
        return any(kernel.gemm_key for kernel in self.kernels)

    @property
    def is_kept(self) -> bool:
        return any(kernel.decision == "keep" for kernel in self.kernels)


class Choice(Record):
    offers: tuple[Offer, ...]
    notes: tuple[str, ...]


def choose(folder: RunFolder, with_unmeasured: bool, only: Sequence[str]) -> Choice:
    run = folder.load()
    for name in only:
        _require_patch(run, name)
    offers = [offer for offer in _offers(run, folder) if not only or set(only) & set(offer.names)]
    if not offers:
        return Choice(offers=(), notes=("The run has no patch to apply.",))
    notes = []
    untimed = ", ".join(name for offer in offers if not offer.is_kept for name in offer.names)
    measure = f"`hyperloom verify {folder.id}` measures that on the target"
    if untimed and with_unmeasured:
        notes.append(f"Never timed, and perhaps slower: {untimed}. {measure}.")
    elif untimed and only:
        raise PatchError(f"the patch for {untimed} was never timed; --unmeasured takes it all the same")
    elif untimed:
        offers = [offer for offer in offers if offer.is_kept]
        notes.append(
            f"Left out, as never timed: {untimed}. {measure}, and --unmeasured takes them as they are."
        )
    if only and (others := [name for offer in offers for name in offer.names if name not in only]):
        notes.append(f"The same patch also changes {', '.join(others)}.")
    if offers and run.validation:
        notes += run.validation.notes
    return Choice(offers=tuple(offers), notes=tuple(notes))


def _offers(run: Run, folder: RunFolder) -> list[Offer]:
    """A joint patch is stored once for each of its kernels."""
    kernels: dict[tuple[str, Path | None], list[Dispatched]] = {}
    for kernel in run.dispatched:
        if kernel.patch:
            kernels.setdefault((folder.read(kernel.patch), kernel.patch_root), []).append(kernel)
    return [Offer(diff=diff, kernels=tuple(judged)) for (diff, _), judged in kernels.items()]


def _require_patch(run: Run, name: str) -> None:
    patched = [kernel.name for kernel in run.dispatched if kernel.patch]
    if name not in patched:
        is_known = any(kernel.name == name for kernel in run.kernels)
        fault = f"it has no patch for {name}" if is_known else f"it has no kernel {name!r}"
        raise PatchError(f"{fault}; --only takes {', '.join(patched)}" if patched else fault)
