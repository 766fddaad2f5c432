"""Gets a process's findings onto the disk however it ends: servers kill their workers.

A process that holds findings keeps `<pid>.live` in the probe's folder, and saves them when `<pid>.save`
appears there. If they cannot be written, the marker becomes `<pid>.<errno>.unwritten`, which takes no room.
"""

import atexit
import contextlib
import ctypes
import errno
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

SAVE_LIMIT_S = 300
FATAL_SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGQUIT)
_kill = os.kill


def unsaved(folder: Path) -> list[int]:
    return [int(marker.stem) for marker in folder.glob("*.live")]


def write_errors(folder: Path) -> list[str]:
    return [os.strerror(int(marker.name.split(".")[1])) for marker in folder.glob("*.unwritten")]


def ask_to_save(folder: Path, pids: Iterable[int]) -> None:
    waiting = [pid for pid in pids if (folder / f"{pid}.live").exists()]
    for pid in waiting:
        (folder / f"{pid}.save").touch()
    deadline = time.monotonic() + SAVE_LIMIT_S
    while time.monotonic() < deadline and any(is_running(pid) for pid in set(waiting) & set(unsaved(folder))):
        time.sleep(0.02)


def group_members(group: int, pids: Iterable[int]) -> list[int]:
    members = []
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(pid) == (group or os.getpgrp()):
                members.append(pid)
    return members


def is_running(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


class Saver:
    def __init__(self, folder: Path, save: Callable[[], None]) -> None:
        self.folder, self._save = folder, save
        self._reset()
        os.register_at_fork(after_in_child=self._reset)
        atexit.register(self._at_exit)
        leave, kill, kill_group = os._exit, os.kill, os.killpg

        def save_and_leave(status: int) -> None:
            try:
                self.save()
            finally:
                leave(status)

        def save_and_kill(pid: int, number: int) -> None:
            if number in FATAL_SIGNALS:
                self._before_killing([pid] if pid > 0 else group_members(-pid, unsaved(folder)))
            kill(pid, number)

        def save_and_kill_group(group: int, number: int) -> None:
            if number in FATAL_SIGNALS:
                self._before_killing(group_members(group, unsaved(folder)))
            kill_group(group, number)

        vars(os).update(_exit=save_and_leave, kill=save_and_kill, killpg=save_and_kill_group)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._holding = self._saved = False
        self._is_exiting, self._waiter = (
            threading.Event(),
            threading.Thread(target=self._await_request, daemon=True),
        )

    def hold(self) -> None:
        """Says that this process has findings."""
        if self._holding:
            return
        self._holding = True
        (self.folder / f"{os.getpid()}.live").touch()
        self._waiter.start()
        if threading.current_thread() is threading.main_thread() and not signal.getsignal(signal.SIGTERM):
            signal.signal(signal.SIGTERM, self._on_terminate)

    def save(self) -> None:
        with self._lock:
            if not self._holding or self._saved:
                return
            self._saved = True
            marker = self.folder / f"{os.getpid()}.live"
            try:
                self._save()
            except OSError as error:
                marker.rename(marker.with_suffix(f".{error.errno or errno.EIO}.unwritten"))
            if signal.getsignal(signal.SIGTERM) == self._on_terminate:
                # A Python handler cannot run while the main thread is stuck in a collective.
                ctypes.CDLL(None).signal(signal.SIGTERM, None)
            marker.unlink(missing_ok=True)

    def _await_request(self) -> None:
        while not (self.folder / f"{os.getpid()}.save").exists():
            if self._is_exiting.wait(0.05):
                return
        self.save()

    def _at_exit(self) -> None:
        """A thread that Python stops while its collector frees a tensor aborts the whole process."""
        self._is_exiting.set()
        if self._waiter.is_alive():
            self._waiter.join()
        self.save()

    def _on_terminate(self, number: int, frame: Any) -> None:
        self.save()
        signal.signal(number, signal.SIG_DFL)
        _kill(os.getpid(), number)

    def _before_killing(self, pids: list[int]) -> None:
        if os.getpid() in pids:
            self.save()
        ask_to_save(self.folder, pids)
