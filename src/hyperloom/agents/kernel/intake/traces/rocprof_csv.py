"""rocprofv3's CSV files: the trace of kernels, with that of copies beside it, and the kernels' statistics."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from hyperloom.agents.kernel.intake.files import blocks
from hyperloom.agents.kernel.intake.formats import csv_format, csv_header
from hyperloom.agents.kernel.intake.reports.rows import Row, profile_of
from hyperloom.agents.kernel.intake.traces.rocprof import kernel_name
from hyperloom.agents.kernel.intake.traces.timeline import NO_CORRELATION, Lane, Timeline
from hyperloom.errors import InputError
from hyperloom.records.triage import Profile
from hyperloom.text import AS_WINDOWS, counted, shorten

_SPAN = ("starttimestamp", "endtimestamp")
_WHOLE_NUMBER = re.compile(r"\s*\d{1,20}(\.00?)?\s*")  # With three zeros, the point may set off thousands.
_TOTAL = re.compile(r"(grand |sub)?total:?", re.IGNORECASE)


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
    """The cells of the named columns. The first of text is the kernel's name, and others may be missing."""
    lines = _lines(path)
    start, titles = next(((at, line) for at, line in enumerate(lines, 1) if csv_format(line)), (0, ""))
    if not titles:
        raise InputError(f"{path}: it has none of rocprofv3's headers")
    delimiter, header = csv_header(titles)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    read, dropped, first_fault = 0, 0, ""
    try:
        for cells in reader:
            row = dict(zip(header, cells, strict=False))
            words = [row.get(name, "").strip() for name in texts]
            if not any(cells) or any(_TOTAL.fullmatch(cell.strip()) for cell in [cells[0], *words[:1]]):
                continue
            wrong = next((name for name in numbers if not _WHOLE_NUMBER.fullmatch(row.get(name, ""))), None)
            is_whole = wrong is None and len(cells) >= len(header)
            if is_whole and all(words[:1]):
                read += 1
                yield words, [int(row[name].partition(".")[0]) for name in numbers]
            elif csv_header(delimiter.join(cells))[1] != header:  # Files that were joined repeat it.
                dropped += 1
                fault = "names no kernel" if is_whole else _fault(row.get(wrong or ""))
                first_fault = first_fault or f"line {start + reader.line_num} {fault}"
    except csv.Error as error:
        raise InputError(f"{path}: line {start + reader.line_num} is not CSV: {error}") from None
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
