"""The shipped code alone against each case's floor. Nothing is tuned, so no case counts as seen."""

import contextlib
import multiprocessing
import os
import statistics
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from shipping.cases import CASES
from shipping.measure import Roofline, alternate
from shipping.precompile import compilations_of, compile_apart
from shipping.subject import loader_of

from hyperloom.runtime.worker.timing import Flusher

CASE_LIMIT_S = 120
"""To compile one case, and again to time it."""
ROUNDS = 5

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["torch", "triton"])


@dataclass(frozen=True)
class Shipped:
    name: str
    time_us: float | None = None
    floor_us: float | None = None
    gpu: str | None = None
    error: str | None = None


def compile_cases(names: Sequence[str], sources: Path) -> None:
    """Side by side, into Triton's cache. What fails here fails again when it is timed, and is told then."""
    longest_first = sorted(names, key=lambda name: CASES[name].space is not None)
    with ProcessPoolExecutor(min(len(names), len(os.sched_getaffinity(0))), _processes) as pool:
        for name in longest_first:
            pool.submit(compile_case, name, sources)


def compile_case(name: str, sources: Path) -> None:
    case = CASES[name]
    compile_apart(compilations_of(case.call(loader_of(sources), case.arguments())), CASE_LIMIT_S)


def time_cases(names: Sequence[str], sources: Path) -> Iterator[Shipped]:
    return in_turn(partial(_time_case, sources), names)


def in_turn(
    measure: Callable[[str], Shipped], names: Sequence[str], limit_s: float = CASE_LIMIT_S
) -> Iterator[Shipped]:
    """One at a time in one process. A failure may leave the GPU useless to it, so another goes on."""
    waiting = list(names)
    while waiting:
        results, sender = _processes.Pipe(duplex=False)
        process = _processes.Process(target=_send_each, args=(measure, waiting, sender))
        process.start()
        sender.close()
        try:
            while waiting:
                result = _receive(results, waiting.pop(0), limit_s)
                yield result
                if result.error:
                    break
        finally:
            process.kill()
            process.join()


def _receive(results: Connection, name: str, limit_s: float) -> Shipped:
    if not results.poll(limit_s):
        return Shipped(name, error=f"it gave no result in {limit_s} s")
    with contextlib.suppress(EOFError):
        return results.recv()
    return Shipped(name, error="its process died")


def _send_each(measure: Callable[[str], Shipped], names: Sequence[str], sender: Connection) -> None:
    for name in names:
        try:
            sender.send(measure(name))
        except Exception as error:
            traceback.print_exc()
            sender.send(Shipped(name, error=f"{type(error).__name__}: {error}"))
            return


def _time_case(sources: Path, name: str) -> Shipped:
    case, (gpu, roofline) = CASES[name], _device()
    arguments = case.arguments()
    arms = {"shipped": case.call(loader_of(sources), arguments)}
    times_us = alternate(arms, case.restorer(arguments), roofline.flusher, ROUNDS)["shipped"]
    return Shipped(name, statistics.median(times_us), roofline.floor_us(case), gpu.name)


@cache
def _device() -> tuple[Any, Roofline]:
    gpu = torch.cuda.get_device_properties(0)
    return gpu, Roofline(Flusher(gpu.L2_cache_size))
