"""Several runs: a list of them, and two side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from hyperloom.errors import InputError
from hyperloom.records.base import Record
from hyperloom.records.judging import Interval
from hyperloom.records.run import Dispatched, Run, Skipped
from hyperloom.report.summary import decision_text, headline, speedup_text
from hyperloom.report.terminal import print_table
from hyperloom.store.run_folder import RunFolder
from hyperloom.text import printable, shorten


class Listed(Record):
    id: str
    path: Path
    workload: str | None = None
    patches: int = 0
    gain: Interval | None = None
    problem: str | None = None
    """Why it cannot be opened."""


class Listing(Record):
    schema_version: Literal[1] = 1
    runs: tuple[Listed, ...]


class Standing(Record):
    share: float | None
    decision: str | None
    interval: Interval | None


class Compared(Record):
    name: str
    first: Standing | None
    second: Standing | None
    """None where that run has no such kernel."""


class Comparison(Record):
    schema_version: Literal[1] = 1
    first: str
    second: str
    warnings: tuple[str, ...]
    kernels: tuple[Compared, ...]
    """Those that either run dispatched."""


def listing(folders: Sequence[RunFolder]) -> Listing:
    def listed(folder: RunFolder) -> Listed:
        try:
            run = folder.load()
        except InputError as error:
            return Listed(id=folder.id, path=folder.path, problem=str(error))
        return Listed(
            id=folder.id,
            path=folder.path,
            workload=run.conditions.workload if run.conditions else None,
            patches=sum(each.patch is not None for each in run.dispatched),
            gain=run.validation.gain if run.validation else None,
        )

    return Listing(runs=tuple(map(listed, folders)))


def print_listing(found: Listing) -> None:
    rows = [
        (
            each.id,
            each.problem or shorten(each.workload or "-"),
            "-" if each.problem else str(each.patches),
            speedup_text(each.gain),
        )
        for each in found.runs
    ]
    print_table(("Run", "Workload", "Patches", "Whole workload"), rows)


def compare(first: Run, second: Run) -> Comparison:
    def standing(run: Run, name: str) -> Standing | None:
        kernel: Dispatched | Skipped | None = next((each for each in run.kernels if each.name == name), None)
        if isinstance(kernel, Dispatched):
            return Standing(share=kernel.share, decision=decision_text(kernel), interval=kernel.interval)
        return Standing(share=kernel.share, decision=None, interval=None) if kernel else None

    facts = [
        {"workload": each.workload, "GPU": each.target.name, "torch": each.torch, "Triton": each.triton}
        for each in (first.conditions, second.conditions)
        if each
    ]
    warnings = [
        f"The {name} differs: {value}, and {facts[-1][name]}."
        for name, value in (facts[0].items() if facts else ())
        if value != facts[-1][name]
    ]
    names = dict.fromkeys(each.name for each in (*first.dispatched, *second.dispatched))
    kernels = [
        Compared(name=name, first=standing(first, name), second=standing(second, name)) for name in names
    ]
    return Comparison(first=first.id, second=second.id, warnings=warnings, kernels=kernels)


def print_comparison(first: Run, second: Run) -> None:
    def cell(standing: Standing | None) -> str:
        if standing is None or standing.decision is None:
            return "not dispatched" if standing else "not seen"
        return (
            f"{standing.decision}, {speedup_text(standing.interval)}"
            if standing.interval
            else standing.decision
        )

    found = compare(first, second)
    print_table(
        ("Kernel", first.id, second.id),
        [(shorten(each.name), cell(each.first), cell(each.second)) for each in found.kernels],
    )
    lines = [f"{run.id}: {' '.join(headline(run)[:2])}" for run in (first, second)]
    print("", *map(printable, [*lines, *(f"warning: {each}" for each in found.warnings)]), sep="\n")
