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
from hyperloom.records.run import Conditions
from hyperloom.runtime.requests import Setup
from hyperloom.runtime.wire import Host
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.gpu_lock import gpu_lock

MOST_COMPILERS = 24
SHAREABLE_CASE_BYTES = 4 << 30
"""Two runners may not both have room for a larger case."""


class Workers:
    def __init__(
        self, host: Host, conditions: Conditions, settings: Settings, folder: RunFolder, scratch: Path
    ) -> None:
        self.target, self.measured = conditions.target, conditions.measured
        self._gpu_id, self._logs, self._memory_bytes = (
            conditions.gpu_id,
            folder.logs,
            settings.worker_memory_mb << 20,
        )
        self.build_limit_s = settings.build_timeout_s
        self.setup = Setup(
            "compile", self.target, host, str(folder.blobs), str(scratch), str(folder.builds), self.measured
        )
        self._all: list[Worker] = []
        self._is_closed = False
        cores = len(os.sched_getaffinity(0))
        # Timing needs a core to keep the GPU's queue full.
        self.width = max(1, min(cores - 2 if self.measured else cores, MOST_COMPILERS))
        self._compilers: queue.LifoQueue[Worker] = queue.LifoQueue()
        for _ in range(self.width):
            self._compilers.put(self._new("compile"))
        self._runner = self._new("gpu" if self.measured else "interpret")
        self._turn = threading.Lock()

    @contextlib.contextmanager
    def compiler(self) -> Iterator[Worker]:
        worker = self._compilers.get()
        try:
            yield worker
        finally:
            self._compilers.put(worker)

    @contextlib.contextmanager
    def runner(self) -> Iterator[Worker]:
        with self._turn, gpu_lock(self._gpu_id):
            yield self._runner

    @contextlib.contextmanager
    def fresh_runner(self, largest_case: int) -> Iterator[Worker]:
        """A process that has run no other variant."""
        with contextlib.closing(self._new("gpu")) as worker:
            worker.start()
            with self.runner() as usual:
                if largest_case > SHAREABLE_CASE_BYTES:
                    usual.stop()
                try:
                    yield worker
                except BaseException:
                    worker.stop()  # It may still be running something.
                    raise

    def close(self) -> None:
        self._is_closed = True
        for worker in self._all:
            worker.close()

    def _new(self, mode: Literal["gpu", "interpret", "compile"]) -> Worker:
        if self._is_closed:
            raise KeyboardInterrupt
        worker = Worker(
            dataclasses.replace(self.setup, mode=mode), self._logs / f"worker-{mode}.log", self._memory_bytes
        )
        self._all.append(worker)
        return worker
