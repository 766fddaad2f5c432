"""Patches that `verify` brings to a run, in place of the backends' own."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

from hyperloom.agents.kernel.backends.programs.handoff import returned_patch
from hyperloom.agents.kernel.selection import ForOneLine, Selection, are_twins
from hyperloom.errors import InputError
from hyperloom.patches.diff import PatchError, apply_diff, is_only_tables, make_diff, patch_root, read_text
from hyperloom.patches.foreign import LARGEST_PATCH, place, read_patch
from hyperloom.patches.gemm_tables import read_table
from hyperloom.records.base import Record
from hyperloom.records.domain import Guard
from hyperloom.records.judging import Variant
from hyperloom.records.run import Dispatched
from hyperloom.records.triage import Frame, HotKernel, Kernel
from hyperloom.runtime.native.includes import is_cpp
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.capture import Capture

MOST_KERNELS = 32
UNREAD = "it does not read the table"
FINALIST = "attempts/finalist.json"


class Given(Record):
    name: str
    diff: str
    function: str | None = None
    """The kernel that it was made for, where that is known."""
    line: Frame | None = None
    """The one launch line that it was made for, where the kernel has several."""
    guard: Guard | None = None
    base: str = ""
    is_mechanical: bool = False
    """These are its variant's, if a run made it."""
    chain: HotKernel | None = None
    """What it fuses."""
    table: str | None = None
    """The text of a config table that came without a diff. It goes where the workload looks for its name."""
    gemm_key: str | None = None
    """Set if it is one GEMM's row."""

    @property
    def is_only_tables(self) -> bool:
        with contextlib.suppress(PatchError):
            return self.table is not None or is_only_tables(self.diff)
        return False


def given_rows(path: Path) -> tuple[Given, ...]:
    """Of TunableOp's table."""
    try:
        table = read_table(path)
    except PatchError as error:
        raise InputError(f"cannot read the table {path}: {error}") from None
    return tuple(Given(name=path.name, diff=table.diff_of_row(key), gemm_key=key) for key in table.rows)


def given_file(path: Path, function: str | None = None) -> Given:
    if path.suffix.lower() == ".json":
        if table := _table_in(path):
            return Given(name=path.name, diff="", table=table)
        path = returned_patch(path)
    try:
        return Given(name=path.name, diff=read_patch(path), function=function)
    except PatchError as error:
        raise InputError(f"cannot read the patch {path}: {error}") from None


def _table_in(path: Path) -> str | None:
    """Its text, if it has configs by token count."""
    with contextlib.suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        text = file.read(LARGEST_PATCH).decode()
        table = json.loads(text)
        if isinstance(table, dict) and any(key.isdecimal() and type(table[key]) is dict for key in table):
            return text
    return None


def given_by_run(folder: RunFolder) -> tuple[Given, ...]:
    kernels = [kernel for kernel in folder.load().dispatched if kernel.patch and kernel.takes_a_patch]
    if not kernels:
        raise InputError(f"the run {folder.id} has no patch to verify")
    return tuple(_given_by(kernel, folder) for kernel in kernels)


def _given_by(kernel: Dispatched, folder: RunFolder) -> Given:
    """What the run knows of its patch holds only while nobody has edited the file."""
    assert kernel.patch
    if not kernel.source:
        return given_file(folder.file(kernel.patch)).model_copy(update={"gemm_key": kernel.gemm_key})
    given, home = given_file(folder.file(kernel.patch), kernel.source.function), Path(kernel.patch).parent
    given = given.model_copy(update={"line": kernel.launch_line})
    if (folder.path / home / FINALIST).exists():
        made = folder.record(f"{home}/{FINALIST}", Variant)
        known = {"guard": made.guard, "base": made.base, "is_mechanical": made.is_mechanical}
    else:
        known = {"is_mechanical": kernel.backend == "tune"}
    chain = (
        HotKernel(name=kernel.name, calls=0, time_us=0, fusable=kernel.fusable) if kernel.fusable else None
    )
    is_as_judged = folder.read(kernel.patch) == folder.read(f"{home}/attempts/finalist.patch")
    return given.model_copy(update={**known, "chain": chain}) if is_as_judged else given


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
    """Gives each patch to the kernels that it may change."""
    known = {
        position: kernel
        for position, kernel in enumerate(kernels)
        if kernel.observed or kernel.build or kernel.fusable or (kernel.source and kernel.kind == "flydsl")
    }
    running = {path for kernel in known.values() for path in _files(kernel)}
    chosen: dict[int, str] = {}
    variants, distinct, warnings = dict[int, Variant](), dict[tuple[str, Path], Variant](), []
    twins, by_line = dict[int, int](), list[ForOneLine]()
    for patch in (each for each in given if not each.gemm_key):
        if patch.table is not None:
            return _all_observed(kernels)
        diff, root, touched = _placed(patch, roots, running)
        # A joint patch is stored once for each of its kernels, and must still have one decision.
        variant = distinct.setdefault(
            (diff, root),
            Variant(
                backend="given",
                summary=patch.name,
                diff=diff,
                root=root,
                guard=patch.guard,
                base=patch.base,
                is_mechanical=patch.is_mechanical,
            ),
        )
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
            lead = next((other for other, name in chosen.items() if name == function), None)
            if is_affected and lead is None and len(chosen) < MOST_KERNELS:
                chosen[position] = function
                variants |= {} if patch.line else {position: variant}
            elif is_affected and lead not in (None, position) and are_twins(kernel, kernels[lead or 0]):
                twins[position] = lead or 0
        if patch.function and patch.line:
            by_line.append(ForOneLine(function=patch.function, line=patch.line, variant=variant))
        if patch.function and patch.function not in chosen.values():
            warnings.append(f"The workload did not launch {patch.function}, so {patch.name} was not judged.")
    reason = (
        "the patch does not touch it"
        if len(chosen) < MOST_KERNELS
        else f"{MOST_KERNELS} hotter kernels were judged"
    )
    left_out = {position: reason for position in range(len(kernels)) if position not in chosen | twins}
    return Selection(
        chosen=chosen,
        left_out=left_out,
        variants=variants,
        by_line=tuple(by_line),
        twins=twins,
        warnings=tuple(warnings),
    )


def _all_observed(kernels: Sequence[Kernel]) -> Selection:
    """Only the recording shows which of them reads a table."""
    leads, twins = dict[str, int](), dict[int, int]()
    for position, kernel in enumerate(kernels):
        if kernel.observed and (kernel.observed.function in leads or len(leads) < MOST_KERNELS):
            lead = leads.setdefault(kernel.observed.function, position)
            twins |= {position: lead} if lead != position and are_twins(kernel, kernels[lead]) else {}
    chosen = {position: function for function, position in leads.items()}
    left_out = {position: UNREAD for position in range(len(kernels)) if position not in chosen | twins}
    return Selection(chosen=chosen, left_out=left_out, twins=twins)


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
        before = read_text(path) if path.exists() else None
        if diff := make_diff(root, path, before, table.table):
            variant = Variant(backend="given", summary=table.name, diff=diff, root=root)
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
