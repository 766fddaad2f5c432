"""Gives each patch that `verify` brings to the kernels that it may change."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from hyperloom.agents.kernel.selection import ForOneLine, Selection, are_twins
from hyperloom.errors import InputError
from hyperloom.orchestrator.supplied_patches import Given
from hyperloom.patches.diff import (
    PatchError,
    apply_diff,
    diff_of,
    patch_root,
)
from hyperloom.patches.foreign import place
from hyperloom.records.judging import Variant
from hyperloom.records.triage import HotKernel, Kernel
from hyperloom.runtime.native.includes import is_cpp
from hyperloom.workload.capture import Capture

MOST_KERNELS = 32
UNREAD = "it does not read the table"


class _Picks:
    """One kernel for each function, with its other specialisations beside it."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self._kernels, self.chosen, self._twins = kernels, dict[int, str](), dict[int, int]()

    def add(self, position: int, function: str) -> bool:
        """Whether it now stands for its function."""
        lead = next((other for other, name in self.chosen.items() if name == function), position)
        if lead not in self.chosen and len(self.chosen) < MOST_KERNELS:
            self.chosen[position] = function
            return True
        if lead != position and are_twins(self._kernels[position], self._kernels[lead]):
            self._twins[position] = lead
        return False

    def selection(self, reason: str, **fields: object) -> Selection:
        others = (each for each in range(len(self._kernels)) if each not in self.chosen | self._twins)
        return Selection(
            chosen=self.chosen, left_out=dict.fromkeys(others, reason), twins=self._twins, **fields
        )


def chains_of(given: Sequence[Given], roots: Sequence[Path]) -> list[HotKernel]:
    """Those that the patches fuse, in this machine's files."""
    found = []
    for patch in given:
        if patch.chain and (fusable := patch.chain.fusable):
            chain = fusable.chain
            path = next(each for each in _placed(patch, roots, {Path(chain.path)})[2] if each.exists())
            here = fusable.model_copy(update={"chain": dataclasses.replace(chain, path=str(path))})
            found.append(patch.chain.model_copy(update={"fusable": here}))
    return found


def _placed(patch: Given, roots: Sequence[Path], running: set[Path]) -> tuple[str, Path, set[Path]]:
    """Its diff, its root, and the files that it touches."""
    try:
        diff, root = place(patch.diff, [*roots, Path.cwd()], running)
        return diff, root, {file.path for file in apply_diff(diff, root)}
    except (PatchError, OSError) as error:
        raise InputError(f"cannot apply {patch.name}: {error}") from None


def assign(given: Sequence[Given], kernels: Sequence[Kernel], roots: Sequence[Path]) -> Selection:
    known = {
        position: kernel
        for position, kernel in enumerate(kernels)
        if kernel.observed or kernel.build or kernel.fusable or (kernel.source and kernel.kind == "flydsl")
    }
    running = {path for kernel in known.values() for path in _files(kernel)}
    variants, distinct, warnings = dict[int, Variant](), dict[tuple[str, Path], Variant](), []
    picks, by_line = _Picks(kernels), list[ForOneLine]()
    for patch in (each for each in given if not each.gemm_key):
        if patch.table is not None:
            return _all_observed(kernels)
        diff, root, touched = _placed(patch, roots, running)
        # A joint patch is stored once for each of its kernels, and must still have one decision.
        variant = distinct.setdefault((diff, root), patch.variant(diff, root))
        warnings += [
            f"{path} is not Python, C++ or JSON, so its change was not judged."
            for path in sorted(touched)
            if path.suffix not in (".py", ".json") and not is_cpp(path)
        ]
        # A file that neither defines nor launches a kernel may hold a helper or the configs of any of them.
        is_shared = any(
            path.suffix == ".json" or (path.suffix == ".py" and path.exists()) for path in touched - running
        )
        warnings += [
            f"{kernel.name} was not judged: {kernel.build_missing}."
            for kernel in kernels
            if kernel.build_missing and touched & _files(kernel)
        ]
        for position, kernel in known.items():
            function = source.function if (source := kernel.observed or kernel.source) else ""
            is_near = (
                _may_change_cpp(kernel, touched, running, root)
                if kernel.build
                else not kernel.fusable and (is_shared or touched & _files(kernel))
            )
            is_affected = function == patch.function if patch.function else is_near
            if is_affected and picks.add(position, function) and not patch.line:
                variants[position] = variant
        if patch.function and patch.line:
            by_line.append(ForOneLine(function=patch.function, line=patch.line, variant=variant))
        if patch.function and patch.function not in picks.chosen.values():
            warnings.append(f"The workload did not launch {patch.function}, so {patch.name} was not judged.")
    is_full = len(picks.chosen) == MOST_KERNELS
    reason = f"{MOST_KERNELS} hotter kernels were judged" if is_full else "the patch does not touch it"
    return picks.selection(reason, variants=variants, by_line=by_line, warnings=warnings)


def _all_observed(kernels: Sequence[Kernel]) -> Selection:
    """Only the recording shows which of them reads a table."""
    picks = _Picks(kernels)
    for position, kernel in enumerate(kernels):
        if kernel.observed:
            picks.add(position, kernel.observed.function)
    return picks.selection(UNREAD)


def to_readers(
    given: Sequence[Given], selection: Selection, captured: Capture, roots: Sequence[Path]
) -> Selection:
    """Gives a table that came without a diff to the kernels whose recorded calls look for its name."""
    table = next((each for each in given if each.table is not None), None)
    if not table or table.table is None:
        return selection
    sought = {
        position: [
            (case, Path(each.path))
            for case in recording.cases
            for each in case.lookups
            if each.widths is not None
        ]
        for position, function in selection.chosen.items()
        if (recording := captured.choosers.get(function) or captured.recordings.get(function))
    }
    places = {
        position: (root, path)
        for position, own in sought.items()
        for case, path in reversed(own)
        if path.name == table.name and path.is_relative_to(root := patch_root(Path(case.callee.path), roots))
    }
    variants, warnings = {}, list(selection.warnings)
    if places:
        root, path = next(iter(places.values()))
        if diff := diff_of(root, {path: table.table}):
            variant = table.variant(diff, root)
            variants = {position: variant for position, own in places.items() if own[1] == path}
        else:
            warnings.append(f"{path} is this very table, so there is nothing to compare it with.")
    else:
        names = ", ".join(dict.fromkeys(path.name for own in sought.values() for _, path in own))
        warnings.append(f"No recorded call looks for {table.name}. They look for {names or 'no table'}.")
    dropped = [each for lead in selection.chosen.keys() - variants.keys() for each in selection.family(lead)]
    return Selection(
        chosen={position: selection.chosen[position] for position in variants},
        left_out=selection.left_out | dict.fromkeys(dropped, UNREAD),
        variants=variants,
        twins={twin: lead for twin, lead in selection.twins.items() if lead in variants},
        warnings=tuple(warnings),
    )


def _may_change_cpp(kernel: Kernel, touched: set[Path], running: set[Path], root: Path) -> bool:
    """Its own file, or one that defines no kernel of the workload: a launcher, or a header."""
    source = kernel.source.path if kernel.source else Path()
    return source in touched or (source.is_relative_to(root) and any(map(is_cpp, touched - running)))


def _files(kernel: Kernel) -> set[Path]:
    frames = [frame for frame in (kernel.launcher, *kernel.other_launchers) if frame]
    return {Path(frame.path) for frame in frames} | {
        each.path for each in (kernel.observed, kernel.source) if each
    }
