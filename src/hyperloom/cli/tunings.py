"""`hyperloom tunings`: the tuning database."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hyperloom.cli.options import Json, RunsDir, runs_dir_from
from hyperloom.errors import InputError
from hyperloom.text import counted, printable

tunings = typer.Typer(
    help="List, import and export remembered configs.", no_args_is_help=True, rich_markup_mode=None
)


@tunings.command("list")
def list_tunings(runs_dir: RunsDir = None, as_json: Json = False) -> None:
    """Show every tuning, oldest first."""
    from hyperloom.report.tunings import render_tunings, tunings_json
    from hyperloom.store.tuning_database import TuningDatabase

    database = TuningDatabase.under(runs_dir_from(runs_dir))
    found = database.everything()
    print(tunings_json(found) if as_json else render_tunings(found, database.path))


@tunings.command("import")
def import_tunings(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A rocMLIR tuning TSV.")],
    runs_dir: RunsDir = None,
) -> None:
    """Add the rows of a rocMLIR tuning file."""
    from hyperloom.agents.kernel.intake.files import os_errors_as_input_errors, read_text
    from hyperloom.store.rocmlir import SUFFIX, read_rows
    from hyperloom.store.tuning_database import TuningDatabase

    with os_errors_as_input_errors():
        if file.suffix == ".sqlite":
            raise InputError(
                f"{file}: import takes a rocMLIR TSV; to use a database, pass its folder as --runs-dir"
            )
        rows = read_rows(read_text(file), str(file))
    database = TuningDatabase.under(runs_dir_from(runs_dir))
    new = database.add(rows)
    inferred = sum(row.stated_split_k is None for row in rows)
    summary = (
        f"Imported {counted(len(rows), 'row')} into {database.path}: {new:,} new, "
        f"{len(rows) - new:,} in place of an earlier row; {SUFFIX} inferred for {inferred:,}."
    )
    print(printable(summary))


@tunings.command("export")
def export_tunings(
    format_name: Annotated[str, typer.Option("--format", metavar="NAME", help="Only rocmlir.")],
    runs_dir: RunsDir = None,
) -> None:
    """Write the rocMLIR rows to stdout."""
    from hyperloom.records.tuning import RocmlirRow
    from hyperloom.store.rocmlir import write_rows
    from hyperloom.store.tuning_database import TuningDatabase

    if format_name.lower() != "rocmlir":
        raise InputError(f"--format takes rocmlir, not {format_name!r}")
    database = TuningDatabase.under(runs_dir_from(runs_dir))
    found = database.everything()
    rows = [each for each in found if isinstance(each, RocmlirRow)]
    for line in write_rows(rows):
        print(line)
    if not rows:
        print(printable(f"warning: {database.path} has no rocMLIR rows"), file=sys.stderr)
    if others := len(found) - len(rows):
        print(f"Left out {counted(others, 'Triton tuning')}, which rocMLIR cannot use.", file=sys.stderr)
