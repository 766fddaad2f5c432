"""A run's progress on stderr: live in a terminal, and a line for each stage in a log."""

import sys
import threading
import time
from typing import Any

from rich import progress
from rich.console import Console

from hyperloom.text import printable

LOG_TICK_S = 30


class TerminalProgress:
    def __init__(self) -> None:
        columns = (
            progress.SpinnerColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False),
        )
        self._is_live = sys.stderr.isatty()
        self._display = progress.Progress(
            *columns,
            console=Console(stderr=True),
            transient=True,
            disable=not self._is_live,
            redirect_stdout=False,
        )
        self._tasks: dict[str, progress.TaskID] = {}
        self._logged: dict[str, float] = {}
        self._started = time.monotonic()
        self._lock = threading.Lock()

    def __enter__(self) -> "TerminalProgress":
        self._display.start()
        return self

    def __exit__(self, *error: Any) -> None:
        if self._is_live:
            self._display.stop()

    def stage(self, subject: str, text: str) -> None:
        line = printable(f"{subject}: {text}")
        with self._lock:
            if subject not in self._tasks:
                self._tasks[subject] = self._display.add_task(line, total=1)
            self._display.update(self._tasks[subject], description=line)
            self._logged[subject] = time.monotonic()
            if not self._is_live:
                print(f"[{time.monotonic() - self._started:4.0f} s] {line}", file=sys.stderr, flush=True)

    def tick(self, subject: str, text: str) -> None:
        if self._is_live or time.monotonic() - self._logged.get(subject, 0) > LOG_TICK_S:
            self.stage(subject, text)

    def done(self, subject: str, text: str) -> None:
        self.stage(subject, text)
        self._display.update(self._tasks[subject], completed=1)
