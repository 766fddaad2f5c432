"""Errors that end a command with one line and no traceback."""

import errno
import os
from collections.abc import Sequence


class HyperloomError(Exception):
    """The message names the cause and, where there is one, the next step."""

    exit_status = 1

    def __init__(self, message: str, quoted: Sequence[str] = ()) -> None:
        """`quoted` is another program's output, shown below the message."""
        super().__init__(message)
        self.quoted = quoted


class InputError(HyperloomError):
    """Bad input or set-up."""

    exit_status = 2


class StoppedError(HyperloomError):
    """The run cannot go on for now, through no fault of a variant or a backend."""


def is_disk_full(error: object) -> bool:
    """By its words, since the error may be another process's."""
    return any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT))
