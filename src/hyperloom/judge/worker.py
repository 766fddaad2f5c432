"""One worker process, restarted whenever it hangs or dies."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, TypeVar

from hyperloom.runtime import wire
from hyperloom.runtime.requests import Setup
from hyperloom.workload.process import end_group, last_output, signal_name
from hyperloom.workload.python import environment

START_LIMIT_S = 600
T = TypeVar("T")


class WorkerError(Exception):
    """The request raised, crashed or hung."""


class TooSlowError(WorkerError):
    pass


class Worker:
    def __init__(self, setup: Setup, log: Path) -> None:
        self._setup, self._log = setup, log
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False

    def start(self) -> None:
        if self._is_closed:
            raise KeyboardInterrupt
        if self._process:
            return
        setup = self._setup
        variables = environment(gpu=setup.mode == "gpu", interpret=setup.mode == "interpret")
        variables |= {"TRITON_CACHE_DIR": str(Path(setup.scratch) / "triton"), "OMP_NUM_THREADS": "1"}
        self._channel, theirs = socket.socketpair()
        self._reader = self._channel.makefile("rb")
        with theirs, self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [
                    setup.host.python or sys.executable,
                    "-m",
                    "hyperloom.runtime.worker",
                    str(theirs.fileno()),
                    str(os.getpid()),
                ],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        try:
            self._exchange(setup, START_LIMIT_S)
        except WorkerError as error:
            raise WorkerError(
                f"the worker did not start: {' '.join(last_output(self._log)[-1:]) or error}"
            ) from None

    def ask(self, request: object, answer: type[T], limit_s: float) -> T:
        self.start()
        started = time.monotonic()
        reply = self._exchange([type(request).__name__, request], limit_s)
        self.last_duration_s = time.monotonic() - started
        return wire.build(answer, reply)

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            end_group(process)
            self._reader.close()
            self._channel.close()

    def close(self) -> None:
        """May be called from any thread: one that waits for an answer gives up."""
        self._is_closed = True
        self.stop()

    def _exchange(self, message: object, limit_s: float) -> Any:
        process = self._process
        try:
            self._channel.settimeout(limit_s)
            self._channel.sendall(wire.dumps(message).encode() + b"\n")
            reply = json.loads(self._reader.readline())
        except TimeoutError:
            self.stop()
            raise TooSlowError(f"it did not finish within {limit_s:.0f} s") from None
        except (OSError, ValueError):
            self.stop()
            if self._is_closed or process is None:
                raise KeyboardInterrupt from None
            status = process.wait()
            cause = signal_name(status) if status < 0 else f"exit status {status}"
            raise WorkerError(f"it ended the worker process ({cause})") from None
        if "error" not in reply:
            return reply["answer"]
        if reply["fatal"]:
            self.stop()
        raise WorkerError(reply["error"])
