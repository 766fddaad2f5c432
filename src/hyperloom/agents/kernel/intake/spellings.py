"""Frames and dtypes, which reports and traces spell alike."""

import re

from hyperloom.records.triage import Frame

_FRAME = re.compile(
    r"(?P<path>[^<>|*`'\"]*[^<>|*`'\"/\s]\.(?:pyx?|cuh?|hip|cc|cpp|cxx|hh?|hpp|inl|s|asm|jinja))"
    r"(?:(?: ?\(|#L|:)(?P<line>\d{1,9})\)?)?(?: ?: ?(?P<function>[\w.<>]+))?",
    re.IGNORECASE,
)
_MAX_FRAME_LENGTH = 4096
_DTYPES = {
    "float": "fp32",
    "float32": "fp32",
    "double": "fp64",
    "float64": "fp64",
    "half": "fp16",
    "float16": "fp16",
    "bfloat16": "bf16",
    "int": "int32",
    "i32": "int32",
    "long": "int64",
    "long int": "int64",
    "i64": "int64",
    "short int": "int16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "unsigned int": "uint32",
    "long unsigned int": "uint64",
}


def parse_frame(text: str) -> Frame | None:
    """None unless the text is shaped like a source file's path, so no placeholder needs listing."""
    match = _FRAME.fullmatch(text.strip().replace("\\", "/")) if len(text) < _MAX_FRAME_LENGTH else None
    if not match or (" " in match["path"] and "/" not in match["path"]):
        return None
    line = int(match["line"]) if match["line"] else None
    return Frame(path=match["path"], line=line, function=match["function"])


def dtype_name(text: str) -> str | None:
    name = " ".join(text.lower().split()).removeprefix("c10::").removeprefix("torch.")
    return _DTYPES.get(name, name) or None
