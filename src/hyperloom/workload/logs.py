"""What to show of the output of a program that failed."""

import linecache
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom import runtime
from hyperloom.keys import hide_keys

LAST_LINES = 12
_READ_BYTES = 1 << 20
_HEAD = re.compile(
    r"Traceback \(most recent call last\):$|(?:Current thread \w+.*|Stack) \(most recent call first\):$"
)
_FRAME = re.compile(r'  File "(?P<path>.*)", line (?P<line>\d{1,9})')
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python3\.\d+/|^<frozen|/bin/[^/.]+$")
_OURS = str(Path(runtime.__file__).parent)
_NOISE = re.compile(
    r"External init callback"  # The profiler says this of being started on a thread of its own, and works.
    r"|^Extension modules: "
)


@dataclass
class _Part:
    lines: list[str]
    is_traceback: bool = False
    is_users: bool = False


def last_output(log: Path, keys: Sequence[str] = ()) -> list[str]:
    """The end of a log, and the traceback that counts, if a launcher or a shut-down has pushed that out."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _READ_BYTES))
        text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", file.read().decode(errors="replace"))
    parts = list(_shortened([line for line in text.splitlines() if line.strip() and not _NOISE.search(line)]))
    lines = [line for part in parts for line in part.lines]
    start = max(0, len(lines) - LAST_LINES)
    shown = lines[start:]
    tracebacks = [at for at, part in enumerate(parts) if part.is_traceback]
    for at in [at for at in tracebacks if parts[at].is_users][-1:] or tracebacks[:1]:
        if (first := sum(len(part.lines) for part in parts[:at])) < start:
            end = first + len(parts[at].lines) + 1  # With the exception.
            shown = lines[first:] if end >= start else [*lines[first:end], "...", *shown]
    return [line.expandtabs()[:300] for line in hide_keys("\n".join(shown), keys).splitlines()]


def _shortened(lines: Sequence[str]) -> Iterator[_Part]:
    """Each line, or for a traceback its innermost frame and the innermost of the user's own code."""
    at = 0
    while at < len(lines):
        line, at = lines[at], at + 1
        if not (head := _HEAD.search(line)):
            yield _Part([line])
            continue
        # torchrun and the engines put a rank before each line, or only before the first.
        frames: list[_Part] = []
        while at < len(lines):
            own = lines[at] if lines[at].startswith("  ") else lines[at][head.start() :]
            if found := _FRAME.match(own):
                is_users = not (_LIBRARY.search(found["path"]) or found["path"].startswith(_OURS))
                frames.append(_Part([own, *_source(found, "first" in head[0])], True, is_users))
            elif not own.startswith("  "):
                break
            elif frames and not re.fullmatch(r"[ ~^]*|  \[.*", own):
                frames[-1].lines.append(own)
            at += 1
        frames = frames[::-1] if "first" in head[0] else frames
        users = [frame for frame in frames if frame.is_users][-1:]
        theirs = [frame for frame in frames if _OURS not in frame.lines[0]] or frames
        kept = [*users, *(frame for frame in theirs[-1:] if frame not in users)]
        yield _Part([text for frame in kept for text in frame.lines[:2]], bool(frames), bool(users))


def _source(frame: re.Match[str], is_left_out: bool) -> list[str]:
    """The report of a fatal signal has only the line's number."""
    is_read = is_left_out and frame["path"].endswith(".py")
    text = linecache.getline(frame["path"], int(frame["line"])).strip() if is_read else ""
    return [f"    {text}"] if text else []
