"""One worker process, restarted whenever it hangs or dies."""

import abc
import contextlib
import json
import socket
import time
from pathlib import Path
from typing import TypeVar

from hyperloom.errors import StoppedError, is_disk_full
from hyperloom.keys import without_secrets
from hyperloom.runtime import json_records, wire
from hyperloom.runtime.requests import Failure, Preload, Setup
from hyperloom.workload.logs import last_output
from hyperloom.workload.python import WITHOUT_TORCH_COMPILE, environment, only_gpu
from hyperloom.workload.supervised import END_LIMIT_S, Supervised

START_LIMIT_S, CLOSE_LIMIT_S = 600, 5
T = TypeVar("T")


class WorkerError(Exception):
    """The request raised, crashed or hung."""

    def __init__(self, message: str, failure: Failure = Failure.DIED, is_fatal: bool = False) -> None:
        super().__init__(message)
        self.failure, self.is_fatal = failure, is_fatal or failure is Failure.DIED


class TooSlowError(WorkerError):
    pass


class LostError(Exception):
    """The worker's machine is gone, which says nothing of the variant."""


class Worker(abc.ABC):
    last_duration_s = 0.0

    def ask(self, request: object, answer: type[T], limit_s: float) -> T:
        reply = json.loads(self.exchange(json_records.dumps([type(request).__name__, request]), limit_s))
        if "error" in reply:
            if is_disk_full(reply["error"]):
                raise StoppedError(f"a worker's disk is full ({reply['error']})")
            raise WorkerError(reply["error"], Failure(reply["failure"]), bool(reply.get("fatal")))
        self.last_duration_s = reply["duration_s"]
        return json_records.build(answer, reply["answer"])

    def preload(self, case: wire.Case) -> None:
        with contextlib.suppress(WorkerError):  # The first real request meets it again.
            self.ask(Preload(case), object, START_LIMIT_S)

    @abc.abstractmethod
    def exchange(self, request: str, limit_s: float) -> str:
        """JSON both ways."""

    @abc.abstractmethod
    def spawn(self) -> None:
        """Returns at once. The process imports torch, and leaves the GPU alone until it is started."""

    @abc.abstractmethod
    def start(self) -> None: ...

    @abc.abstractmethod
    def stop(self) -> None: ...

    @abc.abstractmethod
    def close(self) -> None:
        """May be called from any thread: one that waits for an answer gives up."""


class LocalWorker(Worker):
    def __init__(self, setup: Setup, log: Path, memory_bytes: int, gpu: int | None = None) -> None:
        """`gpu` is an index among the visible ones."""
        self._setup, self._log, self._memory_bytes, self._gpu = setup, log, memory_bytes, gpu
        self._process: Supervised | None = None
        self._is_closed = self._is_set_up = False

    def spawn(self) -> None:
        if not self._process and not self._is_closed:
            self._spawn()
        if self._is_closed:  # Perhaps only just now, by another thread.
            self.close()
            raise KeyboardInterrupt

    def _spawn(self) -> None:
        setup = self._setup
        variables = without_secrets(environment(gpu=setup.mode == "gpu", interpret=setup.mode == "interpret"))
        if self._gpu is not None:
            variables |= only_gpu(self._gpu, setup.target, variables)
        if setup.mode == "compile":
            # Its tensors are on the CPU, so torch.compile would build C++ that nothing needs, for seconds.
            variables |= WITHOUT_TORCH_COMPILE
        # A cache that others have written to could serve a stale build.
        for cache in ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "AITER_ROOT_DIR"):
            variables[cache] = str(Path(setup.scratch, cache.lower()))
        variables["OMP_NUM_THREADS"] = "1"
        self._channel, theirs = socket.socketpair()
        self._reader, self._is_set_up = self._channel.makefile("rb"), False
        with theirs:
            command = [setup.host.python, "-m", "hyperloom.runtime.worker.start", str(theirs.fileno())]
            self._process = Supervised(
                command, variables, self._log, Path(setup.scratch), [theirs.fileno()], self._memory_bytes
            )

    def start(self) -> None:
        self.spawn()
        if self._is_set_up:
            return
        try:
            self._send(json_records.dumps(self._setup), START_LIMIT_S)
            self._is_set_up = True
        except WorkerError as error:
            cause = " ".join(last_output(self._log)[-1:]) or error
            raise WorkerError(f"the worker did not start: {cause}", Failure.NO_START) from None

    def exchange(self, request: str, limit_s: float) -> str:
        self.start()
        started = time.monotonic()
        reply = self._send(request, limit_s)
        if reply.get("fatal"):
            self.stop()
        return json.dumps(reply | {"duration_s": time.monotonic() - started})

    def stop(self) -> None:
        self._end(END_LIMIT_S)

    def close(self) -> None:
        self._is_closed = True
        self._end(CLOSE_LIMIT_S)

    def _end(self, limit_s: float) -> None:
        process, self._process = self._process, None
        if process:
            process.close(limit_s)
            with contextlib.suppress(OSError):  # Wakes a reader, even if the process will not die.
                self._channel.shutdown(socket.SHUT_RDWR)
            self._reader.close()
            self._channel.close()

    def _send(self, message: str, limit_s: float) -> dict[str, object]:
        process = self._process
        try:
            self._channel.settimeout(limit_s)
            self._channel.sendall(message.encode() + b"\n")
            return dict(json.loads(self._reader.readline()))
        except TimeoutError:
            self.stop()
            raise TooSlowError(f"it did not finish within {limit_s:.0f} s") from None
        except (OSError, ValueError):
            if self._is_closed or process is None:
                raise KeyboardInterrupt from None
            ending = process.wait(10) or "exited without an answer"
            self.stop()
            raise WorkerError(f"its process {ending}") from None
