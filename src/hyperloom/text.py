"""Text from users' files: read as it was saved, and made fit to show."""

import codecs
import re
from pathlib import Path


def read_saved(path: Path, limit: int) -> str:
    """Raises ValueError, with the cause, for a file that cannot be had whole."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ValueError(error.strerror) from None
    if len(data) > limit:
        raise ValueError(f"it is larger than {limit >> 20} MiB")
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_wide else "utf-8-sig")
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
