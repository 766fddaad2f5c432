"""Gathers a diagnosis from the workers."""

from hyperloom.agents.kernel.diagnosis.footprint import footprints
from hyperloom.agents.kernel.diagnosis.roofline import roofline
from hyperloom.judge.baseline import shapes_of
from hyperloom.judge.worker import WorkerError
from hyperloom.judge.workers import Workers
from hyperloom.records.diagnosis import Diagnosis
from hyperloom.records.judging import BaseCase
from hyperloom.runtime.requests import Build, Inspect, Inspected, Overlay

PATIENCE_S = 120


def diagnose(
    base: BaseCase, overlay: Overlay, workers: Workers, *, time_us: float | None = None
) -> Diagnosis:
    """Of the original if `overlay` is empty, or else of a variant, whose time the caller supplies."""
    notes: list[str] = []
    builds: tuple[Build, ...] = ()
    try:
        with workers.compiler() as worker:
            request = Inspect(base.case, overlay, base.trial)
            builds = worker.ask(request, Inspected, PATIENCE_S + 8 * base.compile_s).builds
    except WorkerError as error:
        notes.append(f"It could not be compiled: {error}")
    return Diagnosis(
        function=base.case.launch.kernel.function,
        shapes=shapes_of(base.case),
        target=workers.target,
        time_us=time_us if time_us or overlay else base.time_us,
        roofline=roofline(builds, workers.target, notes) if builds else None,
        footprints=footprints(builds, workers.target),
        notes=tuple(dict.fromkeys(notes)),
    )
