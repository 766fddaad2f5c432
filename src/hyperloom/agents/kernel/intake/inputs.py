"""Hands each input to its reader."""

from pathlib import Path

from hyperloom.agents.kernel.intake.coverage import overlay_report
from hyperloom.agents.kernel.intake.files import os_errors_as_input_errors
from hyperloom.agents.kernel.intake.formats import REPORTS, TRACES, detect_format
from hyperloom.agents.kernel.intake.traces.ranks import read_trace_file, read_trace_folder
from hyperloom.agents.kernel.intake.traces.rocprof_csv import read_rocprof_statistics
from hyperloom.errors import InputError
from hyperloom.records.triage import Profile

REPORT_NAMES = ("analysis.md", "standalone_analysis.md", "comparative_analysis.md", "analysis.json")


@os_errors_as_input_errors()
def read_profile(path: Path, capture: Path | None = None) -> Profile:
    """A report, a trace or a folder of ranks, chosen by content."""
    if path.is_dir():
        report = next((path / name for name in REPORT_NAMES if (path / name).is_file()), None)
        if report and any(map(_is_trace, path.iterdir())):
            return read_inputs(report, path, capture)
    else:
        report = path if detect_format(path) in REPORTS else None
    if report is None:
        return _read_trace(path, capture)
    if capture:
        raise InputError(f"{report} is a report; --capture goes with a trace")
    return read_report(report)


@os_errors_as_input_errors()
def read_inputs(analysis: Path | None, trace: Path | None, capture: Path | None = None) -> Profile:
    """Given both, the trace supplies the kernels and the report adds its notes."""
    if analysis and trace:
        return overlay_report(read_report(analysis), _read_trace(trace, capture))
    if path := analysis or trace:
        return read_profile(path, capture)
    raise InputError("give a report or a trace")


def read_report(path: Path) -> Profile:
    # Imported here to keep the Markdown parser out of a trace's start-up time.
    from hyperloom.agents.kernel.intake.reports.analysis_json import read_analysis_json
    from hyperloom.agents.kernel.intake.reports.analysis_md import read_analysis_md

    match detect_format(path):
        case "markdown":
            return read_analysis_md(path)
        case "report_json":
            return read_analysis_json(path)
        case "rocprof_statistics":
            return read_rocprof_statistics(path)
    raise InputError(f"{path}: not a report (analysis.md or analysis.json)")


def _is_trace(path: Path) -> bool:
    try:
        return detect_format(path) in TRACES
    except InputError:
        return False


def _read_trace(path: Path, capture: Path | None) -> Profile:
    if capture and not capture.exists():
        raise InputError(f"{capture}: no such capture trace or folder")
    return read_trace_folder(path, capture) if path.is_dir() else read_trace_file(path, capture)
