"""The original on each recorded case, before any variant is tried."""

from concurrent.futures import ThreadPoolExecutor

from hyperloom.judge.statistics import typical
from hyperloom.judge.worker import WorkerError
from hyperloom.judge.workers import Workers
from hyperloom.records.judging import BaseCase, Baseline, Recording, Verdict
from hyperloom.runtime.requests import (
    Check,
    Checked,
    Compile,
    Compiled,
    Copied,
    Measure,
    MeasureCopy,
    Measured,
    Method,
)
from hyperloom.runtime.wire import Case

FIRST_RUN_LIMIT_S = 900
"""Long enough for a framework's import and a cold JIT build."""
LARGEST_COPY = 4 << 30


class BlindError(Exception):
    pass


def shapes_of(case: Case) -> str:
    tensors = [each for each in case.launch.tensors.values() if len(each.shape) > 1]
    shown = dict.fromkeys(each for each in tensors or case.launch.tensors.values() if "float" in each.dtype)
    listed = list(shown or case.launch.tensors.values())[:4]
    return ", ".join(f"{each.dtype}[{'x'.join(map(str, each.shape))}]" for each in listed)


def establish(recording: Recording, workers: Workers) -> Baseline | Verdict:
    """Returns a verdict at once if the original cannot serve as a reference on any case."""
    with ThreadPoolExecutor(workers.width) as pool:
        compiled = list(pool.map(lambda case: _compile(case, workers), recording.cases))
    survey = _Survey(workers)
    usable: list[BaseCase] = []
    unusable: list[tuple[Case, Exception]] = []
    for case, outcome in zip(recording.cases, compiled, strict=True):
        try:
            if workers.measured:
                usable.append(survey.run(outcome if isinstance(outcome, BaseCase) else BaseCase(case=case)))
            elif isinstance(outcome, BaseCase):
                usable.append(outcome)
            else:
                raise outcome
        except (WorkerError, BlindError) as error:
            unusable.append((case, error))
    if not usable:
        cause = unusable[0][1]
        if isinstance(cause, BlindError):
            return Verdict(decision="inconclusive", detail=f"No recorded call can check a variant: {cause}.")
        verb = "run" if workers.measured else f"compile for {workers.target.arch}"
        return Verdict(decision="failed", detail=f"The original does not {verb}: {cause}")
    return Baseline(
        cases=tuple(sorted(usable, key=lambda each: -each.weight)),
        small_cases=recording.small_cases,
        method=survey.method if workers.measured else None,
        bandwidth=survey.copy_us / sum(each.weight for each in usable) if workers.measured else None,
        notes=tuple(f"The case {shapes_of(case)} is left out: {error}." for case, error in unusable),
    )


def _compile(case: Case, workers: Workers) -> BaseCase | WorkerError:
    try:
        with workers.compiler() as worker:
            compiled = worker.ask(Compile(case, {}), Compiled, FIRST_RUN_LIMIT_S)
            return BaseCase(case=case, resources=compiled.launches, compile_s=worker.last_duration_s)
    except WorkerError as error:
        return error


class _Survey:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self.method: Method = "graph"
        self.copy_us = 0.0

    def run(self, base: BaseCase) -> BaseCase:
        case = base.case
        with self._workers.runner() as worker:
            checked = worker.ask(Check(case, {}), Checked, FIRST_RUN_LIMIT_S)
            check_s = worker.last_duration_s
            if checked.blind:
                raise BlindError(checked.blind)

            def measure() -> Measured:
                return worker.ask(Measure(case, ({},), ((0,),), 9, self.method), Measured, FIRST_RUN_LIMIT_S)

            try:
                measured = measure()
            except WorkerError as error:
                if not str(error).startswith("CaptureError"):
                    raise
                self.method = "activity"
                measured = measure()
            size = min(max(checked.moved_bytes, 64), LARGEST_COPY)
            copy = worker.ask(MeasureCopy(size), Copied, FIRST_RUN_LIMIT_S)
        self.copy_us += case.calls * copy.time_us * max(1, checked.moved_bytes / size)
        return base.model_copy(update={"time_us": typical(measured.samples_us[0]), "check_s": check_s})
