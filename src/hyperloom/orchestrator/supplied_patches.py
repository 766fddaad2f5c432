"""Patches that `verify` brings to a run, in place of the backends' own."""

import contextlib
import json
from pathlib import Path

from hyperloom.agents.kernel.backends.programs.handoff import returned_patch
from hyperloom.errors import InputError
from hyperloom.patches.diff import PatchError, is_only_tables
from hyperloom.patches.foreign import LARGEST_PATCH, read_patch
from hyperloom.patches.gemm_tables import read_table
from hyperloom.records.base import Record
from hyperloom.records.domain import Guard
from hyperloom.records.judging import Variant
from hyperloom.records.run import Dispatched
from hyperloom.records.triage import Frame, HotKernel
from hyperloom.store.run_folder import RunFolder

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

    def variant(self, diff: str, root: Path) -> Variant:
        """`diff` is its own, as placed under `root`."""
        return Variant(
            backend="given",
            summary=self.name,
            diff=diff,
            root=root,
            guard=self.guard,
            base=self.base,
            is_mechanical=self.is_mechanical or bool(self.gemm_key),
        )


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
