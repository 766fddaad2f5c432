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
from unittest.mock import patch

import triton
from triton.runtime import Autotuner

from hyperloom.runtime.worker.timing import Action

COMPILE_LIMIT_S = 30


def compilations_of(action: Action) -> list[Action]:
    """The very calls that it would make to Triton's compiler, so that the cache keys agree.

    No kernel runs. An autotuner goes through all its configs, and chooses none.
    """
    jobs, run = [], triton.JITFunction.run

    def collect(kernel: Any, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        kernel.device_caches[triton.runtime.driver.active.get_current_device()]  # This sets `compile`.
        compiler = kernel.compile
        with patch.object(
            kernel, "compile", lambda *args, **kwargs: jobs.append(partial(compiler, *args, **kwargs))
        ):
            run(kernel, *args, grid=grid, warmup=True, **kwargs)

    def try_all(tuner: Any, /, *args: Any, **kwargs: Any) -> None:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        for config in tuner.prune_configs(kwargs):
            tuner.fn.run(*args, **kwargs, **config.all_kwargs())

    with patch.object(triton.JITFunction, "run", collect), patch.object(Autotuner, "run", try_all):
        action()
    return jobs


def precompile(launches: Sequence[Action]) -> list[bool]:
    """Says which compiled in time. Each launches one kernel, which may be compiled already."""
    jobs = [next(iter(compilations_of(launch)), lambda: None) for launch in launches]
    return compile_apart(jobs, COMPILE_LIMIT_S)


def compile_apart(jobs: Sequence[Action], limit_s: float) -> list[bool]:
    driver = triton.runtime.driver.active
    target = driver.get_current_target()
    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=_compile, args=(job, target, driver)) for job in jobs]
    waiting, deadlines = list(processes), {}
    gc.freeze()  # A child must not collect the parent's tensors: it has no CUDA context to free them in.
    try:
        while waiting or deadlines:
            while waiting and len(deadlines) < len(os.sched_getaffinity(0)):
                process = waiting.pop()
                process.start()
                deadlines[process] = time.monotonic() + limit_s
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


def _compile(job: Action, target: Any, driver: Any) -> None:
    os.setpgid(0, 0)  # So that ptxas is stopped along with this process.
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: target))
    try:
        kernel = job()
    except Exception:
        os._exit(1)
    # Triton 3.6 builds a C module for each signature, which can take as long as the kernel.
    with contextlib.suppress(Exception):
        driver.launcher_cls(kernel.src, kernel.metadata)


def _stop(process: Any) -> None:
    if process.is_alive():
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.kill()
    process.join()
