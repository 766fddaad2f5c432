"""What each opportunity could gain the whole workload, and their order."""

from collections.abc import Sequence

from hyperloom.agents.kernel.plan import steps
from hyperloom.agents.kernel.plan.floors import NEAR_FLOOR
from hyperloom.agents.kernel.plan.grouping import Grouping
from hyperloom.agents.kernel.plan.tables.aiter import Aiter
from hyperloom.records.plan import Analysis, Opportunity, Plain, Plan
from hyperloom.records.run import Dispatched
from hyperloom.records.triage import Gaps, Kernel, Profile, Triage

ASSUMED_SAVING = 0.25
"""Of the time of work that has no floor. It serves only to rank, and is never shown."""


def analysis_of(triage: Triage, profile: Profile, installed: Aiter, commands: steps.Commands) -> Analysis:
    plan = plan_of(triage.kernels, profile, installed, commands)
    return Analysis(**dict(triage) | {"warnings": (*triage.warnings, *installed.warnings)}, **dict(plan))


def plan_of(kernels: Sequence[Kernel], profile: Profile, installed: Aiter, commands: steps.Commands) -> Plan:
    gpu_us = gpu_time_us(kernels)
    whole_us = gpu_us + profile.gaps.time_us if gpu_us else None
    # Other chains hold an inner one's time as well.
    listed = [
        k
        for k in kernels
        if not (k.fusable and k.fusable.is_inner) or (isinstance(k, Dispatched) and k.patch)
    ]
    found = list(Grouping(installed, profile.vendor, commands).opportunities(listed, profile.usages))
    if profile.gaps.time_us:
        found.append(_idle(profile.gaps))
    by_name = {kernel.name: kernel for kernel in listed if kernel.takes_a_patch}
    weighed = [
        _weighed(entry, [by_name[name] for name in entry.kernels if name in by_name], gpu_us, whole_us)
        for entry in found
    ]
    return Plan(
        opportunities=tuple(sorted(weighed, key=_value, reverse=True)),
        data_sheet=installed.target.name if installed.target else None,
    )


def gpu_time_us(kernels: Sequence[Kernel]) -> float | None:
    """From the shares, since a report lists only some kernels."""
    shared = [kernel for kernel in kernels if kernel.share]
    share = sum(kernel.share or 0 for kernel in shared)
    return sum(kernel.time_us for kernel in shared) / share if share else None


def _idle(gaps: Gaps) -> Plain:
    advice, command = steps.for_gaps(gaps)
    return Plain(
        kind="idle",
        title="Idle between kernels",
        time_us=gaps.time_us,
        calls=gaps.count,
        floor_us=None if gaps.are_around_replays else gaps.before_replays_us,
        advice=advice,
        command=command,
    )


def _weighed(
    entry: Opportunity, kernels: Sequence[Kernel], gpu_us: float | None, whole_us: float | None
) -> Opportunity:
    def gain(saved_us: float) -> float | None:
        return (
            round(whole_us / (whole_us - saved_us), 4) if whole_us and saved_us < 0.999 * whole_us else None
        )

    floor_us, time_us = entry.floor_us, entry.time_us
    if kernels and kernels[0].fusable and gpu_us:
        floor_us = max(0, time_us - kernels[0].fusable.saving * gpu_us)
    saved_us = [
        each.time_us * (1 - 1 / each.speedup)
        for each in kernels
        if isinstance(each, Dispatched) and each.patch and each.speedup
    ]
    figures = {
        "time_us": round(time_us, 3),
        "floor_us": None if floor_us is None else round(floor_us, 3),
        "is_near_floor": bool(floor_us and floor_us >= NEAR_FLOOR * time_us),
        "share": time_us / whole_us if whole_us else None,
        "gain_at_best": gain(time_us - (floor_us or 0)),
        "gain_achieved": gain(sum(saved_us)) if saved_us else None,
    }
    return entry.model_copy(update=figures)


def _value(entry: Opportunity) -> float:
    return entry.time_us * ASSUMED_SAVING if entry.floor_us is None else entry.time_us - entry.floor_us
