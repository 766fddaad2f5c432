"""Text that fits the terminal."""

import shutil
import textwrap

from hyperloom.text import printable

LOG_WIDTH = 220
"""Where there is no terminal, lines stay whole for `grep`."""
NARROWEST = 60


def terminal_width() -> int:
    return max(NARROWEST, shutil.get_terminal_size((LOG_WIDTH, 0)).columns)


def has_terminal() -> bool:
    return shutil.get_terminal_size((0, 0)).columns > 0


def wrapped(text: str, start: str = "") -> list[str]:
    """Further lines begin below the end of `start`. Paths and names stay whole."""
    return textwrap.wrap(
        printable(text),
        terminal_width(),
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    )
