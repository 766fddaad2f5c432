"""The second run of a workload: real calls to the hot kernels' launchers."""

import dataclasses
from collections.abc import Iterable, Sequence
from pathlib import Path

from hyperloom.patches.diff import digest
from hyperloom.patches.folder import Group
from hyperloom.patches.outlining import with_calls
from hyperloom.records.base import Record
from hyperloom.records.judging import Recording
from hyperloom.runtime.findings import Execution, Findings, Plan, Tally
from hyperloom.runtime.native.includes import graph_of
from hyperloom.runtime.wire import Case, Chain, Definition, Host, Library
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.process import Observed, WorkloadError, observe
from hyperloom.workload.workload import Workload

SEEN_FRACTION = 0.1
"""If the recording run sees fewer of the profile's calls than this, what it saw was a warm-up."""


class Wanted(Record):
    function: str
    path: Path | None
    calls: int
    is_profiled: bool
    """Whether `calls` was counted in this very workload."""
    native: Definition | None = None
    """For a kernel that is not Triton's."""
    chain: Chain | None = None
    launchers: tuple[Definition, ...] = ()


class Capture(Record):
    recordings: dict[str, Recording]
    missed: dict[str, str]
    """Why each of the other functions has no recording."""
    host: Host | None
    warnings: tuple[str, ...]
    sources: dict[str, str | None] = {}
    """The digest of each file that the recorded calls run."""
    choosers: dict[str, Recording] = {}
    """The calls of the launcher's caller, for a kernel whose config that caller takes from a table."""

    def changed_source(self) -> str | None:
        return next((path for path, known in self.sources.items() if digest(Path(path)) != known), None)


def capture(
    workload: Workload,
    wanted: Sequence[Wanted],
    settings: Settings,
    folder: RunFolder,
    records_choosers: bool = False,
) -> Capture:
    def record(
        command: Sequence[str], execution: Execution, log: str, chains: Sequence[Chain] = ()
    ) -> Observed:
        names = tuple(each.function for each in wanted if not each.chain)
        natives = tuple(each.native for each in wanted if each.native)
        plan = Plan(
            "record",
            execution,
            workload.conditions.target,
            names,
            settings.capture_cap_mb << 20,
            launchers=tuple(launcher for kernel in wanted for launcher in kernel.launchers),
            natives=natives,
            chains=tuple(chains),
            records_choosers=records_choosers,
        )
        moved = [Group(with_calls(chains))]
        return observe(workload, command, plan, folder.logs / log, settings, folder.blobs, moved)

    command = (*workload.command, *(workload.conditions.recording_flags or workload.conditions.eager_flags))
    chains = [each.chain for each in wanted if each.chain]
    try:
        full = record(command, workload.execution, "capture-chains.log" if chains else "capture.log", chains)
    except WorkloadError as error:
        if not chains:
            raise
        full = record(command, workload.execution, "capture.log")
        note = f"No chain is fused: with them moved, the workload {error.what}. See capture-chains.log."
        full = full.model_copy(update={"warnings": (*full.warnings, note)})
    small = (
        record(workload.small_command, "interpret", "capture-small.log") if workload.small_command else None
    )
    recordings, choosers, missed = {}, {}, {}
    for kernel in wanted:
        tally = _tally(full.processes, kernel.function)
        cases = _cases(full.processes, kernel, "")
        if reason := _obstacle(kernel, tally, cases):
            missed[kernel.function] = reason
            continue
        scale = kernel.calls / (tally.launches + tally.warm_up) if kernel.calls and not kernel.chain else 1
        notes = _notes(_tally([_busiest(full.processes, kernel.function)], kernel.function), cases)
        recording = Recording.of(cases, scale, notes)
        chosen = _cases(full.processes, kernel, "chooser-", of_choosers=True)
        if small:  # The others hold shapes alone, so none can be held back.
            tiny = () if kernel.chain else Recording.of(_cases(small.processes, kernel, "small-")).cases
            recording = recording.model_copy(update={"small_cases": tiny, "held_back": ()})
        elif any(case.calls for case in chosen):
            name = chosen[0].callee.name
            note = f"`{name}` chooses the config from a table, so its calls are judged and timed whole."
            choosers[kernel.function] = Recording.of(chosen, scale, (note, *_resampled(chosen)))
        recordings[kernel.function] = recording
    recorded = [*recordings.values(), *choosers.values()]
    prune(folder.blobs, recorded)
    warnings = full.warnings + (small.warnings if small else ())
    return Capture(
        recordings=recordings,
        missed=missed,
        host=_host(full.processes),
        warnings=warnings,
        sources=digests_of(case for each in recorded for case in each.cases),
        choosers=choosers,
    )


def digests_of(cases: Iterable[Case]) -> dict[str, str | None]:
    return {str(path): digest(path) for path in sorted(sources_of(cases))}


def sources_of(cases: Iterable[Case]) -> set[Path]:
    paths, libraries = set[Path](), list[Library]()
    for case in cases:
        launch = case.launch
        if case.callee.kind == "gemm":
            continue
        if not launch.entry:
            paths.update(Path(each.path) for each in (launch.kernel, *launch.helpers))
            if case.callee.is_function:
                paths.add(Path(case.site.path))
            paths.update(map(Path, case.callee.picker.files if case.callee.picker else ()))
        elif launch.entry.library not in libraries:
            libraries.append(launch.entry.library)
    return paths.union(*map(graph_of, libraries))


def _busiest(processes: Sequence[Findings], function: str) -> Findings:
    """Ranks repeat each other's work, so one process stands for all."""
    return max(processes, key=lambda process: process.tallies.get(function, Tally()).launches)


def _tally(processes: Sequence[Findings], function: str) -> Tally:
    tallies = [process.tallies.get(function, Tally()) for process in processes]
    obstacle = next((tally.obstacle for tally in tallies if tally.obstacle), None)
    return Tally(sum(each.launches for each in tallies), sum(each.warm_up for each in tallies), obstacle)


def _cases(
    processes: Sequence[Findings], kernel: Wanted, prefix: str, of_choosers: bool = False
) -> tuple[Case, ...]:
    cases = _busiest(processes, kernel.function).cases if processes else ()
    named = sorted(
        (
            case
            for case in cases
            if case.launch.kernel.function == kernel.function and bool(case.site.pick) == of_choosers
        ),
        key=lambda case: -case.calls,
    )
    named.sort(key=lambda case: Path(case.launch.kernel.path) != kernel.path)
    named = [
        case
        for case in named
        if case.callee.is_triton or case.launch.kernel.path == named[0].launch.kernel.path
    ]
    # Such a launcher's other line fills its cache, and a tuned kernel must not get in there.
    keeping = {(case.site.path, case.site.function) for case in named if case.launch.is_precompiled}
    named = [
        case
        for case in named
        if case.launch.is_precompiled or (case.site.path, case.site.function) not in keeping
    ]
    # A thread's first call can slip past the tracer, and be recorded as a bare launch.
    whole = {(case.site.path, case.site.line) for case in named if case.callee.is_function}
    chosen = [
        case
        for case in named
        if case.callee.kind != "launch" or (case.site.path, case.site.line) not in whole
    ]
    return tuple(
        dataclasses.replace(case, name=f"{kernel.function}/{prefix}{number}")
        for number, case in enumerate(chosen, 1)
    )


def _obstacle(kernel: Wanted, tally: Tally, cases: Sequence[Case]) -> str | None:
    if kernel.chain:
        if not tally.launches:
            return "another chain holds its calls, or the recording run did not reach it"
        return None if cases else tally.obstacle or "it ran too seldom to be recorded"
    if not tally.launches and kernel.native and not kernel.native.path.endswith(".py"):
        return "no call into a library that is built from its file launched it in the recording run"
    if not tally.launches:
        return "the workload did not launch it from Python in the recording run"
    if tally.launches <= tally.warm_up:
        return "seen only at warm-up, before a graph was captured, so there is no real data to judge it on"
    if kernel.is_profiled and tally.launches < SEEN_FRACTION * kernel.calls:
        return (
            f"seen only at warm-up: the recording run saw {tally.launches} of its {kernel.calls} calls; "
            "switch off the workload's graph replay"
        )
    return None if cases else tally.obstacle or "none of its calls could be recorded"


def _notes(tally: Tally, cases: Sequence[Case]) -> tuple[str, ...]:
    notes = []
    real, covered = tally.launches - tally.warm_up, round(sum(case.calls for case in cases))
    if tally.warm_up:
        notes.append(f"{tally.warm_up} warm-up calls, made before a graph was captured, are left out.")
    if covered < real and (tally.obstacle or not cases[0].callee.chain):
        why = f"for the rest, {tally.obstacle}" if cases[0].callee.chain else "the rest could not be stored"
        notes.append(f"The cases stand for {covered} of its {real} calls; {why}.")
    for function in dict.fromkeys(case.site.function for case in cases if case.callee.kind == "launch"):
        notes.append(f"`{function}` cannot be called on its own, so the launch itself was recorded.")
    return (*notes, *_resampled(cases))


def _resampled(cases: Sequence[Case]) -> list[str]:
    is_resampled = any(storage.sample_width for case in cases for storage in case.storages)
    return ["Payloads past the size cap are resampled from their own values."] if is_resampled else []


def _host(processes: Sequence[Findings]) -> Host | None:
    hosts = [
        process.host for process in sorted(processes, key=lambda each: -len(each.cases)) if process.cases
    ]
    path = dict.fromkeys(entry for host in hosts if host.python == hosts[0].python for entry in host.path)
    return dataclasses.replace(hosts[0], path=tuple(path)) if hosts else None


def prune(blobs: Path, recordings: Sequence[Recording]) -> None:
    used = {
        storage.blob
        for each in recordings
        for case in each.cases + each.small_cases + each.held_back
        for storage in case.storages
    }
    for file in blobs.iterdir():
        if file.name not in used:
            file.unlink()
