"""One trace, or a folder of ranks' traces, to a profile."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from operator import add
from pathlib import Path

from hyperloom.agents.kernel.intake.formats import detect_format
from hyperloom.agents.kernel.intake.traces import graphs
from hyperloom.agents.kernel.intake.traces.health import health_warnings
from hyperloom.agents.kernel.intake.traces.kineto import read_kineto
from hyperloom.agents.kernel.intake.traces.rocprof import read_rocprof
from hyperloom.agents.kernel.intake.traces.tally import KernelTally, hot_kernel, tally_kernels
from hyperloom.agents.kernel.intake.traces.timeline import Timeline
from hyperloom.errors import InputError
from hyperloom.records.triage import Profile, Vendor
from hyperloom.text import counted

_FOLDER_LEVELS = 4
_NOT_TRACES = (".md", ".txt", ".log", ".csv", ".xlsx", ".png", ".html", ".py", ".sh", ".yaml")


@dataclass(frozen=True)
class _Rank:
    path: Path
    tallies: dict[str, KernelTally]
    copy_time_us: float
    vendor: Vendor | None
    warnings: tuple[str, ...]
    origin: Hashable
    start: float
    end: float

    def is_part_of(self, other: "_Rank") -> bool:
        inside = other.start <= self.start and self.end <= other.end
        return self.origin == other.origin and inside and self.tallies.keys() <= other.tallies.keys()


def read_trace_file(path: Path, capture: Path | None) -> Profile:
    timeline = _read_timeline(path)
    rank = _read_rank(path, timeline, capture)
    warnings = list(rank.warnings)
    if graphs.is_capture(timeline):
        warnings.insert(
            0, "This trace records graph capture, in which kernels do not run. Give the replay's."
        )
    return _profile([rank], warnings)


def read_trace_folder(folder: Path, capture: Path | None) -> Profile:
    """Adds up the traces on the shallowest level that has any. Deeper ones are usually slices of those."""
    skipped: list[str] = []
    for level in range(_FOLDER_LEVELS):
        files = sorted(folder.glob("*/" * level + "*"))
        if ranks := list(_read_ranks(files, capture, skipped)):
            break
    else:
        raise InputError(
            f"{folder}: no trace with GPU kernels here" + (f" ({skipped[0]})" if skipped else "")
        )

    kept: list[_Rank] = []
    for rank in sorted(ranks, key=lambda rank: rank.start - rank.end):
        if whole := next((other for other in kept if rank.is_part_of(other)), None):
            skipped.append(f"{rank.path}: it repeats events of {whole.path.name}")
        else:
            kept.append(rank)
    kept.sort(key=lambda rank: rank.path)
    warnings = [f"Skipped {reason}." for reason in skipped]
    if len(kept) > 1:
        warnings.append(f"Calls and times are summed over {', '.join(rank.path.name for rank in kept)}.")
    warnings += [f"{rank.path.name}: {warning}" for rank in kept for warning in rank.warnings]
    return _profile(kept, warnings)


def _read_ranks(files: Sequence[Path], capture: Path | None, skipped: list[str]) -> Iterator[_Rank]:
    for file in files:
        if not file.is_file() or file.suffix.lower() in _NOT_TRACES or file.name.startswith("."):
            continue
        try:
            timeline = _read_timeline(file)
            if graphs.is_capture(timeline):
                skipped.append(f"{file}: it records graph capture, so it serves only to find launchers")
            else:
                yield _read_rank(file, timeline, capture)
            del timeline  # Or two ranks' events would be in memory at once.
        except InputError as error:
            skipped.append(str(error))


def _read_timeline(path: Path) -> Timeline:
    match detect_format(path):
        case "torch_trace":
            return read_kineto(path)
        case "rocprof_trace":
            return read_rocprof(path)
    raise InputError(f"{path}: not a torch.profiler or rocprofv3 trace (no traceEvents or kernel_dispatch)")


def _read_rank(path: Path, timeline: Timeline, capture: Path | None) -> _Rank:
    kernels = timeline.kernels
    if not kernels:
        raise InputError(f"{path}: the trace has no GPU kernel events; record it with ProfilerActivity.CUDA")
    tallies = tally_kernels(timeline)
    warnings = (*health_warnings(timeline), *_recover_launchers(path, timeline, tallies, capture))
    return _Rank(
        path=path,
        tallies=tallies,
        copy_time_us=timeline.copy_time_us,
        vendor=timeline.vendor,
        warnings=warnings,
        origin=(timeline.rank, frozenset(lane.device for lane in kernels.lanes)),
        start=min(kernels.start),
        end=max(map(add, kernels.start, kernels.duration)),
    )


def _recover_launchers(
    path: Path, timeline: Timeline, tallies: dict[str, KernelTally], given: Path | None
) -> list[str]:
    """Adds the sites of replayed kernels to `tallies`, and returns warnings."""
    hidden = {name for name, tally in tallies.items() if tally.replayed_us}
    if not hidden:
        return []
    warnings = []
    replays = graphs.replayed_sequences(timeline)
    files = graphs.capture_files(path, given, timeline)
    for file in [path, *files]:
        try:
            capture = timeline if file == path else _read_timeline(file)
        except InputError as error:
            if file == given:
                raise
            warnings.append(f"Skipped the capture trace {error}.")
            continue
        for name, sites in graphs.captured_sites(capture, replays, hidden).items():
            tallies[name].sites += [(site, tallies[name].replayed_us / len(sites)) for site in sites]
            hidden.remove(name)
        if not hidden:
            return warnings
    share = sum(tallies[name].replayed_us for name in hidden) / sum(t.time_us for t in tallies.values())
    remedy = "The capture traces do not match them." if files else "Pass the capture traces with --capture."
    return [
        *warnings,
        f"Graph replay hides the launchers of {counted(len(hidden), 'kernel')}, "
        f"{share:.0%} of kernel time. {remedy}",
    ]


def _profile(ranks: Sequence[_Rank], warnings: Sequence[str]) -> Profile:
    tallies: defaultdict[str, KernelTally] = defaultdict(KernelTally)
    for rank in ranks:
        for name, tally in rank.tallies.items():
            tallies[name].add(tally)
    total_us = sum(tally.time_us for tally in tallies.values()) + sum(rank.copy_time_us for rank in ranks)
    kernels = [hot_kernel(name, tally, total_us) for name, tally in tallies.items()]
    kernels.sort(key=lambda kernel: (-kernel.time_us, kernel.name))
    return Profile(kernels=tuple(kernels), warnings=tuple(warnings), vendor=ranks[0].vendor)
