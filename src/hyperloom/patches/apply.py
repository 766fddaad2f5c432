"""Applying a run's patches to the user's sources, and taking them out again."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from hyperloom.errors import HyperloomError, InputError
from hyperloom.patches.choice import Offer, choose
from hyperloom.patches.diff import PatchError, compose, digest, inside
from hyperloom.patches.installation import ApplyJournal, Installation
from hyperloom.patches.project import common_folder, find_move, journal_here
from hyperloom.records.base import Record
from hyperloom.runtime.loading.overlay import compile_caches
from hyperloom.store.run_folder import RunFolder


class Shipment(Record):
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()


class Tree(Record):
    """Where a patch goes."""

    root: Path
    project: Path
    """The folder around the root that may later be copied or moved as a whole."""


def apply_run(
    folder: RunFolder,
    source_roots: Sequence[Path],
    dry_run: bool,
    with_unmeasured: bool = False,
    only: Sequence[str] = (),
) -> Shipment:
    installation = Installation(folder.path)
    with _refusing("apply"), installation.locked():
        choice = choose(folder, with_unmeasured, only)
        offers, notes = [each for each in choice.offers if not each.is_gemm_row], list(choice.notes)
        if rows := [name for each in choice.offers if each.is_gemm_row for name in each.names]:
            notes.append(f"Left out: {'; '.join(rows)}. A GEMM has no source; `hyperloom export` takes it.")
        if not offers:
            return Shipment(notes=tuple(notes))
        if journal := _current(installation, folder):
            if journal.state == "applied" and any(
                digest(change.path) != change.before for change in journal.changes
            ):
                raise PatchError(f"it is applied already; `hyperloom revert {folder.id}` takes it out")
            if dry_run:
                return Shipment(
                    notes=("An earlier apply was cut off or undone. It would be rolled back first.",)
                )
            installation.revert(journal)
            if journal.state != "applied":
                notes.append("An earlier apply or revert was cut off, and has been rolled back.")
        placed = [(offer, tree_of(offer, folder, source_roots)) for offer in offers]
        files = compose((offer.diff, tree.root) for offer, tree in placed)
        for file in files:
            if not os.access(next(parent for parent in file.path.parents if parent.exists()), os.W_OK):
                raise PatchError(f"{file.path.parent} is not writable")
        if not dry_run:
            projects = {
                inside(tree.root, name): tree.project
                for offer, tree in placed
                for name in offer.kernels[0].patch_base
            }
            installation.apply(files, projects)
    return Shipment(files=tuple(file.path for file in files), notes=(*notes, *_stale_caches()))


def revert_run(folder: RunFolder, dry_run: bool) -> Shipment:
    installation = Installation(folder.path)
    with _refusing("revert"), installation.locked():
        journal = _current(installation, folder)
        if journal is None:
            return Shipment(notes=("The run is not applied, so there is nothing to revert.",))
        (installation.require_revertible if dry_run else installation.revert)(journal)
    return Shipment(files=tuple(change.path for change in journal.changes), notes=_stale_caches())


def _current(installation: Installation, folder: RunFolder) -> ApplyJournal | None:
    journal = installation.current()
    return journal_here(journal, folder, folder.origin()) if journal else None


@contextlib.contextmanager
def _refusing(verb: str) -> Iterator[None]:
    try:
        yield
    except PatchError as error:
        raise InputError(f"cannot {verb} the run: {error}") from None
    except OSError as error:
        raise HyperloomError(
            f"cannot {verb} the run: {error}; `hyperloom revert` restores any file that changed"
        ) from None


def tree_of(offer: Offer, folder: RunFolder, source_roots: Sequence[Path]) -> Tree:
    kernel, origin = offer.kernels[0], folder.origin()
    if source_roots:
        root = _unchanged_root(kernel.patch_base, source_roots).resolve()
        return Tree(root=root, project=max(common_folder(root, Path.cwd()), common_folder(root, folder.path)))
    root = (kernel.patch_root or Path()).absolute()
    files = [root / name for name, judged in kernel.patch_base.items() if judged]
    if not files and kernel.source and kernel.source.path.is_relative_to(root):
        files = [kernel.source.path]
    project = common_folder(root, origin.cwd) if origin else root
    try:
        move = find_move(project, files, folder, origin.folder if origin else None)
    except PatchError as error:
        raise PatchError(f"{error}; name the tree with --source-root") from None
    return Tree(root=_unchanged_root(kernel.patch_base, [move.of(root)]), project=move.new)


def _unchanged_root(base: Mapping[str, str | None], candidates: Sequence[Path]) -> Path:
    """The first root whose files are byte for byte those that the run judged."""
    known = [name for name, judged in base.items() if judged]
    roots = [root for root in candidates if all((root / name).exists() for name in known)]
    if not roots:
        raise PatchError(f"found no {known[0]}; name the tree with --source-root")
    changed = {
        root: [name for name, judged in base.items() if digest(inside(root, name)) != judged]
        for root in roots
    }
    root = min(roots, key=lambda candidate: len(changed[candidate]))
    if changed[root]:
        raise PatchError(
            f"{root / changed[root][0]} has changed since the run; `hyperloom verify` can judge it anew"
        )
    return root


def _stale_caches() -> tuple[str, ...]:
    inductor, vllm, sglang = compile_caches().values()
    caches = inductor, vllm / "torch_compile_cache", sglang / "inductor", sglang / "torch_compile_cache"
    stale = [
        f"The compile cache {cache} may hold the old launches; delete it if the workload uses torch.compile."
        for cache in dict.fromkeys(caches)
        if cache.is_dir()
    ]
    return *stale, "Running servers keep the old code until they restart."
