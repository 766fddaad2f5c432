"""Errors that end a command with one line and no traceback."""


class HyperloomError(Exception):
    """The message names the cause and, where there is one, the next step."""

    exit_status = 1


class InputError(HyperloomError):
    """Bad input or set-up."""

    exit_status = 2
