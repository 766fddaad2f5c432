"""Text from users' files, made fit to show."""

import re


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
