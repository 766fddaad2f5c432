"""Fills Triton's cache on every core. `triton.autotune` would compile one by one, with the GPU idle."""

import contextlib
import gc
import multiprocessing
import os
import signal
import time
from collections.abc import Sequence
from functools import partial
from multiprocessing.connection import wait
from types import SimpleNamespace
from typing import Any

import triton

from hyperloom.runtime.worker.timing import Action

COMPILE_LIMIT_S = 30


def precompile(kernel: Any, launches: Sequence[Action]) -> list[bool]:
    """Says which compiled in time. Each launch is a call of `kernel.warmup`, after a first real launch."""
    target = triton.runtime.driver.active.get_current_target()
    jobs = [_compilation(kernel, launch) for launch in launches]
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=_compile, args=(job, target)) for job in jobs]
    waiting, deadlines = list(processes), {}
    gc.freeze()  # A child must not collect the parent's tensors: it has no CUDA context to free them in.
    try:
        while waiting or deadlines:
            while waiting and len(deadlines) < len(os.sched_getaffinity(0)):
                process = waiting.pop()
                process.start()
                deadlines[process] = time.monotonic() + COMPILE_LIMIT_S
            wait([each.sentinel for each in deadlines], min(deadlines.values()) - time.monotonic())
            for process, deadline in list(deadlines.items()):
                if not process.is_alive() or time.monotonic() >= deadline:
                    _stop(process)
                    del deadlines[process]
    finally:
        gc.unfreeze()
        for process in deadlines:
            _stop(process)
    return [process.exitcode == 0 for process in processes]


def _compilation(kernel: Any, launch: Action) -> Action:
    """The very call that Triton would make to its compiler, so that the cache keys agree."""
    jobs, compiler = [], kernel.compile
    kernel.compile = lambda *args, **kwargs: jobs.append(partial(compiler, *args, **kwargs))
    try:
        launch()
    finally:
        kernel.compile = compiler
    return jobs[0] if jobs else lambda: None


def _compile(job: Action, target: Any) -> None:
    os.setpgid(0, 0)  # So that ptxas is stopped along with this process.
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target))
    try:
        job()
    except Exception:
        os._exit(1)


def _stop(process: Any) -> None:
    if process.is_alive():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
    process.join()
