"""`hyperloom profile`: where the time goes inside one kernel."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from hyperloom.cli import running
from hyperloom.cli.options import Json, SourceRoots
from hyperloom.errors import InputError
from hyperloom.text import printable


def profile(
    command: running.Command = None,
    model: running.Preset = None,
    kernel: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the hottest Triton kernel.")
    ] = None,
    regions: Annotated[
        list[str] | None,
        typer.Option("--region", metavar="NAME=FIRST-LAST", help="Lines of the kernel's file. Repeatable."),
    ] = None,
    ttgir: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Print this IR with Proton's records in it, and stop.")
    ] = None,
    target: running.TargetOption = None,
    python: running.Python = None,
    source_roots: SourceRoots = None,
    as_json: Json = False,
) -> None:
    """Show one kernel's roofline, compiler resources and cycles per region."""
    from hyperloom.agents.kernel.diagnosis import describe
    from hyperloom.agents.kernel.diagnosis.ranges import read_ranges
    from hyperloom.commands.profile import instrument_file, profile_kernel
    from hyperloom.configuration import load_settings
    from hyperloom.targets import target_named

    ranges = read_ranges(regions or ())
    if ttgir is not None:
        if (
            command
            or source_roots
            or as_json
            or any(each is not None for each in (model, kernel, target, python))
        ):
            raise InputError("--ttgir takes no workload, and no option but --region")
        instrumented = instrument_file(ttgir, ranges)
        for line in instrumented.text.rstrip("\n").split("\n"):
            print("\t".join(map(printable, line.split("\t"))))
        _warn(instrumented.notes)
        return
    settings = load_settings(
        target=None if target is None else target_named(target).name,
        python=python,
        source_roots=source_roots,
    )
    with running.showing_progress() as progress:
        found = profile_kernel(tuple(command or ()), model, kernel, ranges, settings, progress)
    if as_json:
        print(found.as_json())
    else:
        print("\n\n".join(map(describe, found.cases)))
        _warn(found.warnings)


def _warn(warnings: tuple[str, ...]) -> None:
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
