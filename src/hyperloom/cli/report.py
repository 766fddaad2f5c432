"""`hyperloom report`: the stored runs."""

from typing import Annotated

import typer

from hyperloom.cli.options import Json, RunsDir, open_run, runs_dir_from
from hyperloom.errors import InputError
from hyperloom.text import printable


def report(
    runs: Annotated[
        list[str] | None, typer.Argument(metavar="[RUN [RUN]]", help="None lists, one shows, two compares.")
    ] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Delete the named runs' captured tensors.")] = False,
    runs_dir: RunsDir = None,
    as_json: Json = False,
) -> None:
    """List the runs, show one, or compare two."""
    from hyperloom.report import runs as views
    from hyperloom.report.files import write_reports
    from hyperloom.report.terminal import print_run
    from hyperloom.store.run_folder import RunFolder

    folders = [open_run(name, runs_dir) for name in runs or ()]
    if prune:
        if not folders or as_json:
            raise InputError("--prune takes one or more runs, and no --json")
        for folder in folders:
            print(printable(f"Pruned {folder.id}: {folder.prune() / 1e6:,.1f} MB."))
    elif not folders:
        found = views.listing(RunFolder.all_under(home := runs_dir_from(runs_dir)))
        if as_json:
            print(found.as_json())
        elif found.runs:
            views.print_listing(found)
        else:
            print(printable(f"There is no run under {home}."))
    elif len(folders) == 1:
        [folder], run = folders, folders[0].load()
        if not (folder.path / "report.html").exists():
            write_reports(run, folder)
        print(folder.read("run.json"), end="") if as_json else print_run(run, folder.path)
    elif len(folders) == 2:
        pair = [each.load() for each in folders]
        print(views.compare(*pair).as_json()) if as_json else views.print_comparison(*pair)
    else:
        raise InputError("report shows one run or compares two")
