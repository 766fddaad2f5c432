"""A run's closing table."""

import shlex
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hyperloom.records.run import Dispatched, Run
from hyperloom.report.summary import COLUMNS, headline, row
from hyperloom.text import counted, printable, shorten

MOST_OTHERS = 8
LOG_WIDTH = 220


def print_run(run: Run, folder: Path) -> None:
    console = Console(highlight=False)
    if not console.is_terminal:
        console.width = LOG_WIDTH

    def say(line: str = "") -> None:
        console.print(Text(printable(line)), soft_wrap=True)

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in COLUMNS:
        table.add_column(column, overflow="fold")
    hidden = [kernel for kernel in run.kernels if not kernel.source][MOST_OTHERS:]
    for kernel in run.kernels:
        if not any(kernel is each for each in hidden):
            name, *cells = row(kernel)
            is_kept = isinstance(kernel, Dispatched) and kernel.decision == "keep"
            table.add_row(
                *(Text(printable(cell)) for cell in (shorten(name, 44), *cells)), style="green" * is_kept
            )
    console.print(table)
    if hidden:
        say(f"... and {counted(len(hidden), 'colder kernel')} with no source to patch, listed in the report.")
    say()
    for kernel in run.dispatched:
        say(f"{kernel.name}: {kernel.detail}")
    for warning in run.warnings:
        say(f"warning: {warning}")
    say()
    for line in headline(run):
        say(line)
    if any(kernel.patch for kernel in run.dispatched):
        say(f"To patch the sources: hyperloom apply {shlex.quote(str(folder))}")
    if run.handoff:
        handoff = folder / run.handoff
        result = shlex.quote(str(handoff.with_name("result.json")))
        say(f"In a checkout of GEAK v4: python interface/run_e2e.py {shlex.quote(str(handoff))} {result}")
        say(f"To judge its patch: hyperloom verify {result} -- COMMAND")
    say(f"Report: {folder / 'report.md'}")
