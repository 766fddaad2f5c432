"""The worker processes that a run's kernels share, on this machine or on several."""

import contextlib
import dataclasses
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeVar

from hyperloom.errors import StoppedError
from hyperloom.judge.pool.host import WorkerHost, compilers_for
from hyperloom.judge.pool.process import START_LIMIT_S, LocalWorker, LostError, Worker, WorkerError
from hyperloom.records.run import Conditions
from hyperloom.runtime.requests import AskRoom, Mode, Setup
from hyperloom.runtime.wire import Case, Gpu, Host
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder

LEAST_FREE = 0.5
T = TypeVar("T")
Result = TypeVar("Result")


class Workers:
    def __init__(
        self, host: Host, conditions: Conditions, settings: Settings, folder: RunFolder, scratch: Path
    ) -> None:
        self.target, self.measured = conditions.target, conditions.measured
        self.build_limit_s = settings.build_timeout_s
        self.setup = Setup(
            "compile", self.target, host, str(folder.blobs), str(scratch), str(folder.builds), self.measured
        )
        self.warnings: list[str] = []
        self._lock, self._thread, self._load = threading.Lock(), threading.local(), Counter[WorkerHost]()
        if settings.ray:
            from hyperloom.judge.pool.ray.cluster import ray_hosts

            self._all = ray_hosts(self.setup, settings, folder, self.warnings)
        else:
            self._all = [self._local(conditions, settings, folder)]
        self._alive, self._cold = list(self._all), list(self._all)
        self.width = sum(each.width for each in self._all)
        self.runners = sum(each.runners for each in self._all)

    def surviving(self, work: Callable[[], T]) -> T:
        """Does all of `work` on one host, and again on another if that one is lost."""
        if getattr(self._thread, "host", None):
            return work()
        while True:
            host = self._thread.host = self._host(1)
            try:
                return work()
            except LostError:
                with self._lock:
                    if host in self._alive:
                        self._alive.remove(host)
                        self.warnings.append(
                            f"The worker {host.name} was lost, and others took over its work."
                        )
            finally:
                self._thread.host = None
                with self._lock:
                    self._load[host] -= 1

    def ask(self, request: object, answer: type[T], limit_s: float) -> T:
        """Of any runner."""

        def ask() -> T:
            with self.runner() as worker:
                return worker.ask(request, answer, limit_s)

        return self.surviving(ask)

    def in_parallel(self, work: Callable[[T], Result], items: Iterable[T]) -> list[Result]:
        """In other threads, which are all on this thread's host."""
        host = self._host()

        def bound(argument: T) -> Result:
            self._thread.host = host
            return work(argument)

        with ThreadPoolExecutor(self.width) as pool:
            return list(pool.map(bound, items))

    def warm_up(self, case: Case) -> None:
        """Once for a run, as its kernels mostly come from one library."""
        with self._lock:
            cold, self._cold = self._cold, []
        for host in cold:
            host.warm_up(case)

    def compiler(self) -> AbstractContextManager[Worker]:
        return self._host().compiler()

    def runner(self, only: int | None = None) -> AbstractContextManager[Worker]:
        """One GPU, which so runs both sides of a comparison."""
        return self._host().runner(only)

    def fresh_runner(self, cases: Sequence[Case]) -> AbstractContextManager[Worker]:
        return self._host().fresh_runner(cases)

    def close(self) -> None:
        for host in self._all:
            host.close()

    def _host(self, load: int = 0) -> WorkerHost:
        with self._lock:
            if not self._alive:
                raise StoppedError("every Ray worker was lost")
            idlest = min(self._alive, key=lambda each: self._load[each] / each.width)
            self._load[idlest] += load
            return getattr(self._thread, "host", None) or idlest

    def _local(self, conditions: Conditions, settings: Settings, folder: RunFolder) -> WorkerHost:
        def worker_on(mode: Mode, index: int | None) -> Worker:
            setup, log = dataclasses.replace(self.setup, mode=mode), folder.logs / f"worker-{mode}.log"
            return LocalWorker(setup, log, settings.worker_memory_mb << 20, index)

        def new_worker(mode: Mode, gpu: int) -> Worker:
            return worker_on(mode, gpus[gpu].index if mode == "gpu" else None)

        gpus = free_gpus(conditions.gpus, lambda gpu: worker_on("gpu", gpu.index), self.warnings)
        width = compilers_for(len(os.sched_getaffinity(0)), len(gpus))
        mode: Mode = "gpu" if self.measured else "interpret"
        return WorkerHost("here", new_worker, width, mode, [each.uuid for each in gpus] or [None])


def free_gpus(gpus: Sequence[Gpu], new_worker: Callable[[Gpu], Worker], warnings: list[str]) -> Sequence[Gpu]:
    """On a shared node, one that someone's server fills would fail every variant that was sent to it."""

    def free_share(gpu: Gpu) -> float:
        with contextlib.suppress(WorkerError), contextlib.closing(new_worker(gpu)) as worker:
            return worker.ask(AskRoom(), float, START_LIMIT_S)
        return 0

    if len(gpus) < 2:
        return gpus
    with ThreadPoolExecutor(len(gpus)) as pool:
        shares = dict(zip(gpus, pool.map(free_share, gpus), strict=True))
    free = [gpu for gpu in gpus if shares[gpu] >= LEAST_FREE] or [max(gpus, key=shares.__getitem__)]
    warnings += [
        f"GPU {gpu.index} was left out: it is in use, or does not work." for gpu in gpus if gpu not in free
    ]
    return free
