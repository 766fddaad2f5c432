"""Tells a file's format from its content."""

from pathlib import Path
from typing import Literal

import msgspec

from hyperloom.agents.kernel.intake.files import blocks
from hyperloom.agents.kernel.intake.json_stream import JsonStream
from hyperloom.errors import InputError

Format = Literal["markdown", "report_json", "torch_trace", "rocprof_trace", "other_json"]
ROCPROF_ROOT = "rocprofiler-sdk-tool"
_FORMAT_OF_ARRAY: dict[str, Format] = {
    "": "torch_trace",
    "traceEvents": "torch_trace",
    "kernel_symbols": "rocprof_trace",
    "kernel_dispatch": "rocprof_trace",
    "compute_optimizations": "report_json",
}


def detect_format(path: Path) -> Format:
    head = next((text for block in blocks(path) if (text := block.lstrip())), b"")
    if not head:
        raise InputError(f"{path}: the file is empty")
    # Markdown can open with a bracket too, but not with one of these after it.
    if not (head.startswith(b"{") or (head.startswith(b"[") and head[1:].lstrip()[:1] in b'[]{"')):
        return "markdown"
    decoders = dict.fromkeys(_FORMAT_OF_ARRAY, msgspec.json.Decoder(list[msgspec.Raw]))
    for key, _ in JsonStream(path, decoders, enter=ROCPROF_ROOT):
        return _FORMAT_OF_ARRAY[key]
    return "other_json"
