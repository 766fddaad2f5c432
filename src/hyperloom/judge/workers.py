"""The worker processes that a run's kernels share: many that compile, and one that runs."""

import contextlib
import dataclasses
import os
import queue
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from hyperloom.judge.worker import Worker
from hyperloom.runtime.requests import Setup
from hyperloom.runtime.wire import Host, Target
from hyperloom.store.run_folder import RunFolder

MOST_COMPILERS = 24
SHAREABLE_CASE_BYTES = 4 << 30
"""Two runners may not both have room for a larger case."""


class Workers:
    def __init__(self, host: Host, target: Target, measured: bool, folder: RunFolder, scratch: Path) -> None:
        self.target, self.measured, self._logs = target, measured, folder.logs
        self._setup = Setup("compile", target, host, str(folder.blobs), str(scratch))
        self._all: list[Worker] = []
        cores = len(os.sched_getaffinity(0))
        # Timing needs a core to keep the GPU's queue full.
        self.width = max(1, min(cores - 2 if measured else cores, MOST_COMPILERS))
        self._compilers: queue.LifoQueue[Worker] = queue.LifoQueue()
        for _ in range(self.width):
            self._compilers.put(self._new("compile"))
        self._runner = self._new_runner()
        self._device = threading.Lock()
        self._is_closed = False

    @contextlib.contextmanager
    def compiler(self) -> Iterator[Worker]:
        worker = self._compilers.get()
        try:
            yield worker
        finally:
            self._compilers.put(worker)

    @contextlib.contextmanager
    def runner(self) -> Iterator[Worker]:
        with self._device:
            yield self._runner

    @contextlib.contextmanager
    def fresh_runner(self, largest_case: int) -> Iterator[Worker]:
        """A process that has run no other variant."""
        worker = self._new_runner()
        if self._is_closed:
            worker.close()
        try:
            worker.start()
            with self._device:
                if largest_case > SHAREABLE_CASE_BYTES:
                    self._runner.stop()
                yield worker
                worker.stop()
        finally:
            worker.stop()

    def close(self) -> None:
        self._is_closed = True
        for worker in self._all:
            worker.close()

    def _new_runner(self) -> Worker:
        return self._new("gpu" if self.measured else "interpret")

    def _new(self, mode: Literal["gpu", "interpret", "compile"]) -> Worker:
        self._all.append(
            Worker(dataclasses.replace(self._setup, mode=mode), self._logs / f"worker-{mode}.log")
        )
        return self._all[-1]
