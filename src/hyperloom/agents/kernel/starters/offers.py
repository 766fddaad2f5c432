"""For each kernel, a script that has been seen to reach its launch, or why there is none."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.agents.kernel.starters.binding import UnboundError, bind
from hyperloom.agents.kernel.starters.callees import callees_of
from hyperloom.agents.kernel.starters.script import script_of
from hyperloom.records.triage import Argument, Kernel, OperatorCall, Usage
from hyperloom.runtime.findings import StarterTrial
from hyperloom.runtime.wire import Target
from hyperloom.settings import Settings
from hyperloom.workload.trials import faults_of

MOST_CALLS = 4
MOST_ROUNDS = 20
MOST_SCRIPTS = 3
"""That are tried for one kernel."""


@dataclass(frozen=True)
class Starter:
    script: str | None
    remark: str = ""


def starters_for(
    kernels: Sequence[Kernel], usages: Sequence[Usage], target: Target, settings: Settings, logs: Path
) -> dict[int, Starter]:
    """By position, for the kernels that are written in Python."""
    drafts = {
        position: (kernel.source.function, list(_drafts(kernel, usages)))
        for position, kernel in enumerate(kernels)
        if kernel.source and kernel.source.path.suffix == ".py"
    }
    scripts = {
        position: [StarterTrial(function, each.script) for each in own if each.script][:MOST_SCRIPTS]
        for position, (function, own) in drafts.items()
    }
    faults = faults_of([trial for own in scripts.values() for trial in own], target, settings, logs)
    return {
        position: _best(own, faults) if own else drafts[position][1][0] for position, own in scripts.items()
    }


def _best(trials: Sequence[StarterTrial], faults: dict[StarterTrial, str]) -> Starter:
    for trial in trials:
        if trial not in faults:
            return Starter(trial.script, "its starter script could not be tried: see logs/starters.log")
        if not faults[trial]:
            return Starter(trial.script)
    return _none(f"its trial failed: {faults[trials[0]]}")


def _none(why: str) -> Starter:
    return Starter(None, f"no starter script, as {why}")


def _drafts(kernel: Kernel, usages: Sequence[Usage]) -> Iterator[Starter]:
    """At least one."""
    assert kernel.source
    operator, calls = _calls_of(kernel, usages)
    if not calls:
        yield _none("the input has no shapes for it")
        return
    frames = [each for each in (kernel.launcher, *kernel.callers, *kernel.other_launchers) if each]
    is_own = operator in ("", kernel.name, kernel.source.function)
    callees = callees_of(kernel.source, frames)
    for callee, is_launcher in sorted(callees, key=lambda each: each[0].name != operator.rpartition("::")[2]):
        if callee.stands_for(operator) or (is_own and is_launcher):
            try:
                bound = [bind(callee, arguments) for arguments in calls]
                yield Starter(script_of(callee, bound, max(2, min(kernel.calls, MOST_ROUNDS))))
            except UnboundError as error:
                yield _none(f"`{callee.name}` cannot be called: {error}")
    yield _none(
        "no top-level function launches it"
        if is_own
        else f"the input has the shapes of {operator}, and not of a function that launches it"
    )


def _calls_of(kernel: Kernel, usages: Sequence[Usage]) -> tuple[str, list[tuple[Argument, ...]]]:
    """The hottest operator with shapes, and its hottest calls."""
    times = Counter[OperatorCall]()
    for usage in usages:
        if usage.kernel == kernel.name and usage.operators and usage.operators[0].tensors:
            times[usage.operators[0]] += usage.time_us  # type: ignore[assignment]
    calls = [call for call, _ in times.most_common()] or [
        OperatorCall(name=kernel.operation or "", arguments=[Argument(**dict(each)) for each in operands])
        for operands in kernel.shapes
    ]
    name = calls[0].name if calls else ""
    return name, list(dict.fromkeys(call.arguments for call in calls if call.name == name))[:MOST_CALLS]
