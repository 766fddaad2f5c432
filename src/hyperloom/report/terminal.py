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
from hyperloom.report.width import terminal_width
from hyperloom.text import counted, printable, shorten

MOST_OTHERS = 8
MOST_PLANNED = 5


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]], green: Collection[int] = ()) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in columns:
        table.add_column(Text(printable(column)), overflow="fold")
    for number, cells in enumerate(rows):
        table.add_row(*(Text(printable(cell)) for cell in cells), style="green" if number in green else "")
    Console(highlight=False, width=terminal_width()).print(table)


def print_run(run: Run, folder: Path) -> None:
    def say(line: str = "") -> None:
        print(printable(line))

    for line in (
        plan_lines(run, MOST_PLANNED, "the report") if any(each.time_us for each in run.opportunities) else ()
    ):
        print(line)
    hidden = {id(kernel) for kernel in [each for each in run.kernels if not each.source][MOST_OTHERS:]}
    shown = [kernel for kernel in run.kernels if id(kernel) not in hidden]
    kept = [at for at, each in enumerate(shown) if isinstance(each, Dispatched) and each.decision == "keep"]
    print_table(COLUMNS, [(shorten(name, 44), *cells) for name, *cells in map(row, shown)], kept)
    if hidden:
        say(f"... and {counted(len(hidden), 'colder kernel')} with no source to patch, listed in the report.")
    say()
    for kernel in run.dispatched:
        say(f"{shorten(kernel.name, 80)}: {kernel.detail}")
    for warning in run.warnings:
        say(f"warning: {warning}")
    say()
    for line in headline(run):
        say(line)
    decisions = {kernel.decision for kernel in run.dispatched if kernel.patch}
    if "keep" in decisions:
        say(f"To patch the sources: hyperloom apply {shlex.quote(str(folder))}")
    elif decisions:
        say(f"To patch the sources, untimed: hyperloom apply --unmeasured {shlex.quote(str(folder))}")
    if run.handoff:
        handoff = folder / run.handoff
        result = shlex.quote(str(handoff.with_name("result.json")))
        say(f"In a checkout of GEAK v4: python interface/run_e2e.py {shlex.quote(str(handoff))} {result}")
        say(f"To judge its patch: hyperloom verify {result} -- COMMAND")
    say(f"Report: {folder / 'report.html'}")
