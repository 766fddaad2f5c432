"""A run's closing table."""

import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hyperloom.records.run import Dispatched, Run
from hyperloom.report.plan import plan_lines
from hyperloom.report.summary import COLUMNS, headline, row
from hyperloom.report.width import has_terminal, terminal_width, wrapped
from hyperloom.text import counted, printable, shorten

MOST_OTHERS = 8
MOST_PLANNED = 5
NARROWEST_PROSE = 32
GAP = 3


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]], green: Collection[int] = ()) -> None:
    """Only prose is wrapped, and only between words. Where that leaves too little room, rows become lists."""
    console = Console(highlight=False, width=terminal_width())
    filled = [at for at in range(len(columns)) if not rows or any(cells[at] != "-" for cells in rows)]
    texts = [[printable(cells[at]) for cells in (columns, *rows)] for at in filled]
    widths = _widths(texts, console.width)
    if not widths:
        for number, cells in enumerate(rows):
            console.print(Text(printable(cells[0]), "green" if number in green else "bold"), soft_wrap=True)
            for column, cell in zip(columns[1:], cells[1:], strict=True):
                for line in wrapped(f"{column}: {cell}", "    ") if cell != "-" else ():
                    print(line)
        return
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for (heading, *_), width in zip(texts, widths, strict=True):
        table.add_column(Text(heading), width=width, overflow="fold")
    for number, cells in enumerate(zip(*(column[1:] for column in texts), strict=True)):
        table.add_row(*map(Text, cells), style="green" if number in green else "")
    console.print(table)


def _widths(columns: Sequence[Sequence[str]], room: int) -> list[int] | None:
    """Each column starts with its heading."""
    whole = [max(map(len, column)) for column in columns]
    widths = [
        max(
            min(NARROWEST_PROSE, max(map(len, column[1:]), default=0)),
            *(len(word) for cell in column for word in cell.split(" ")),
        )
        for column in columns
    ]
    spare = room - sum(widths) - GAP * (len(columns) - 1)
    if spare < 0:
        return None
    for at in sorted(range(len(columns)), key=lambda at: widths[at] - whole[at]):
        grown = min(spare, whole[at] - widths[at])
        widths[at], spare = widths[at] + grown, spare - grown
    return widths


def print_run(run: Run, folder: Path) -> None:
    def say(line: str = "") -> None:
        print(printable(line))

    def explain(prose: str) -> None:
        print(*(wrapped(prose) if has_terminal() else [printable(prose)]), sep="\n")

    for line in (
        plan_lines(run, MOST_PLANNED, "the report") if any(each.time_us for each in run.opportunities) else ()
    ):
        print(line)
    others = [each for each in run.kernels if not each.takes_a_patch]
    hidden = set(map(id, others[MOST_OTHERS:]))
    shown = [kernel for kernel in run.kernels if id(kernel) not in hidden]
    kept = [at for at, each in enumerate(shown) if isinstance(each, Dispatched) and each.decision == "keep"]
    print_table(COLUMNS, [(shorten(name, 44), *cells) for name, *cells in map(row, shown)], kept)
    if hidden:
        explain(
            f"... and {counted(len(hidden), 'colder kernel')} with no source to patch, listed in the report."
        )
    say()
    for kernel in run.dispatched:
        explain(f"{shorten(kernel.name, 80)}: {kernel.detail}")
    for warning in run.warnings:
        explain(f"warning: {warning}")
    say()
    for line in headline(run):
        explain(line)
    if run.has_kept_row:
        say(f"To serve it all, with the GEMMs' rows: hyperloom export {shlex.quote(str(folder))} DIR")
    if run.has_kept_patch:
        say(f"To patch the sources: hyperloom apply {shlex.quote(str(folder))}")
    elif not run.has_kept_row and any(kernel.patch for kernel in run.dispatched):
        say(f"To patch the sources, untimed: hyperloom apply --unmeasured {shlex.quote(str(folder))}")
    if run.handoff:
        handoff = folder / run.handoff
        result = shlex.quote(str(handoff.with_name("result.json")))
        say(f"In a checkout of GEAK v4: python interface/run_e2e.py {shlex.quote(str(handoff))} {result}")
        say(f"To judge its patch: hyperloom verify {result} -- COMMAND")
    say(f"Report: {folder / 'report.html'}")
