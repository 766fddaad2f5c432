"""What a Ray actor does: it keeps copies of the run's files, and runs workers on them."""

import dataclasses
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from hyperloom.errors import InputError
from hyperloom.judge.pool.process import LocalWorker
from hyperloom.patches.diff import digest
from hyperloom.runtime.requests import Mode, Setup
from hyperloom.workload.gpu_lock import gpu_lock
from hyperloom.workload.python import describe


@dataclasses.dataclass(frozen=True)
class Greeting:
    name: str
    home: str
    cores: int
    refusal: str | None


class Node:
    def __init__(self, setup: Setup, memory_bytes: int) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="hyperloom-", ignore_cleanup_errors=True)
        self._home, self._memory_bytes = Path(self._scratch.name), memory_bytes
        python = setup.host.python if shutil.which(setup.host.python) else sys.executable
        self._setup = dataclasses.replace(
            setup,
            host=dataclasses.replace(setup.host, python=python),
            blobs=str(self._home / "tensors"),
            scratch=str(self._home),
            builds=str(self._home / "builds"),
        )
        self._workers: dict[int, LocalWorker] = {}
        self._gpu: str | None = None

    def greet(self) -> Greeting:
        name, target, refusal = f"{socket.gethostname()}:{os.getpid()}", self._setup.target, None
        try:
            machine = describe(self._setup.host.python, None)
            self._gpu = machine.gpus[0].uuid if machine.gpus and self._setup.has_gpu else None
            own = machine.gpu and (machine.gpu.arch, machine.gpu.compute_units)
            if self._setup.has_gpu and own != (target.arch, target.compute_units):
                refusal = f"it has {machine.gpu.name if machine.gpu else 'no GPU'}, and not {target.name}"
        except InputError as error:
            refusal = str(error)
        return Greeting(name, str(self._home), len(os.sched_getaffinity(0)), refusal)

    def has(self, digests: Mapping[str, str | None]) -> bool:
        return all(digest(Path(path)) == known for path, known in digests.items())

    def store(self, files: Mapping[str, bytes]) -> None:
        """Adds to the end of each, so that a large one can come in parts."""
        for name, data in files.items():
            (self._home / name).parent.mkdir(parents=True, exist_ok=True)
            with (self._home / name).open("ab") as file:
                file.write(data)

    def exchange(
        self, number: int, mode: Mode, path: list[str], cwd: str, request: str, limit_s: float
    ) -> str:
        if number not in self._workers:
            host = dataclasses.replace(self._setup.host, path=(*path, *sys.path), cwd=cwd)
            setup = dataclasses.replace(self._setup, mode=mode, host=host)
            self._workers[number] = LocalWorker(setup, self._home / f"{mode}.log", self._memory_bytes)
        with gpu_lock(self._gpu if mode == "gpu" else None):
            return self._workers[number].exchange(request, limit_s)

    def stop(self, number: int) -> None:
        if worker := self._workers.pop(number, None):
            worker.close()

    def close(self) -> None:
        for number in list(self._workers):
            self.stop(number)
        self._scratch.cleanup()
