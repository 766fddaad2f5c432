"""A whole run, from what the user asked for to its folder."""

import contextlib
import shlex
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from hyperloom.agents.kernel.backends import registry
from hyperloom.agents.kernel.intake import read_inputs
from hyperloom.commands.interrupts import on_interrupt
from hyperloom.configuration import require_source_roots
from hyperloom.errors import HyperloomError, InputError, StoppedError
from hyperloom.keys import HIDDEN
from hyperloom.orchestrator.contest import Contests
from hyperloom.orchestrator.context import RunContext
from hyperloom.orchestrator.gemms import require_default_gemms
from hyperloom.orchestrator.progress import Progress
from hyperloom.orchestrator.request import Begun, Request
from hyperloom.orchestrator.stages import Stages
from hyperloom.records.run import Run
from hyperloom.records.triage import Profile
from hyperloom.settings import Settings
from hyperloom.store.run_folder import REQUEST, RunFolder
from hyperloom.workload.engines import engine_workload
from hyperloom.workload.workload import (
    Workload,
    command_workload,
    preset_workload,
    require_program,
    require_same_machine,
)


def optimise(request: Request, settings: Settings, progress: Progress) -> tuple[Run, RunFolder]:
    _require_valid(request, settings)
    backends, supplied = _prepare(request, settings)
    begun = Begun(cwd=Path.cwd(), request=request, settings=settings, workload=_workload(request, settings))
    if backends and begun.workload:
        registry.require_gpu(settings, begun.workload.conditions.measured)
    if begun.workload and any(each.gemm_key for each in request.given):
        require_default_gemms(begun.workload)
    try:
        stored = begun.as_json()
    except ValueError:
        raise InputError(
            "the command, an option or the working folder has bytes that are not UTF-8"
        ) from None
    folder = RunFolder.create(settings.runs_dir)
    with folder.held():
        try:
            folder.write(REQUEST, stored)
        except OSError as error:  # Without its request, the run could not be resumed.
            shutil.rmtree(folder.path, ignore_errors=True)
            raise InputError(
                f"cannot write to {settings.runs_dir}: {error.strerror}; pass --runs-dir"
            ) from None
        with _stopping(folder, progress):
            return _carry_on(begun, backends, supplied, folder, progress), folder


def resume(folder: RunFolder, progress: Progress) -> Run:
    if folder.is_finished:
        return folder.load()
    begun = folder.record(REQUEST, Begun)
    if Path.cwd() != begun.cwd:
        raise InputError(
            f"the run began in {begun.cwd}, and its paths start there; resume it from that folder"
        )
    with folder.held():
        backends, supplied = _prepare(begun.request, begun.settings)
        if begun.workload:
            require_same_machine(begun.workload)
        with _stopping(folder, progress):
            folder.make_private()
            return _carry_on(begun, backends, supplied, folder, progress)


def command_of(folder: RunFolder) -> tuple[str, ...]:
    """A finished run's command with its keys, which only the private request holds."""
    conditions = folder.load().conditions
    command = conditions.command if conditions else ()
    if not any(HIDDEN in word for word in command):
        return command
    with contextlib.suppress(InputError):
        if workload := folder.record(REQUEST, Begun).workload:
            return workload.command
    raise InputError(
        f"the run's command has a key, and its {REQUEST} is missing or private; give the command after --"
    )


def _prepare(request: Request, settings: Settings) -> tuple[list[registry.Backend], Profile | None]:
    """Whatever is missing shows here, before the workload starts."""
    backends = [] if request.given else registry.prepare(settings)
    if settings.ray:
        from hyperloom.judge.pool.ray.cluster import connect

        connect(settings.ray)
    is_supplied = request.analysis or request.trace
    return backends, read_inputs(request.analysis, request.trace) if is_supplied else None


def _workload(request: Request, settings: Settings) -> Workload | None:
    if request.model is None:
        flags = request.eager_flags, request.recording_flags
        return command_workload(request.command, settings, request.cwd, *flags) if request.command else None
    if request.serving:
        return engine_workload(request.model, request.serving, request.command, settings)
    return preset_workload(request.model, settings)


def _carry_on(
    begun: Begun,
    backends: Sequence[registry.Backend],
    supplied: Profile | None,
    folder: RunFolder,
    progress: Progress,
) -> Run:
    from hyperloom.orchestrator.graph import execute  # LangGraph takes a second to import.

    workload, settings = begun.workload, begun.settings
    context = RunContext(workload.conditions if workload else None, settings, folder, progress)
    stages = Stages(workload, supplied, begun.request.given, settings, folder, progress, context.warnings)
    with contextlib.closing(context), on_interrupt(lambda _: context.close()):
        return execute(stages, Contests(backends, context))


def _require_valid(request: Request, settings: Settings) -> None:
    if request.serving and request.model is None:
        raise InputError("--framework needs --model: a path, an id, or a preset's name")
    if request.model is not None and request.command and not request.serving:
        raise InputError("give either --model or a command, not both")
    if request == Request():
        raise InputError(
            "nothing to run: give --model NAME, a command after --, --analysis FILE or --trace FILE"
        )
    if (settings.accuracy or settings.metric) and settings.validation_pairs == 0:
        raise InputError("--metric and --accuracy need --validate with 2 pairs or more")
    if settings.accuracy:
        require_program(settings.accuracy, request.cwd or Path.cwd(), "the accuracy command")
    require_source_roots(settings)


@contextlib.contextmanager
def _stopping(folder: RunFolder, progress: Progress) -> Iterator[None]:
    way_on = f"`hyperloom run --resume {shlex.quote(str(folder.path))}` goes on from there"
    try:
        yield
    except (OSError, sqlite3.OperationalError, StoppedError) as error:
        raise HyperloomError(f"the run stopped: {error}; {way_on}") from None
    except KeyboardInterrupt:
        progress.done("run", f"interrupted; {way_on}")
        raise
