"""Frames, which reports and traces spell alike."""

import re

from hyperloom.records.triage import Frame

_FRAME = re.compile(
    r"(?P<path>[^<>|*`'\"]*[^<>|*`'\"/\s]\.(?:pyx?|cuh?|hip|cc|cpp|cxx|hh?|hpp|inl|s|asm|jinja))"
    r"(?:(?: ?\(|#L|:)(?P<line>\d{1,9})\)?)?(?: ?: ?(?P<function>[\w.<>]+))?",
    re.IGNORECASE,
)
_MAX_FRAME_LENGTH = 4096


def parse_frame(text: str) -> Frame | None:
    """None unless the text is shaped like a source file's path, so no placeholder needs listing."""
    match = _FRAME.fullmatch(text.strip().replace("\\", "/")) if len(text) < _MAX_FRAME_LENGTH else None
    if not match or (" " in match["path"] and "/" not in match["path"]):
        return None
    line = int(match["line"]) if match["line"] else None
    return Frame(path=match["path"], line=line, function=match["function"])
