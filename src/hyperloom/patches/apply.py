"""Applying a run's patches to the user's sources, and taking them out again."""

import contextlib
import getpass
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from hyperloom.errors import HyperloomError, InputError
from hyperloom.patches.diff import PatchError, compose, digest, inside
from hyperloom.patches.installation import Installation
from hyperloom.records.base import Record
from hyperloom.records.run import Dispatched
from hyperloom.store.run_folder import RunFolder


class Shipment(Record):
    files: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()


def apply_run(folder: RunFolder, source_roots: Sequence[Path], dry_run: bool) -> Shipment:
    kernels = [kernel for kernel in folder.load().dispatched if kernel.patch]
    if not kernels:
        return Shipment(notes=("The run has no patch to apply.",))
    installation, notes = Installation(folder.path), []
    with _refusing("apply"), installation.locked():
        if journal := installation.current():
            if journal.state == "applied" and any(
                digest(each.path) != each.before for each in journal.changes
            ):
                raise PatchError(f"it is applied already; `hyperloom revert {folder.id}` takes it out")
            if dry_run:
                return Shipment(
                    notes=("An earlier apply was cut off or undone. It would be rolled back first.",)
                )
            installation.revert(journal)
            notes += ["An earlier apply or revert was cut off, and has been rolled back."] * (
                journal.state != "applied"
            )
        files = compose(
            dict.fromkeys(
                (folder.read(kernel.patch or ""), _root(kernel, source_roots)) for kernel in kernels
            )
        )
        for file in files:
            if not os.access(next(each for each in file.path.parents if each.exists()), os.W_OK):
                raise PatchError(f"{file.path.parent} is not writable")
        if not dry_run:
            installation.apply(files)
    if unmeasured := [kernel.name for kernel in kernels if kernel.decision == "unmeasured"]:
        notes.append(
            f"Never timed, and perhaps slower: {', '.join(unmeasured)}. "
            f"On the target, `hyperloom verify {folder.id}` measures that before an apply."
        )
    return Shipment(files=tuple(file.path for file in files), notes=(*notes, *_stale_caches()))


def revert_run(folder: RunFolder, dry_run: bool) -> Shipment:
    installation = Installation(folder.path)
    with _refusing("revert"), installation.locked():
        journal = installation.current()
        if journal is None:
            return Shipment(notes=("The run is not applied, so there is nothing to revert.",))
        (installation.require_revertible if dry_run else installation.revert)(journal)
    return Shipment(files=tuple(change.path for change in journal.changes), notes=_stale_caches())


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


def _root(kernel: Dispatched, source_roots: Sequence[Path]) -> Path:
    """The first root whose files are byte for byte those that the run judged."""
    known = [name for name, judged in kernel.patch_base.items() if judged]
    roots = [
        root
        for root in source_roots or [kernel.patch_root or Path()]
        if all((root / name).exists() for name in known)
    ]
    if not roots:
        raise PatchError(f"found no {known[0]}; name the tree with --source-root")
    changed = {
        root: [name for name, judged in kernel.patch_base.items() if digest(inside(root, name)) != judged]
        for root in roots
    }
    root = min(roots, key=lambda each: len(changed[each]))
    if changed[root]:
        raise PatchError(
            f"{root / changed[root][0]} has changed since the run; `hyperloom verify` can judge it anew"
        )
    return root


def _stale_caches() -> tuple[str, ...]:
    """Triton's own cache is keyed by the source. These hold code that was traced from the old launchers."""
    user = f"uid_{os.getuid()}"
    with contextlib.suppress(KeyError, OSError):
        user = getpass.getuser()
    caches = (
        Path(
            os.environ.get("TORCHINDUCTOR_CACHE_DIR") or Path(tempfile.gettempdir(), f"torchinductor_{user}")
        ),
        Path(os.environ.get("VLLM_CACHE_ROOT") or Path.home() / ".cache/vllm", "torch_compile_cache"),
    )
    stale = [
        f"The compile cache {cache} may hold the old launches; delete it if the workload uses torch.compile."
        for cache in caches
        if cache.is_dir()
    ]
    return *stale, "Running servers keep the old code until they restart."
