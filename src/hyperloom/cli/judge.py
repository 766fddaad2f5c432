"""`hyperloom judge` and `hyperloom mcp`: the judge of a finished run, for anyone's edits."""

from pathlib import Path
from typing import Annotated

import typer

from hyperloom.cli import running
from hyperloom.cli.apply import RunArgument
from hyperloom.cli.options import Json, RunsDir
from hyperloom.errors import InputError
from hyperloom.text import printable


def judge(
    run: RunArgument,
    kernel: Annotated[str, typer.Argument(metavar="KERNEL", help="A name in the run's report.")],
    patch: Annotated[Path, typer.Argument(metavar="PATCH", help="A unified diff of the shipped sources.")],
    submit: Annotated[
        bool, typer.Option("--submit", help="Make it the run's patch, if it beats that.")
    ] = False,
    runs_dir: RunsDir = None,
    as_json: Json = False,
) -> None:
    """Judge an edit on a run's recorded calls, with no new start of the workload."""
    from hyperloom.commands.editing import opened
    from hyperloom.configuration import load_settings
    from hyperloom.patches.diff import PatchError
    from hyperloom.patches.foreign import saved_patch
    from hyperloom.report.files import write_reports
    from hyperloom.store.run_folder import RunFolder

    settings = load_settings(runs_dir=runs_dir)
    folder = RunFolder.open(run, settings.runs_dir)
    try:
        diff = saved_patch(patch)
    except (PatchError, OSError) as error:
        raise InputError(f"cannot read the patch {patch}: {error}") from None
    with running.showing_progress() as progress, opened(folder, settings, progress) as open_run:
        judged = open_run.judge(kernel, open_run.check(kernel, diff, patch.name), submit)
        if judged.patch:
            write_reports(open_run.run, folder)
    lines = [
        f"{judged.decision}{f', {judged.interval}' if judged.interval else ''}",
        judged.detail,
        *judged.remarks,
    ]
    if judged.patch:
        lines.append(f"It is now the run's patch: {judged.patch}")
    print(judged.as_json() if as_json else "\n".join(map(printable, lines)))
    running.require_sound(judged.decision)


def mcp(runs_dir: RunsDir = None) -> None:
    """Offer that judge to a coding agent, as MCP tools over standard input and output."""
    from importlib.util import find_spec

    from hyperloom.configuration import load_settings

    if not find_spec("mcp"):
        raise InputError("this needs the MCP SDK and Python 3.11: pip install 'hyperloom[mcp]'")
    from hyperloom.cli.mcp_tools import serve

    serve(load_settings(runs_dir=runs_dir))
