"""The original on each recorded case, before any variant is tried."""

import functools
import secrets
from concurrent.futures import ThreadPoolExecutor

from hyperloom.errors import HyperloomError
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.pool.process import Worker, WorkerError
from hyperloom.judge.refusals import UnprovedError
from hyperloom.judge.statistics import typical
from hyperloom.records.judging import BaseCase, Baseline, Recording, Verdict
from hyperloom.runtime.requests import (
    Compile,
    Compiled,
    Failure,
    Measure,
    MeasureCopy,
    Measured,
    Method,
    Survey,
    Surveyed,
    Trial,
)
from hyperloom.runtime.wire import Case

FIRST_RUN_LIMIT_S = 900
"""Long enough for a framework's import and a cold JIT build."""
LARGE_COPY = 1 << 30
PEAK_OVER_COPY = 1.25
"""Reading alone can beat a copy. On an H100 the data sheet's bandwidth is 1.12 times a copy's."""


def shapes_of(case: Case) -> str:
    tensors = [each for each in case.launch.tensors.values() if len(each.shape) > 1]
    shown = dict.fromkeys(each for each in tensors or case.launch.tensors.values() if "float" in each.dtype)
    listed = list(shown or case.launch.tensors.values())[:4]
    return ", ".join(f"{each.dtype}[{'x'.join(map(str, each.shape))}]" for each in listed)


def sighted_trial(case: Case, worker: Worker, limit_s: float) -> tuple[Trial, Surveyed]:
    """Inputs on which a broken kernel would show: the recorded ones, or else random values."""
    try:
        recorded = worker.ask(Survey(case, Trial()), Surveyed, limit_s)
    except WorkerError as error:
        raise UnprovedError(str(error)) if error.failure is Failure.UNCOMPARABLE else error from None
    if not recorded.blind:
        return Trial(), recorded
    trial = Trial("random", secrets.randbits(31))
    if worker.ask(Survey(case, trial), Surveyed, limit_s).blind:
        raise UnprovedError(recorded.blind)
    return trial, recorded


def establish(recording: Recording, workers: Workers) -> Baseline | Verdict:
    """Returns a verdict at once if the original cannot serve as a reference on any case."""
    timer = _OriginalTimer(workers)
    with ThreadPoolExecutor(workers.width) as pool:
        compiled = pool.map(lambda case: workers.surviving(lambda: _compile(case, workers)), recording.cases)
        if workers.measured:
            workers.surviving(lambda: timer.preload(recording.cases[0]))
    usable: list[BaseCase] = []
    unusable: list[tuple[Case, Exception]] = []
    for case, outcome in zip(recording.cases, compiled, strict=True):
        try:
            if workers.measured and (isinstance(outcome, BaseCase) or not case.launch.entry):
                base = outcome if isinstance(outcome, BaseCase) else BaseCase(case=case)
                usable.append(workers.surviving(functools.partial(timer.run, base)))
            elif isinstance(outcome, BaseCase):
                usable.append(outcome)
            else:
                raise outcome
        except (WorkerError, UnprovedError) as error:
            unusable.append((case, error))
    if not usable:
        cause = unusable[0][1]
        if isinstance(cause, UnprovedError):
            return Verdict(decision="inconclusive", detail=f"No recorded call can check a variant: {cause}.")
        verb = "run" if workers.measured else f"compile for {workers.target.arch}"
        return Verdict(decision="failed", detail=f"The original does not {verb}: {cause}")
    copy_us = sum(each.case.calls * each.copy_us for each in usable)
    return Baseline(
        cases=tuple(sorted(usable, key=lambda each: -each.weight)),
        method=timer.method if workers.measured else None,
        bandwidth=copy_us / sum(each.weight for each in usable) if workers.measured else None,
        notes=tuple(f"The case {shapes_of(case)} is left out: {error}." for case, error in unusable),
    )


class NoBaselineError(HyperloomError):
    """The original can serve as a reference on no recorded call."""


def usable_baseline(recording: Recording, workers: Workers) -> Baseline:
    if isinstance(found := establish(recording, workers), Verdict):
        raise NoBaselineError(found.detail)
    return found


def _compile(case: Case, workers: Workers) -> BaseCase | WorkerError:
    try:
        with workers.compiler() as worker:
            limit_s = workers.build_limit_s if case.launch.entry else FIRST_RUN_LIMIT_S
            compiled = worker.ask(Compile(case, {}, Trial(), reads_ir=True), Compiled, limit_s)
            return BaseCase(
                case=case,
                resources=compiled.launches,
                updated_bytes=compiled.updated_bytes,
                wide_products=compiled.wide_products,
                compile_s=worker.last_duration_s,
            )
    except WorkerError as error:
        return error


class _OriginalTimer:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._bytes_per_us = self._import_s = 0.0
        self.method: Method = "graph"

    def preload(self, case: Case) -> None:
        """The runner needs the same imports as the compiler, and they can take longer than the compile."""
        with self._workers.runner() as worker:
            worker.preload(case)
            self._import_s = worker.last_duration_s

    def run(self, base: BaseCase) -> BaseCase:
        case = base.case
        with self._workers.runner() as worker:
            trial, surveyed = sighted_trial(case, worker, FIRST_RUN_LIMIT_S)
            # A runner that a variant has crashed imports again, within the next one's time limit.
            check_s, moved = self._import_s + worker.last_duration_s, surveyed.moved_bytes
            time_us = self._time(case, worker)
            self._bytes_per_us = self._bytes_per_us or LARGE_COPY / self._copy(LARGE_COPY, worker)
            traffic = moved + min(base.updated_bytes, surveyed.written_bytes)
            copy_us = traffic / self._bytes_per_us if traffic > LARGE_COPY else self._copy(traffic, worker)
        # What it reads of a pool is not known, and a cache's worth of writes need not reach memory.
        bound_us = max(0, surveyed.written_bytes - self._workers.target.cache) / (
            self._bytes_per_us * PEAK_OVER_COPY
        )
        found = {
            "trial": trial,
            "time_us": time_us,
            "check_s": check_s,
            "copy_us": copy_us,
            "bound_us": bound_us,
        }
        return base.model_copy(update=found)

    def _time(self, case: Case, worker: Worker) -> float:
        try:
            measured = worker.ask(Measure(case, ({},), ((0,),), 9, self.method), Measured, FIRST_RUN_LIMIT_S)
        except WorkerError as error:
            if error.failure is not Failure.CAPTURE:
                raise
            self.method = "activity"
            return self._time(case, worker)
        return typical(measured.samples_us[0])

    def _copy(self, size: int, worker: Worker) -> float:
        return worker.ask(MeasureCopy(max(size, 64)), float, FIRST_RUN_LIMIT_S)
