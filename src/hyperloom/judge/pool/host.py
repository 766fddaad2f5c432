"""A host: workers that share a compile cache. Many compile, and one for each GPU runs."""

import contextlib
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Iterator, Sequence

from hyperloom.errors import HyperloomError
from hyperloom.judge.pool.process import LostError, TooSlowError, Worker, WorkerError
from hyperloom.runtime.requests import Mode
from hyperloom.runtime.wire import Case
from hyperloom.workload.gpu_lock import gpu_lock

MOST_COMPILERS = 24
"""For each GPU."""
SHAREABLE_CASE_BYTES = 4 << 30
"""Two runners may not both have room for a larger case."""


def compilers_for(cores: int, gpus: int) -> int:
    """Timing needs a core to keep each GPU's queue full."""
    return max(1, min(cores - gpus - bool(gpus), MOST_COMPILERS * max(gpus, 1)))


class WorkerHost:
    def __init__(
        self,
        name: str,
        new_worker: Callable[[Mode, int], Worker],
        width: int,
        mode: Mode,
        locks: Sequence[str | None],
        release: Callable[[], None] = lambda: None,
    ) -> None:
        """`new_worker` takes a GPU's position among `locks`, which holds the id by which to lock each."""
        self.name, self.width, self.runners, self._locks = name, width, len(locks), locks
        self._release = release
        self._new_worker, self._all, self._closed = new_worker, list[Worker](), threading.Event()
        self._compilers: queue.LifoQueue[Worker] = queue.LifoQueue()
        for _ in range(width):
            self._compilers.put(self._new("compile", 0))
        self._runners = [self._new(mode, gpu) for gpu in range(len(locks))]
        self._turns = Turns(len(locks))
        self._spares: queue.SimpleQueue[tuple[int, Worker]] = queue.SimpleQueue()
        if mode == "gpu":
            for runner in self._runners:
                runner.spawn()
            self._spares.put(self._spare())

    @contextlib.contextmanager
    def compiler(self) -> Iterator[Worker]:
        worker = self._compilers.get()
        try:
            yield worker
        except TooSlowError:
            # It would be the next to be taken, and a whole batch would wait for its imports.
            self._return_after(worker.start, worker)
            raise
        except BaseException:
            self._compilers.put(worker)
            raise
        self._compilers.put(worker)

    @contextlib.contextmanager
    def runner(self, only: int | None = None) -> Iterator[Worker]:
        with (
            self._turns.taken(only) as gpu,
            gpu_lock(self._locks[gpu], is_interrupted=self._closed.is_set),
        ):
            yield self._runners[gpu]

    @contextlib.contextmanager
    def fresh_runner(self, cases: Sequence[Case]) -> Iterator[Worker]:
        """A process that has run nothing yet. It starts and imports while the GPU is still in use."""
        self._spares.put(self._spare())
        gpu, worker = self._spares.get()
        with contextlib.closing(worker):
            worker.start()
            worker.preload(cases[0])
            with self.runner(gpu) as usual:
                if max(each.size for each in cases) > SHAREABLE_CASE_BYTES:
                    usual.stop()
                try:
                    yield worker
                except BaseException:
                    worker.stop()  # It may still be running something.
                    raise

    def close(self) -> None:
        self._closed.set()
        for worker in self._all:
            worker.close()
        self._release()

    def warm_up(self, case: Case) -> None:
        """Returns at once. The idle compilers import what the case needs, or a search's first batch would."""
        idle: list[Worker] = []
        with contextlib.suppress(queue.Empty):
            while True:
                idle.append(self._compilers.get_nowait())
        for compiler in idle:
            self._return_after(functools.partial(compiler.preload, case), compiler)

    def _return_after(self, prepare: Callable[[], None], compiler: Worker) -> None:
        def run() -> None:
            try:
                with contextlib.suppress(HyperloomError, WorkerError, LostError, KeyboardInterrupt):
                    prepare()  # Its next user meets any fault again.
            finally:
                self._compilers.put(compiler)

        threading.Thread(target=run, daemon=True).start()

    def _spare(self) -> tuple[int, Worker]:
        gpu = self._turns.next_in_line()
        worker = self._new("gpu", gpu)
        worker.spawn()
        return gpu, worker

    def _new(self, mode: Mode, gpu: int) -> Worker:
        if self._closed.is_set():
            raise KeyboardInterrupt
        self._all.append(worker := self._new_worker(mode, gpu))
        return worker


class Turns:
    """Gives each GPU to one thread at a time, in the order of asking."""

    def __init__(self, count: int) -> None:
        self._free, self._rotation = set(range(count)), itertools.cycle(range(count))
        self._waiting: dict[object, int | None] = {}
        self._changed = threading.Condition()

    def next_in_line(self) -> int:
        with self._changed:
            return next(self._rotation)

    @contextlib.contextmanager
    def taken(self, only: int | None) -> Iterator[int]:
        with self._changed:
            self._waiting[ticket := object()] = only
            self._changed.wait_for(lambda: ticket in self._dealt())
            gpu = self._dealt()[ticket]
            del self._waiting[ticket]
            self._free.remove(gpu)
        try:
            yield gpu
        finally:
            with self._changed:
                self._free.add(gpu)
                self._changed.notify_all()

    def _dealt(self) -> dict[object, int]:
        free, dealt = set(self._free), {}
        for ticket, only in self._waiting.items():
            if fitting := free if only is None else free & {only}:
                dealt[ticket] = min(fitting)
                free.remove(dealt[ticket])
        return dealt
