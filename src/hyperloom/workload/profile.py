"""The first run of a workload: where its GPU time goes."""

import dataclasses
import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from hyperloom.parsing.dtypes import dtype_name
from hyperloom.records.triage import (
    Argument,
    Frame,
    HotKernel,
    LoadedLibrary,
    OperatorCall,
    Profile,
    Source,
    Usage,
)
from hyperloom.runtime.findings import ATEN_KERNEL, Activity, Findings, Plan
from hyperloom.runtime.native.includes import graph_of
from hyperloom.runtime.wire import Definition
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.chains.finding import find_chains
from hyperloom.workload.chains.uses import Costs, Use, uses_of
from hyperloom.workload.process import Observed, WorkloadError, observe
from hyperloom.workload.reach import NONE_REACHED
from hyperloom.workload.workload import Workload

WATCH_FAULT = rb"(?i)dispatch_?mode|__torch_dispatch__"
NOTABLE_SET_UP = 0.01
LOST_IN_GRAPHS = (
    "this machine's profiler loses kernels that a graph launches (see `hyperloom doctor --self-test`)"
)
NO_CHAINS = (
    "Chains are statements inside a function that run at least twice, under `torch.no_grad()` and outside "
    "torch.compile, with `fuse` among the backends."
)


def profile_workload(
    workload: Workload,
    settings: Settings,
    folder: RunFolder,
    finds_chains: bool = False,
    known: Sequence[HotKernel] = (),
    finds_gemms: bool = False,
) -> Profile:
    """`known` are chains that an earlier run found."""
    conditions, log = workload.conditions, folder.logs / "profile.log"
    # An engine replays graphs of compiled code, and its eager operators are those of its warm-up.
    may_watch = not conditions.eager_flags and not workload.only_makes_inputs
    finds_chains &= may_watch
    watches = finds_chains or (finds_gemms and may_watch and conditions.measured)
    plan = Plan("profile", workload.execution, conditions.target, watches_operators=watches)
    if conditions.misses_graph_kernels:
        workload = workload.model_copy(update={"command": (*workload.command, *conditions.eager_flags)})
    observed = _observed(workload, plan, log, settings)
    uses: list[Use] = []
    launched: list[tuple[Activity, Use | None]] = []
    for process in observed.processes:
        uses += (own := uses_of(process))
        launched += [(each, None if each.use is None else own[each.use]) for each in process.activities]
    steady = [(each, use) for each, use in launched if not (use and use.is_set_up)] or launched
    total_us = sum(each.time_us for each, _ in steady)
    chains = _chains(workload, observed.processes, uses, total_us) if finds_chains else {}
    chains.update({each: [] for each in known})
    libraries = _libraries(observed.processes)
    is_idle = all(each.name.startswith(("Memcpy", "Memset")) for each, _ in launched)
    if is_idle and not chains and not any(each.calls for each in libraries):
        kind = (
            "GPU kernel"
            if conditions.measured
            else "Triton kernel, C++ extension or torch chain (without a GPU, nothing else can be seen)"
        )
        causes = observed.warnings if observed.was_reached else (NONE_REACHED,)
        advice = [NO_CHAINS] if any(each.is_work or each.seen.obstacle for each in uses) else []
        what = " ".join([f"launched no {kind}.", *causes, *advice]).removesuffix(".")
        raise WorkloadError(what, log, workload.command)
    by_name = _by_name(steady, {use for own in chains.values() for use in own})
    kernels = [*(_merged(name, own, total_us) for name, own in by_name.items()), *chains]
    kernels.sort(
        key=lambda kernel: (-kernel.time_us, -kernel.fusable.saving if kernel.fusable else -1, -kernel.calls)
    )
    warnings = []
    if conditions.misses_graph_kernels and conditions.eager_flags:
        warnings.append(f"The engine was profiled without its graphs, since {LOST_IN_GRAPHS}.")
    if conditions.misses_graph_kernels and any(process.replays_graphs for process in observed.processes):
        warnings.append(f"Kernels in graphs may rank too low or be missing, since {LOST_IN_GRAPHS}.")
    if (set_up_us := sum(each.time_us for each, _ in launched) - total_us) > NOTABLE_SET_UP * total_us:
        warnings.append(
            f"{set_up_us / 1000:.1f} ms of GPU time is left out as set-up: torch operators that built a "
            "module, or that ran just once and outside any module."
        )
    if finds_chains and not chains and not any(each.observed for each in kernels) and not libraries:
        warnings.append(f"It has no chain to fuse. {NO_CHAINS}")
    return Profile(
        kernels=tuple(kernels),
        warnings=(*observed.warnings, *warnings),
        libraries=libraries,
        usages=tuple(_usages(by_name)),
    )


def _usages(by_name: Mapping[str, Sequence[tuple[Activity, Use | None]]]) -> Iterator[Usage]:
    """The kernels whose operator's shapes are known."""
    shaped = [
        (name, each, use) for name, own in by_name.items() for each, use in own if use and use.seen.arguments
    ]
    launches = Counter[Use]()
    for _, activity, use in shaped:
        launches[use] += activity.calls
    for name, activity, use in shaped:
        arguments = tuple(
            Argument(shape=each.shape, strides=each.strides, dtype=dtype_name(each.dtype), value=each.value)
            for each in use.seen.arguments
        )
        count = max(1, round(launches[use] / use.seen.calls))
        call = OperatorCall(name=use.seen.operator, arguments=arguments, launches=count)
        yield Usage(kernel=name, calls=activity.calls, time_us=activity.time_us, operators=(call,))


def _observed(workload: Workload, plan: Plan, log: Path, settings: Settings) -> Observed:
    """Some code refuses to run while its operators are watched. Its kernels can still be tuned."""
    try:
        return observe(workload, workload.command, plan, log, settings)
    except WorkloadError as error:
        if not plan.watches_operators or not re.search(WATCH_FAULT, log.read_bytes()):
            raise
        kept = log.replace(log.with_name("profile-operators.log"))
        note = f"No chain is sought: with its operators watched, the workload {error.what}. See {kept.name}."
    plain = observe(
        workload, workload.command, dataclasses.replace(plan, watches_operators=False), log, settings
    )
    return plain.model_copy(update={"warnings": (*plain.warnings, note)})


def _chains(
    workload: Workload, processes: Sequence[Findings], uses: Sequence[Use], total_us: float
) -> dict[HotKernel, list[Use]]:
    costs = Costs(workload.conditions.target, any(each.time_us for each in uses))
    if not costs.is_measured:
        total_us = costs.of(each for each in uses if not each.is_set_up)
    folders = {os.path.realpath(Path(each.host.cwd, entry)) for each in processes for entry in each.host.path}
    return find_chains(uses, costs, total_us, folders) if total_us else {}


def _by_name(
    launched: Sequence[tuple[Activity, Use | None]], in_chains: Collection[Use]
) -> dict[str, list[tuple[Activity, Use | None]]]:
    """ATen's kernels serve many operators, so theirs are the operator's name and that of its caller."""
    by_name: dict[str, list[tuple[Activity, Use | None]]] = {}
    for activity, use in launched:
        if use and use in in_chains:
            continue
        name = activity.name
        if use and use.stack and ATEN_KERNEL in name:
            name = f"{use.seen.operator} in {use.stack[-1].function}"
        by_name.setdefault(name, []).append((activity, use))
    return by_name


def source_of(definition: Definition) -> Source:
    return Source(path=Path(definition.path), line=definition.line, function=definition.function)


def _libraries(processes: Sequence[Findings]) -> tuple[LoadedLibrary, ...]:
    return tuple(
        LoadedLibrary(
            route=library.route.replace("aiter_template", "aiter_jit"),
            files=[path.resolve() for path in graph_of(library) if str(path) not in library.generated],
            calls=sum(process.library_calls.get(name, 0) for process in processes),
        )
        for name, library in {each.name: each for process in processes for each in process.libraries}.items()
    )


def _merged(name: str, launched: list[tuple[Activity, Use | None]], total_us: float) -> HotKernel:
    activities = [activity for activity, _ in launched]
    hottest, use = max(launched, key=lambda each: each[0].time_us)
    time_us = sum(activity.time_us for activity in activities)
    definition = max(activities, key=lambda each: (each.definition is not None, each.calls)).definition
    places = {(at.path, at.line, at.function) for each in activities for at in each.launchers}
    launchers = [Frame(path=path, line=line, function=function) for path, line, function in sorted(places)]
    operation = symbol = None
    if use and hottest.name != name:
        operation, symbol, place = use.seen.operator, hottest.name, use.stack[-1]
        launchers = [Frame(path=place.path, line=place.line, function=place.function)]
    return HotKernel(
        operation=operation,
        symbol=symbol,
        name=name,
        calls=sum(activity.calls for activity in activities),
        time_us=round(time_us, 3),
        share=time_us / total_us if total_us else None,
        observed=source_of(definition) if definition else None,
        launcher=next(iter(launchers), None),
        other_launchers=tuple(launchers[1:]),
    )
