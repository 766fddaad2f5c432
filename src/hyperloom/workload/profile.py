"""The first run of a workload: where its GPU time goes."""

from collections.abc import Sequence
from pathlib import Path

from hyperloom.records.triage import Frame, HotKernel, LoadedLibrary, Profile, Source
from hyperloom.runtime.native.includes import graph_of
from hyperloom.runtime.wire import Activity, Definition, Findings, Plan
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.process import WorkloadError, observe
from hyperloom.workload.reach import NONE_REACHED
from hyperloom.workload.workload import Workload


def profile_workload(workload: Workload, settings: Settings, folder: RunFolder) -> Profile:
    conditions, log = workload.conditions, folder.logs / "profile.log"
    plan = Plan("profile", workload.execution, conditions.target)
    observed = observe(workload, workload.command, plan, log, settings)
    by_name: dict[str, list[Activity]] = {}
    for process in observed.processes:
        for activity in process.activities:
            by_name.setdefault(activity.name, []).append(activity)
    libraries = _libraries(observed.processes)
    if all(name.startswith(("Memcpy", "Memset")) for name in by_name) and not any(
        each.calls for each in libraries
    ):
        kind = (
            "GPU kernel"
            if conditions.measured
            else "Triton kernel or C++ extension (without a GPU, nothing else can be seen)"
        )
        causes = observed.warnings if observed.was_reached else (NONE_REACHED,)
        what = " ".join([f"launched no {kind}.", *causes]).removesuffix(".")
        raise WorkloadError(what, log, workload.command)
    total_us = sum(activity.time_us for activities in by_name.values() for activity in activities)
    kernels = [_merged(name, activities, total_us) for name, activities in by_name.items()]
    kernels.sort(key=lambda kernel: (-kernel.time_us, -kernel.calls))
    namesakes = [
        f"Several Triton functions ran as {name}; only the one launched most is optimised."
        for name, activities in by_name.items()
        if len({each.definition for each in activities if each.definition}) > 1
    ]
    return Profile(kernels=tuple(kernels), warnings=(*observed.warnings, *namesakes), libraries=libraries)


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


def _merged(name: str, activities: list[Activity], total_us: float) -> HotKernel:
    time_us = sum(activity.time_us for activity in activities)
    definition = max(activities, key=lambda each: (each.definition is not None, each.calls)).definition
    launchers = [
        Frame(path=path) for path in sorted({path for each in activities for path in each.launcher_files})
    ]
    return HotKernel(
        name=name,
        calls=sum(activity.calls for activity in activities),
        time_us=round(time_us, 3),
        share=time_us / total_us if total_us else None,
        observed=source_of(definition) if definition else None,
        launcher=next(iter(launchers), None),
        other_launchers=tuple(launchers[1:]),
    )
