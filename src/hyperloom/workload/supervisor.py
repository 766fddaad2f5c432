"""Run as a program: starts a command, and outlives it to end whatever it started.

Usage: supervisor.py CONTROL_FD MEMORY_BYTES COMMAND... It writes one line to the control socket when the
command ends. When the socket closes, as it does even if Hyperloom is killed, every descendant is killed.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def descendants(root: int) -> list[int]:
    children: dict[int, list[int]] = {}
    for folder in Path("/proc").iterdir():  # A glob can raise if a process ends under it.
        with contextlib.suppress(OSError, IndexError, ValueError):
            pid, stat = int(folder.name), (folder / "stat").read_bytes()
            children.setdefault(int(stat.rpartition(b")")[2].split()[1]), []).append(pid)
    found = [root]
    for pid in found:
        found += children.get(pid, [])
    return found[1:]


def private_memory(pid: int) -> int:
    try:
        _, resident, shared = map(int, Path(f"/proc/{pid}/statm").read_text().split()[:3])
    except (OSError, ValueError):
        return 0
    return (resident - shared) * PAGE_BYTES


def kill_descendants() -> None:
    while pids := descendants(os.getpid()):
        for pid in pids:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            os.wait()


def supervise(control: int, memory_limit: int, command: list[str]) -> str | None:
    os.set_inheritable(control, False)
    try:
        child = subprocess.Popen(command, close_fds=False, start_new_session=True)
    except OSError as error:
        return f"unstarted {error.strerror}"
    # The command's channel must close when the command ends.
    os.closerange(3, control)
    os.closerange(control + 1, os.sysconf("SC_OPEN_MAX") if os.sysconf("SC_OPEN_MAX") < 1 << 16 else 1 << 16)
    tree, ticks = [child.pid], 0
    while not select.select([control], [], [], 0.05)[0]:
        if child.poll() is not None:
            return f"exit {child.returncode}"
        ticks += 1
        if memory_limit:
            tree = tree if ticks % 40 else descendants(os.getpid())
            if sum(map(private_memory, tree)) > memory_limit:
                kill_descendants()
                return f"memory {memory_limit}"
    return None


def main(control: int, memory_limit: int, command: list[str]) -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    try:
        if report := supervise(control, memory_limit, command):
            with contextlib.suppress(OSError):
                os.write(control, report.encode())
                os.read(control, 1)
    finally:
        kill_descendants()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
