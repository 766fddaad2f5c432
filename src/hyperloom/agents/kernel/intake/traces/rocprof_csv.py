"""rocprofv3's CSV files: the trace of kernels, with that of copies beside it, and the kernels' statistics."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hyperloom.agents.kernel.intake.files import blocks
from hyperloom.agents.kernel.intake.formats import csv_header
from hyperloom.agents.kernel.intake.reports.rows import Row, profile_of
from hyperloom.agents.kernel.intake.traces.rocprof import kernel_name
from hyperloom.agents.kernel.intake.traces.timeline import NO_CORRELATION, Lane, Timeline
from hyperloom.errors import InputError
from hyperloom.records.triage import Profile
from hyperloom.text import AS_WINDOWS, counted, shorten

_SPAN = ("starttimestamp", "endtimestamp")
_WHOLE_NUMBER = re.compile(r"\s*\d{1,20}\s*")


def read_rocprof_csv(path: Path) -> Timeline:
    timeline = Timeline(vendor="amd")
    for (name, agent, queue), (start, end) in _rows(
        path, ("kernelname", "agentid", "queueid"), _SPAN, timeline.warnings
    ):
        timeline.kernels.add(
            kernel_name(name), Lane(agent, queue), start / 1000, (end - start) / 1000, NO_CORRELATION
        )
    copies = path.with_name(path.name.replace("kernel_trace", "memory_copy_trace"))
    if copies != path and copies.is_file():
        try:
            spans = _rows(copies, (), _SPAN, timeline.warnings)
            timeline.copy_time_us = sum(max(0, end - start) for _, (start, end) in spans) / 1000
        except InputError as error:
            timeline.warnings.append(f"Copies are left out of the GPU time: {error}.")
    return timeline


def read_rocprof_statistics(path: Path) -> Profile:
    warnings: list[str] = []
    listed = list(_rows(path, ("name",), ("calls", "totaldurationns"), warnings))
    total_ns = sum(time_ns for _, (_, time_ns) in listed)
    rows = [
        Row(None, (kernel_name(name),), time_ns / 1000, calls, time_ns / total_ns if total_ns else None)
        for (name,), (calls, time_ns) in listed
    ]
    return profile_of(rows, warnings, "").model_copy(update={"vendor": "amd"})


def _rows(
    path: Path, texts: Sequence[str], numbers: Sequence[str], warnings: list[str]
) -> Iterator[tuple[list[str], list[int]]]:
    """The cells of the named columns. A column of text may be missing."""
    lines = _lines(path)
    delimiter, header = csv_header(next((line for line in lines if line.strip()), ""))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    read, dropped, first_fault = 0, 0, ""
    try:
        for cells in reader:
            if not any(cells):
                continue
            row = dict(zip(header, cells, strict=False))
            wrong = next((name for name in numbers if not _WHOLE_NUMBER.fullmatch(row.get(name, ""))), None)
            if wrong is None and len(cells) >= len(header):
                read += 1
                yield [row.get(name, "").strip() for name in texts], [int(row[name]) for name in numbers]
            elif csv_header(delimiter.join(cells))[1] != header:  # Files that were joined repeat it.
                dropped += 1
                first_fault = first_fault or f"line {reader.line_num + 1} {_fault(row.get(wrong or ''))}"
    except csv.Error as error:
        raise InputError(f"{path}: line {reader.line_num + 1} is not CSV: {error}") from None
    if dropped and dropped >= read:
        raise InputError(f"{path}: {first_fault}")
    if dropped:
        warnings.append(f"Skipped {counted(dropped, 'damaged row')} of {path.name}: {first_fault}.")


def _fault(cell: str | None) -> str:
    if not cell:
        return "is cut short"
    cause = (
        "; a spreadsheet has rounded it, so give the file as it was written" if "e+" in cell.lower() else ""
    )
    return f"has {shorten(cell)!r} for a whole number{cause}"


def _lines(path: Path) -> Iterator[str]:
    rest = ""
    for text in codecs.iterdecode(blocks(path), "utf-8", AS_WINDOWS):
        *lines, rest = re.split(r"\r\n?|\n", rest + text)
        yield from lines
        if len(rest) > csv.field_size_limit():
            raise InputError(f"{path}: too large: a line may have {csv.field_size_limit():,} characters")
    yield rest
