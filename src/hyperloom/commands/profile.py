"""From a workload to the diagnosis of one of its kernels. It leaves no run behind."""

import difflib
import tempfile
from collections.abc import Sequence
from pathlib import Path

from hyperloom.agents.kernel.diagnosis.cycles import MOST_EVENTS
from hyperloom.agents.kernel.diagnosis.diagnoser import RangeError, diagnose
from hyperloom.agents.kernel.diagnosis.instrument import Instrumented, instrument
from hyperloom.agents.kernel.intake.files import os_errors_as_input_errors, read_text
from hyperloom.configuration import require_source_roots
from hyperloom.errors import HyperloomError, InputError
from hyperloom.judge.journal import Journal
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.session import Session
from hyperloom.orchestrator.progress import Progress
from hyperloom.records.diagnosis import Diagnosis, KernelProfile, LineRange
from hyperloom.records.judging import Baseline
from hyperloom.records.triage import HotKernel
from hyperloom.runtime.ir import IrError
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.text import counted
from hyperloom.workload.capture import Wanted, capture
from hyperloom.workload.profile import profile_workload
from hyperloom.workload.workload import Workload, command_workload, preset_workload

MOST_CASES = 3
MOST_NAMED = 8
SUBJECT = "workload"


def instrument_file(path: Path, ranges: Sequence[LineRange]) -> Instrumented:
    with os_errors_as_input_errors():
        text = read_text(path)
    try:
        return instrument(text, ranges)
    except IrError as error:
        raise InputError(f"{path}: {error}") from None


def profile_kernel(
    command: Sequence[str],
    model: str | None,
    name: str | None,
    ranges: Sequence[LineRange],
    settings: Settings,
    progress: Progress,
) -> KernelProfile:
    workload = _workload(command, model, settings)
    conditions = workload.conditions
    with tempfile.TemporaryDirectory(prefix="hyperloom-", ignore_cleanup_errors=True) as scratch:
        folder = RunFolder.create(Path(scratch))
        progress.stage(SUBJECT, "profiling")
        profile = profile_workload(workload, settings, folder)
        wanted = _choose(profile.kernels, name)
        progress.stage(SUBJECT, f"recording calls to {wanted.function}")
        captured = capture(workload, [wanted], settings, folder)
        if not captured.host or not (recording := captured.recordings.get(wanted.function)):
            raise HyperloomError(f"{wanted.function} was not recorded: {captured.missed[wanted.function]}")
        progress.stage(SUBJECT, f"diagnosing {wanted.function}")
        with Session.start(
            captured.host, recording, conditions, settings, Journal(folder, SUBJECT)
        ) as session:
            cases, notes = _diagnose(session.baseline, session.tools.workers, ranges)
        progress.done(SUBJECT, f"diagnosed {counted(len(cases), 'case')}")
    if name is None and not conditions.measured and len(profile.kernels) > 1:
        others = [each.name for each in profile.kernels if each.name != wanted.function][:MOST_NAMED]
        notes += (
            f"Without a GPU, the most launched kernel is taken. --kernel also takes {', '.join(others)}.",
        )
    return KernelProfile(
        workload=conditions.workload,
        measured=conditions.measured,
        cases=cases,
        warnings=tuple(dict.fromkeys(profile.warnings + captured.warnings + recording.notes + notes)),
    )


def _workload(command: Sequence[str], model: str | None, settings: Settings) -> Workload:
    if bool(command) == (model is not None):
        raise InputError("give one of --model NAME, a command after --, and --ttgir FILE")
    require_source_roots(settings)
    return command_workload(command, settings) if model is None else preset_workload(model, settings)


def _choose(kernels: Sequence[HotKernel], name: str | None) -> Wanted:
    known = [(each, each.observed) for each in kernels if each.observed]
    for kernel, source in known:
        if name in (None, kernel.name, source.function):
            return Wanted(function=source.function, path=source.path, calls=kernel.calls, is_profiled=True)
    if not known:
        raise InputError("the workload launched no Triton kernel from Python, and only those can be profiled")
    names = list(dict.fromkeys(source.function for _, source in known))
    nearest = difflib.get_close_matches(name or "", names, MOST_NAMED, 0)
    more = f" and {len(names) - len(nearest)} more" if len(names) > len(nearest) else ""
    raise InputError(f"the workload launched no Triton kernel {name!r}; it has {', '.join(nearest)}{more}")


def _diagnose(
    baseline: Baseline, workers: Workers, ranges: Sequence[LineRange]
) -> tuple[tuple[Diagnosis, ...], tuple[str, ...]]:
    shown, notes = baseline.cases[:MOST_CASES], baseline.notes
    if len(baseline.cases) > len(shown):
        notes += (f"These are the {len(shown)} heaviest of {len(baseline.cases)} cases.",)
    try:
        found = [diagnose(each, {}, workers, ranges=ranges, most_events=MOST_EVENTS) for each in shown]
        return tuple(found), notes
    except RangeError as error:
        raise InputError(f"{shown[0].case.launch.kernel.function}: {error}") from None
