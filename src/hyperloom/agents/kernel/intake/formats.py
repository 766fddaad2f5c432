"""Tells a file's format from its content."""

import re
from pathlib import Path
from typing import Literal

import msgspec

from hyperloom.agents.kernel.intake.files import blocks, is_database
from hyperloom.agents.kernel.intake.json_stream import JsonStream
from hyperloom.errors import InputError

Format = Literal[
    "markdown",
    "report_json",
    "rocprof_statistics",
    "torch_trace",
    "rocprof_trace",
    "rocprof_csv",
    "rocprof_database",
    "other_csv",
    "other_json",
]
REPORTS: tuple[Format, ...] = ("markdown", "report_json", "rocprof_statistics")
TRACES: tuple[Format, ...] = ("torch_trace", "rocprof_trace", "rocprof_csv", "rocprof_database")
MOST_LINES_TO_HEADER = 12
"""A spreadsheet may have a title above it."""
ROCPROF_ROOT = "rocprofiler-sdk-tool"
_FORMAT_OF_ARRAY: dict[str, Format] = {
    "": "torch_trace",
    "traceEvents": "torch_trace",
    "kernel_symbols": "rocprof_trace",
    "kernel_dispatch": "rocprof_trace",
    "compute_optimizations": "report_json",
}


def detect_format(path: Path) -> Format:
    if is_database(path):
        return "rocprof_database"
    head = next((text for block in blocks(path) if (text := block.lstrip())), b"")
    if not head:
        raise InputError(f"{path}: the file is empty")
    # Markdown can open with a bracket too, but not with one of these after it.
    if not (head.startswith(b"{") or (head.startswith(b"[") and head[1:].lstrip()[:1] in b'[]{"')):
        lines = head[:8192].decode(errors="replace").splitlines()[:MOST_LINES_TO_HEADER]
        return next(filter(None, map(csv_format, lines)), "markdown")
    decoders = dict.fromkeys(_FORMAT_OF_ARRAY, msgspec.json.Decoder(list[msgspec.Raw]))
    for key, _ in JsonStream(path, decoders, enter=ROCPROF_ROOT):
        return _FORMAT_OF_ARRAY[key]
    return "other_json"


def csv_header(line: str) -> tuple[str, list[str]]:
    """The delimiter, which a spreadsheet may have changed, and the columns' names in bare lower case."""
    delimiter = max(",;\t", key=line.count)
    return delimiter, [re.sub(r"[\W_]", "", title.lower()) for title in line.split(delimiter)]


def csv_format(line: str) -> Format | None:
    """Of the file that has this line as its header."""
    columns = set(csv_header(line)[1])
    if {"name", "calls", "totaldurationns"} <= columns:
        return "rocprof_statistics"
    if {"starttimestamp", "endtimestamp"} <= columns:
        # A file of counters repeats each dispatch for every counter.
        return "rocprof_csv" if "kernelname" in columns and "countername" not in columns else "other_csv"
    return None
