"""`hyperloom apply`, `revert` and `export`. Only the first two write to the user's sources."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hyperloom.cli.options import Json, RunsDir, SourceRoots, open_run
from hyperloom.text import printable

if TYPE_CHECKING:
    from hyperloom.patches.apply import Shipment

RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id or path.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Check everything, and write nothing.")]
Unmeasured = Annotated[bool, typer.Option("--unmeasured", help="Also take patches that were never timed.")]
Only = Annotated[
    list[str] | None, typer.Option("--only", metavar="KERNEL", help="Take this kernel's patch. Repeatable.")
]


def apply(
    run: RunArgument,
    unmeasured: Unmeasured = False,
    only: Only = None,
    dry_run: DryRun = False,
    source_roots: SourceRoots = None,
    runs_dir: RunsDir = None,
    as_json: Json = False,
) -> None:
    """Apply a run's kept patches to the sources: all of them, or none."""
    from hyperloom.patches.apply import apply_run

    shipment = apply_run(open_run(run, runs_dir), source_roots or (), dry_run, unmeasured, only or ())
    _print(shipment, "Would patch" if dry_run else "Patched", as_json)


def export(
    run: RunArgument,
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="A new or empty folder, or an earlier export.")
    ],
    unmeasured: Unmeasured = False,
    only: Only = None,
    source_roots: SourceRoots = None,
    runs_dir: RunsDir = None,
    as_json: Json = False,
) -> None:
    """Write a run's kept patches as one folder, for PYTHONPATH or pip. The sources stay untouched."""
    from hyperloom.patches.export import export_run

    shipment = export_run(open_run(run, runs_dir), folder, source_roots or (), unmeasured, only or ())
    _print(shipment, "Exported", as_json)


def revert(
    run: RunArgument, dry_run: DryRun = False, runs_dir: RunsDir = None, as_json: Json = False
) -> None:
    """Restore the files that applying a run changed."""
    from hyperloom.patches.apply import revert_run

    _print(
        revert_run(open_run(run, runs_dir), dry_run),
        "Would restore" if dry_run else "Restored",
        as_json,
    )


def _print(shipment: "Shipment", verb: str, as_json: bool) -> None:
    lines = [*(f"{verb} {file}" for file in shipment.files), *shipment.notes]
    print(shipment.as_json() if as_json else "\n".join(map(printable, lines)))
