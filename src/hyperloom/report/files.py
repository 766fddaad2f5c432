"""A run's reports, written beside its record."""

from hyperloom.errors import HyperloomError
from hyperloom.records.run import Run
from hyperloom.report.html import run_page
from hyperloom.report.markdown import render_run
from hyperloom.store.run_folder import RunFolder


def write_reports(run: Run, folder: RunFolder) -> None:
    try:
        folder.write("report.md", render_run(run, folder))
        folder.write("report.html", run_page(run, folder))
    except OSError as error:
        raise HyperloomError(
            f"cannot write the reports: {error.strerror}; `hyperloom report {folder.path}` tries again"
        ) from None
