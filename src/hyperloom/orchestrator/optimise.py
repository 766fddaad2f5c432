"""A whole run, from what the user asked for to its folder."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from hyperloom.agents.kernel.backends import registry
from hyperloom.agents.kernel.intake import read_inputs
from hyperloom.errors import HyperloomError, InputError
from hyperloom.orchestrator.contest import Contests
from hyperloom.orchestrator.facilities import Facilities
from hyperloom.orchestrator.given import Given
from hyperloom.orchestrator.progress import Progress
from hyperloom.orchestrator.stages import Stages
from hyperloom.records.base import Record
from hyperloom.records.run import Run
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.workload import command_workload, preset_workload, require_program


class Request(Record):
    command: tuple[str, ...] = ()
    model: str | None = None
    analysis: Path | None = None
    trace: Path | None = None
    cwd: Path | None = None
    given: tuple[Given, ...] = ()
    """Patches to judge. With these, no backend runs."""


def optimise(request: Request, settings: Settings, progress: Progress) -> tuple[Run, RunFolder]:
    _require_valid(request, settings)
    backends = [] if request.given else registry.prepare(settings)
    supplied = read_inputs(request.analysis, request.trace) if request.analysis or request.trace else None
    workload = None
    if request.model is not None:
        workload = preset_workload(request.model, settings)
    elif request.command:
        workload = command_workload(request.command, settings, request.cwd)
    folder = RunFolder.create(settings.runs_dir)
    facilities = Facilities(workload.conditions if workload else None, settings, folder, progress)
    from hyperloom.orchestrator.graph import execute  # LangGraph takes a second to import.

    with contextlib.closing(facilities), _on_interrupt(facilities.close):
        try:
            stages = Stages(workload, supplied, request.given, settings, folder, progress)
            return execute(stages, Contests(backends, facilities)), folder
        except OSError as error:
            raise HyperloomError(f"the run in {folder.path} stopped: {error}") from None


def _require_valid(request: Request, settings: Settings) -> None:
    if request.model is not None and request.command:
        raise InputError("give either --model or a command, not both")
    if request == Request():
        raise InputError(
            "nothing to run: give --model NAME, a command after --, --analysis FILE or --trace FILE"
        )
    if settings.accuracy:
        require_program(settings.accuracy, request.cwd or Path.cwd(), "the accuracy command")
    for root in (*settings.source_roots, *(each.root for each in settings.builds)):
        if not root.is_dir():
            raise InputError(f"the source root {root} is not a folder")


@contextlib.contextmanager
def _on_interrupt(stop_workers: Callable[[], None]) -> Iterator[None]:
    """LangGraph waits for its threads before it lets an interrupt through, and they wait for workers."""

    def interrupt(number: int, frame: Any) -> None:
        stop_workers()
        raise KeyboardInterrupt

    numbers = [
        each
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(each) != signal.SIG_IGN
    ]
    previous = {number: signal.signal(number, interrupt) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
