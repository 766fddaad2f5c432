"""Moments in an engine's life. One process notes them in the probe's folder, and all can read them."""

import contextlib
import functools
import os
import time
from pathlib import Path
from typing import Any, Literal

Mark = Literal["expected", "begun", "counted", "ended"]
"""A sweep is to come; start-up is over; launches need be counted no more; what follows is no traffic."""


def folder() -> Path | None:
    plan = os.environ.get("HYPERLOOM_PROBE")
    return Path(plan).parent if plan else None


def file_of(mark: Mark, probe: Path) -> Path:
    return probe / f"{mark}.mark"


def note(mark: Mark) -> None:
    if probe := folder():
        file_of(mark, probe).write_text(str(time.time_ns()))


def time_ns(mark: Mark) -> int | None:
    with contextlib.suppress(OSError, ValueError):
        if probe := folder():
            return int(file_of(mark, probe).read_text())
    return None


class Awaited:
    """Cheap enough to ask at each launch."""

    def __init__(self, mark: Mark) -> None:
        self._file = str(file_of(mark, probe)) if (probe := folder()) else None

    def has_just_come(self) -> bool:
        if self._file and os.access(self._file, os.F_OK):
            self._file = None
            return True
        return False


def after_vllms_start(module: Any) -> None:
    """It runs the model on dummy batches to size its cache, which a user's own script meets too."""
    start = module.LLM.__init__

    @functools.wraps(start)
    def start_and_note(*args: Any, **kwargs: Any) -> None:
        start(*args, **kwargs)
        if time_ns("begun") is None:
            note("begun")

    module.LLM.__init__ = start_and_note
