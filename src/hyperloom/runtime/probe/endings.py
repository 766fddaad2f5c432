"""Notes how each Python process of a workload ends, since its parent may not care.

All processes append lines of `<pid> <event> <detail>` to one file. One that began and never ended has died.
"""

import atexit
import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NoReturn

from hyperloom.runtime.probe.exits import FATAL_SIGNALS, group_members, is_running

FILE = "endings"
STOPPING_SIGNALS = (*FATAL_SIGNALS, signal.SIGINT, signal.SIGHUP)
Event = Literal["began", "ended", "failed", "released"]
"""A process is released when another tells it to stop, or its parent ends. How it ends then is no fault."""


def was_reached(folder: Path) -> bool:
    return (folder / FILE).exists()


def faults(folder: Path) -> list[str]:
    """What befell each process that ended badly. Those that still run have no fault."""
    found: dict[int, str] = {}
    released = set[int]()
    for pid, event, detail in _events(folder):
        if event == "began":
            released.discard(pid)
        elif event == "released":
            released.add(pid)
        elif event == "failed" and pid not in released:
            found.setdefault(pid, detail)
    # It may end between the two looks.
    gone = {pid for pid in _unended(folder) if not is_running(pid)} & _unended(folder).keys()
    return sorted((dict.fromkeys(gone, "died") | found).values())


def describe_status(status: int) -> str:
    """A negative status is a signal's number."""
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by {next((known.name for known in signal.Signals if known == -status), -status)}"


class Endings:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._begin()
        os.register_at_fork(after_in_child=self._begin)
        atexit.register(self._at_exit)
        self._follow_own_end()
        self._follow_others()

    def _begin(self) -> None:
        self._status = 0
        self._note(os.getpid(), "began", str(os.getppid()))

    def _at_exit(self) -> None:
        if error := getattr(sys, "last_value", None):
            self._note(os.getpid(), "failed", f"raised {type(error).__name__}")
        self._end(self._status)

    def _end(self, status: int) -> None:
        self._note_status(os.getpid(), status)
        self._release([pid for pid, parent in _unended(self._folder).items() if parent == os.getpid()])

    def _follow_own_end(self) -> None:
        leave, exit_, report = os._exit, sys.exit, threading.excepthook

        def note_and_leave(status: int) -> None:
            try:
                self._end(status)
            finally:
                leave(status)

        def note_and_exit(status: Any = None) -> NoReturn:
            if threading.current_thread() is threading.main_thread():
                self._status = status if isinstance(status, int) else int(status is not None)
            exit_(status)

        def note_and_report(raised: Any) -> None:
            if raised.exc_type is not SystemExit:
                self._note(os.getpid(), "failed", f"raised {raised.exc_type.__name__} in a thread")
            report(raised)

        def noting_end(execute: Callable[..., Any]) -> Callable[..., Any]:
            def note_and_execute(*args: Any, **kwargs: Any) -> None:
                self._note(os.getpid(), "ended")
                try:
                    execute(*args, **kwargs)
                finally:  # Reached only if there is no such program.
                    self._begin()

            return note_and_execute

        vars(os).update(_exit=note_and_leave, execv=noting_end(os.execv), execve=noting_end(os.execve))
        sys.exit, threading.excepthook = note_and_exit, note_and_report

    def _follow_others(self) -> None:
        kill, kill_group, wait = os.kill, os.killpg, os.waitpid

        def note_and_kill(pid: int, number: int) -> None:
            if number in STOPPING_SIGNALS and pid != os.getpid():
                self._release([pid] if pid > 0 else group_members(-pid, _unended(self._folder)))
            kill(pid, number)

        def note_and_kill_group(group: int, number: int) -> None:
            if number in STOPPING_SIGNALS:
                self._release(group_members(group, _unended(self._folder)))
            kill_group(group, number)

        def wait_and_note(pid: int, options: int) -> tuple[int, int]:
            # A process cannot see its own `raise SystemExit(1)`, nor the signal that kills it.
            child, status = wait(pid, options)
            has_ended = child and (os.WIFEXITED(status) or os.WIFSIGNALED(status))
            if has_ended and any(known == child for known, _, _ in _events(self._folder)):
                self._note_status(child, os.waitstatus_to_exitcode(status))
            return child, status

        vars(os).update(kill=note_and_kill, killpg=note_and_kill_group, waitpid=wait_and_note)

    def _release(self, pids: list[int]) -> None:
        for pid in filter(is_running, pids):
            self._note(pid, "released")

    def _note_status(self, pid: int, status: int) -> None:
        if status:
            self._note(pid, "failed", describe_status(status))
        self._note(pid, "ended")

    def _note(self, pid: int, event: Event, detail: str = "") -> None:
        # Hyperloom looks for a full disk itself.
        with contextlib.suppress(OSError), (self._folder / FILE).open("ab", buffering=0) as file:
            file.write(f"{pid} {event} {detail}\n".encode())


def _events(folder: Path) -> list[tuple[int, str, str]]:
    try:
        text = (folder / FILE).read_text(errors="replace")
    except OSError:
        return []
    rows = [line.split(" ", 2) for line in text.rpartition("\n")[0].split("\n")]
    return [(int(row[0]), row[1], row[2]) for row in rows if len(row) == 3 and row[0].isdigit()]


def _unended(folder: Path) -> dict[int, int]:
    """With each one's parent."""
    parents = {}
    for pid, event, detail in _events(folder):
        if event == "began" and detail.isdigit():
            parents[pid] = int(detail)
        elif event != "failed":
            parents.pop(pid, None)
    return parents
