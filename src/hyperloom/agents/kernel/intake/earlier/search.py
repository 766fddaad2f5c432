"""Finds the runs and loose reports under the paths that the user gives."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pydantic import JsonValue

from hyperloom.agents.kernel.intake.documents import read_document
from hyperloom.agents.kernel.intake.earlier.amd import read_amd_run
from hyperloom.agents.kernel.intake.earlier.own import read_own_run
from hyperloom.agents.kernel.intake.files import os_errors_as_input_errors
from hyperloom.agents.kernel.intake.formats import detect_format
from hyperloom.agents.kernel.intake.inputs import read_report
from hyperloom.agents.kernel.intake.reports.analysis_md import NotAReport
from hyperloom.errors import InputError
from hyperloom.records.base import Record
from hyperloom.records.replay import EarlierRun

_RUN_FILES = ("run.json", "kernel_candidates.json")


class _Keys(Record):
    kernels: JsonValue = None


@os_errors_as_input_errors()
def find_runs(paths: Sequence[Path], warnings: list[str]) -> list[EarlierRun]:
    """A damaged file that was found in a folder is a warning. One that was named is an error."""
    runs: dict[Path, EarlierRun] = {}
    for path in paths:
        found = list(_read_folder(path, warnings)) if path.is_dir() else [_read(path)]
        if not found:
            cause = f" ({warnings[-1]})" if warnings else ""
            raise InputError(f"{path}: no run.json, kernel_candidates.json or report to replay here{cause}")
        runs.update((run.path.resolve(), run) for run in found)
    return list(runs.values())


def _read_folder(folder: Path, warnings: list[str]) -> Iterator[EarlierRun]:
    for file in _files(folder, warnings):
        try:
            yield _read(file)
        except NotAReport:
            continue  # Other Markdown, such as a README.
        except InputError as error:
            warnings.append(f"Skipped {error}.")


def _files(top: Path, warnings: list[str]) -> Iterator[Path]:
    analyses: list[Path] = []
    for name, folders, files in os.walk(top, onerror=lambda error: warnings.append(f"Skipped: {error}.")):
        folder = Path(name)
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        if run := next((each for each in _RUN_FILES if each in files), None):
            yield folder / run
            analyses.append(folder)
            if run == "run.json":
                folders.clear()
        elif folder.parent not in analyses:  # Or its report has been counted, through its candidates.
            # A session's prompts quote the report's tables.
            in_session = "kernel-agent" in folder.parts
            reports = [f for f in sorted(files) if f.endswith(".md") and ("analysis" in f or not in_session)]
            if "analysis.json" in files and "analysis.md" not in files:
                reports.append("analysis.json")
            yield from (folder / report for report in reports)


def _read(path: Path) -> EarlierRun:
    if detect_format(path) != "other_json":
        return EarlierRun(path=path, origin="report", profile=read_report(path), verdicts=None)
    return read_amd_run(path) if read_document(path, _Keys).kernels is None else read_own_run(path)
