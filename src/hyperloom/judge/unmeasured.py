"""What can be learnt of a variant without its GPU: the compiler's verdict, and the interpreter's."""

from collections.abc import Sequence

from hyperloom.judge.guards import forced_overlays, overlay_of
from hyperloom.judge.worker import TooSlowError, Worker, WorkerError
from hyperloom.patches.diff import Patched
from hyperloom.runtime.requests import Check, Checked, Resources
from hyperloom.runtime.wire import Case, Target

INTERPRETER_LIMIT_S = 120
REGISTERS_PER_UNIT = {"hip": 131072, "cuda": 65536}
WARPS_PER_UNIT = {"hip": 32, "cuda": 64}


class WrongError(Exception):
    """The variant ran, and disagrees with the original."""


class UnfitError(Exception):
    """The variant is not worth running on the target."""


def require_fit(launches: Sequence[Resources], target: Target, allowed_spills: float) -> None:
    memory = "LDS" if target.backend == "hip" else "shared memory"
    for launch in launches:
        if launch.shared_memory > target.shared_memory:
            raise UnfitError(f"it needs {launch.shared_memory} bytes of {memory}, of {target.shared_memory}")
    if (spills := sum(launch.spills for launch in launches)) > allowed_spills:
        raise UnfitError(f"it spills {spills} registers")


def promise(launches: Sequence[Resources], target: Target) -> float:
    """Orders variants that cannot be timed: the share of units busy, times the share of work resident."""
    worst = 1.0
    for launch in launches:
        resident = min(
            REGISTERS_PER_UNIT[target.backend] // max(1, launch.registers * launch.warps * target.warp_size),
            target.shared_memory // max(1, launch.shared_memory),
            WARPS_PER_UNIT[target.backend] // launch.warps,
        )
        per_unit = max(1, launch.programs) / target.compute_units
        worst = min(worst, min(1, per_unit) * min(1, resident / per_unit))
    return worst


def interpret(files: Sequence[Patched], cases: Sequence[Case], force: bool, worker: Worker) -> str | None:
    """Returns None if the changed code ran and agreed, or else why it is not checked."""
    reasons, usable = [], []
    for case in cases:
        try:
            original = worker.ask(Check(case, {}), Checked, INTERPRETER_LIMIT_S)
        except WorkerError as error:
            reasons.append(f"the interpreter cannot run the original ({error})")
            if isinstance(error, TooSlowError):
                break
        else:
            reasons += [original.blind] if original.blind else []
            usable += [] if original.blind else [case]
    if not usable:
        return reasons[0] if reasons else "there is no case small enough for the interpreter"
    changes = set()
    for overlay in [overlay_of(files), *(forced_overlays(files) if force else ())]:
        for case in usable:
            checked = worker.ask(Check(case, overlay), Checked, INTERPRETER_LIMIT_S)
            if checked.mismatch:
                raise WrongError(checked.mismatch)
            changes.add(checked.change)
    if "code" in changes:
        return None
    if "options" in changes:
        return "it changes only launch options, which the interpreter ignores"
    return "the changed launch did not run on any case"
