"""Text from users' files: read as it was saved, and made fit to show."""

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path

AS_WINDOWS = "hyperloom-cp1252"
"""For `errors=`: bytes that are not UTF-8 mean what they mean to a Windows editor."""


def _as_windows(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(AS_WINDOWS, _as_windows)


def as_utf8(pieces: Iterator[bytes], errors: str) -> Iterator[bytes]:
    """From any Unicode encoding. Plain UTF-8 passes unchecked, since a trace may hold gigabytes of it."""
    first = next(pieces, b"")
    encoding, pieces = json.detect_encoding(first), itertools.chain([first], pieces)
    if encoding == "utf-8":
        return pieces
    return (text.encode() for text in codecs.iterdecode(pieces, encoding, errors))


def read_whole(path: Path, limit: int) -> bytes:
    """Raises ValueError, with the cause, for a file that cannot be had whole."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if len(data) > limit:
        raise ValueError(f"it is larger than {limit >> 20} MiB")
    return data


def read_saved(path: Path, limit: int) -> str:
    """Raises as `read_whole` does, and for a file that is no text."""
    data = read_whole(path, limit)
    try:
        return b"".join(as_utf8(iter([data]), "strict")).decode()
    except UnicodeDecodeError:
        raise ValueError("it is neither UTF-8 nor UTF-16 text") from None


def printable(text: str) -> str:
    """One line that cannot drive a terminal: control characters are spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shorten(text: str, width: int = 60) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def counted(number: int, noun: str) -> str:
    plural = "es" if noun.endswith("ch") else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"


def fence_for(text: str) -> str:
    """A Markdown code fence that nothing in the text can close."""
    return "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
