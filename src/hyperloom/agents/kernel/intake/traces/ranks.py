"""One trace, or a folder of ranks' traces, to a profile."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from operator import add
from pathlib import Path

from hyperloom.agents.kernel.intake.formats import detect_format
from hyperloom.agents.kernel.intake.traces import graphs
from hyperloom.agents.kernel.intake.traces.health import examine
from hyperloom.agents.kernel.intake.traces.kineto import read_kineto
from hyperloom.agents.kernel.intake.traces.rocprof import read_rocprof
from hyperloom.agents.kernel.intake.traces.rocprof_csv import read_rocprof_csv
from hyperloom.agents.kernel.intake.traces.rocprof_database import read_rocprof_database
from hyperloom.agents.kernel.intake.traces.tally import KernelTally, hot_kernel, tally_kernels, usages_of
from hyperloom.agents.kernel.intake.traces.timeline import Timeline
from hyperloom.errors import InputError
from hyperloom.records.triage import Device, Gaps, Profile, Vendor
from hyperloom.text import counted

_FOLDER_LEVELS = 4
_NOT_TRACES = (".md", ".txt", ".log", ".csv", ".xlsx", ".png", ".html", ".py", ".sh", ".yaml")


@dataclass(frozen=True)
class _Rank:
    path: Path
    label: str
    tallies: dict[str, KernelTally]
    copy_time_us: float
    vendor: Vendor | None
    device: Device | None
    gaps: Gaps
    number: int | None
    warnings: tuple[str, ...]
    gpus: Hashable
    start: float
    end: float

    @property
    def name(self) -> str:
        return f"{self.path.name} {self.label}".rstrip()

    def is_part_of(self, other: "_Rank") -> bool:
        if self.path == other.path or not self.tallies.keys() <= other.tallies.keys():
            return False
        # rocprofv3 writes one run in several formats, which name its GPUs differently.
        if self.number is None and (self.start, self.end) == (other.start, other.end):
            return True
        is_inside = other.start <= self.start and self.end <= other.end
        return is_inside and (self.label, self.number, self.gpus) == (other.label, other.number, other.gpus)


def read_trace_file(path: Path, capture: Path | None) -> Profile:
    timelines = _read_timelines(path)
    ranks = [_read_rank(path, timeline, capture) for timeline in timelines]
    warnings = _warnings(ranks) if len(ranks) > 1 else list(ranks[0].warnings)
    if graphs.is_capture(timelines[0]):
        warnings.insert(
            0, "This trace records graph capture, in which kernels do not run. Give the replay's."
        )
    return _profile(ranks, warnings)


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

    kept = sorted(_without_repeats(ranks, skipped), key=lambda rank: rank.name)
    return _profile(kept, [*(f"Skipped {reason}." for reason in skipped), *_warnings(kept)])


def _without_repeats(ranks: Sequence[_Rank], skipped: list[str]) -> list[_Rank]:
    # A merged rank may hold several files of that rank, such as its prefill and its decode.
    starts = {rank.start: rank for rank in ranks if not rank.label}
    ends = {rank.end for rank in ranks if not rank.label}
    kept: list[_Rank] = []
    for rank in sorted(ranks, key=lambda rank: rank.start - rank.end):
        whole = starts.get(rank.start) if rank.label and rank.end in ends else None
        if whole := whole or next((other for other in kept if rank.is_part_of(other)), None):
            skipped.append(f"{rank.path.parent / rank.name}: it repeats events of {whole.name}")
        else:
            kept.append(rank)
    return kept


def _warnings(ranks: Sequence[_Rank]) -> list[str]:
    summed = [f"Calls and times are summed over {', '.join(rank.name for rank in ranks)}."]
    return [
        *(summed if len(ranks) > 1 else ()),
        *(f"{rank.name}: {text}" for rank in ranks for text in rank.warnings),
    ]


def _read_ranks(files: Sequence[Path], capture: Path | None, skipped: list[str]) -> Iterator[_Rank]:
    for file in files:
        if not file.is_file() or file.name.startswith("."):
            continue
        try:
            if file.suffix.lower() not in _NOT_TRACES or _is_kernel_csv(file):
                yield from _ranks_in(file, capture, skipped)
        except InputError as error:
            skipped.append(str(error))


def _is_kernel_csv(file: Path) -> bool:
    return file.suffix.lower() == ".csv" and file.stat().st_size > 0 and detect_format(file) == "rocprof_csv"


def _ranks_in(file: Path, capture: Path | None, skipped: list[str]) -> list[_Rank]:
    timelines = _read_timelines(file)
    if graphs.is_capture(timelines[0]):
        skipped.append(f"{file}: it records graph capture, so it serves only to find launchers")
        return []
    return [_read_rank(file, timeline, capture) for timeline in timelines]


def _read_timelines(path: Path) -> list[Timeline]:
    match detect_format(path):
        case "torch_trace":
            return read_kineto(path)
        case "rocprof_trace":
            return [read_rocprof(path)]
        case "rocprof_csv":
            return [read_rocprof_csv(path)]
        case "rocprof_database":
            return [read_rocprof_database(path)]
        case "other_csv":
            raise InputError(f"{path}: of rocprofv3's CSV files, give kernel_trace.csv or kernel_stats.csv")
    raise InputError(f"{path}: not a torch.profiler or rocprofv3 trace (no traceEvents or kernel_dispatch)")


def _read_rank(path: Path, timeline: Timeline, capture: Path | None) -> _Rank:
    kernels = timeline.kernels
    if not kernels:
        raise InputError(
            f"{path}: the trace has no GPU kernel events; "
            "record it with ProfilerActivity.CUDA, or rocprofv3 --kernel-trace"
        )
    tallies = tally_kernels(timeline)
    gaps, faults = examine(timeline)
    warnings = (
        *timeline.warnings,
        *faults,
        *_recover_launchers(path, timeline, tallies, capture),
    )
    return _Rank(
        path=path,
        label=timeline.label,
        tallies=tallies,
        copy_time_us=timeline.copy_time_us,
        vendor=timeline.vendor,
        device=timeline.device,
        gaps=gaps,
        number=timeline.rank,
        warnings=warnings,
        gpus=frozenset(lane.device for lane in kernels.lanes),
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
    replays = graphs.Replays(timeline)
    files = graphs.capture_files(path, given, timeline)
    for file in [path, *files]:
        try:
            capture = timeline if file == path else _read_timelines(file)[0]
        except InputError as error:
            if file == given:
                raise
            warnings.append(f"Skipped the capture trace {error}.")
            continue
        for name, sites in replays.sites_in(capture, hidden).items():
            tallies[name].add_replayed(sites)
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
    return Profile(
        kernels=tuple(kernels),
        warnings=tuple(warnings),
        vendor=ranks[0].vendor,
        device=ranks[0].device,
        usages=tuple(usage for name, tally in tallies.items() for usage in usages_of(name, tally)),
        gaps=Gaps(**{name: sum(getattr(rank.gaps, name) for rank in ranks) for name in Gaps.model_fields}),
    )
