"""A run's patches as one folder, for machines whose sources cannot be written."""

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from hyperloom.errors import HyperloomError, InputError
from hyperloom.patches.apply import Shipment, tree_of
from hyperloom.patches.choice import Offer, choose
from hyperloom.patches.diff import PatchError, digest, inside
from hyperloom.patches.engine_tables import TABLES, write_tables
from hyperloom.patches.folder import PACKAGE, SUFFIXES, Patch, groups_of, write_folder
from hyperloom.patches.gemm_tables import is_row
from hyperloom.patches.installation import Installation
from hyperloom.store.run_folder import RunFolder


def export_run(
    folder: RunFolder,
    destination: Path,
    source_roots: Sequence[Path] = (),
    with_unmeasured: bool = False,
    only: Sequence[str] = (),
) -> Shipment:
    destination = destination.absolute()
    try:
        choice = choose(folder, with_unmeasured, only)
        patches, notes = [], list(choice.notes)
        for offer in choice.offers:
            if offer.is_gemm_row:
                patches.append(Patch(offer.diff, folder.path.absolute()))
            elif others := [name for name in offer.kernels[0].patch_base if not name.endswith(SUFFIXES)]:
                cause = f"{others[0]} has to be built; `hyperloom apply` takes it, before the image's build"
                if only:
                    raise PatchError(cause)
                notes.append(f"Left out: {', '.join(offer.names)}, since {cause}.")
            else:
                patches.append(_patch(offer, folder, source_roots))
        if not patches:
            return Shipment(notes=(*notes, "Nothing was written."))
        groups = groups_of(patches)
        earlier = _earlier_export(destination)
    except PatchError as error:
        raise InputError(f"cannot export the run: {error}") from None
    try:
        for old in earlier:
            shutil.rmtree(old)
        write_folder(destination, groups)
        variables = write_tables(destination, groups)
    except PatchError as error:
        raise InputError(f"cannot export the run: {error}") from None
    except OSError as error:
        raise HyperloomError(f"cannot write to {destination}: {error.strerror}") from None
    if rows := [name for offer in choice.offers if offer.is_gemm_row for name in offer.names]:
        notes.append(f"It has a row for each of: {'; '.join(rows)}.")
    quoted = shlex.quote(str(destination))
    notes.append(f"Start the server with PYTHONPATH={quoted}, or run `pip install {quoted}`.")
    if variables:
        notes.append(
            f"Or, for the MoE tables alone and with no check of the engine, set {' '.join(variables)}."
        )
    files = (Path(path) for group in groups for path in group.texts if not is_row(path))
    return Shipment(files=tuple(files), notes=tuple(notes))


def _patch(offer: Offer, folder: RunFolder, source_roots: Sequence[Path]) -> Patch:
    try:
        root = tree_of(offer, folder, source_roots).root
    except PatchError:
        if Installation(folder.path).current():
            raise PatchError(f"it is applied; run `hyperloom revert {folder.id}` first") from None
        raise
    judged = {inside(root, name): known for kernel in offer.kernels for name, known in kernel.sources.items()}
    for path, known in judged.items():
        if digest(path) != known:
            raise PatchError(f"{path} has changed since the run; `hyperloom verify` can judge it anew")
    return Patch(offer.diff, root, tuple(judged))


def _earlier_export(destination: Path) -> list[Path]:
    """Its packages and tables, which the new one replaces."""
    if ":" in str(destination):
        raise PatchError(f"{destination} has a colon, so it cannot be on PYTHONPATH")
    try:
        entries = list(destination.iterdir())
    except FileNotFoundError:
        return []
    except OSError as error:
        raise PatchError(f"cannot use {destination}: {error.strerror}") from None
    packages = [entry for entry in entries if entry.name.startswith(PACKAGE)]
    if entries and not (packages and (destination / "hyperloom_wheel.py").exists()):
        raise PatchError(f"{destination} holds other files; name a new or empty folder, or an earlier export")
    return packages + [entry for entry in entries if entry.name == TABLES]
