"""A command whose whole process tree ends with us."""

import contextlib
import select
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from hyperloom.runtime.probe.endings import describe_status
from hyperloom.workload.supervisor import descendants

SUPERVISOR = Path(__file__).with_name("supervisor.py")
END_LIMIT_S = 120
"""Long enough for a server to give back its GPUs' memory."""


class Supervised:
    def __init__(
        self,
        command: Sequence[str],
        variables: Mapping[str, str],
        log: Path,
        cwd: Path | None = None,
        pass_fds: Sequence[int] = (),
        memory_bytes: int = 0,
        stdin: int | None = None,
    ) -> None:
        self._control, theirs = socket.socketpair()
        with theirs, log.open("ab") as output:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", "-S", SUPERVISOR, str(theirs.fileno()), str(memory_bytes), *command],
                env=variables,
                cwd=cwd,
                stdin=subprocess.DEVNULL if stdin is None else stdin,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno(), *pass_fds],
                start_new_session=True,
            )

    def pids(self) -> list[int]:
        return descendants(self._supervisor.pid)

    def has_ended(self, limit_s: float) -> bool:
        poll = select.poll()
        poll.register(self._control, select.POLLIN)
        return bool(poll.poll(limit_s * 1000))

    def wait(self, limit_s: float) -> str | None:
        """Says what went wrong, or returns None if the command ended well. What it started may live on."""
        try:
            self._control.settimeout(limit_s)
            kind, _, value = self._control.recv(4096).decode().partition(" ")
        except TimeoutError:
            return f"did not end within {limit_s:.0f} s"
        except OSError:
            kind = ""
        if kind == "exit":
            return describe_status(int(value)) if int(value) else None
        if kind == "memory":
            return f"used more than {int(value) / 2**30:.1f} GiB of memory"
        return f"could not be started: {value}" if kind else "was stopped"

    def close(self, limit_s: float = END_LIMIT_S) -> None:
        """A process that is stuck in a driver outlasts any signal. Its supervisor then waits for it alone."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._supervisor.wait(limit_s)
