"""Recovers the launchers that graph replay hides, from traces recorded while the graphs were captured."""

import random
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mode

import msgspec

from hyperloom.agents.kernel.intake.files import read_text
from hyperloom.agents.kernel.intake.traces.stacks import CallSite, sites_of
from hyperloom.agents.kernel.intake.traces.tally import SiteTally
from hyperloom.agents.kernel.intake.traces.timeline import Timeline
from hyperloom.errors import InputError

_DETAILS = "execution_details.json"
_CAPTURE_NAME = re.compile(r"capture|^bs_\d+_", re.IGNORECASE)
_BATCH_IN_NAME = re.compile(r"(?<![a-z])bs[_-]?(\d+)")
_RANK_IN_NAME = re.compile(r"(?:rank|TP)[_-]?(\d+)")
_MOST_REPLAYS = 1000
_Content = tuple[str, ...]
"""A graph's kernels, sorted by name."""


@dataclass
class _Graph:
    replays: int = 0
    times_us: dict[str, list[float]] = field(default_factory=dict)
    """Of a kernel's first run in each replay, its second, and so on."""

    def add(self, names: Sequence[str], durations: Sequence[float]) -> None:
        self.replays += 1
        self.times_us = self.times_us or {name: [0.0] * count for name, count in Counter(names).items()}
        seen = dict.fromkeys(self.times_us, 0)
        for name, duration in zip(names, durations, strict=True):
            self.times_us[name][seen[name]] += duration
            seen[name] += 1


@dataclass(frozen=True)
class _Window:
    """The launches of one capture."""

    content: _Content
    sites: dict[str, list[CallSite]]
    batch: int
    """The commonest first size of its operands."""


class _Detail(msgspec.Struct):
    file: str
    batch_size: int


def is_capture(timeline: Timeline) -> bool:
    """Launches inside a capture are recorded and not run, so such a trace has few kernels."""
    return sum(map(len, _windows(timeline))) > len(timeline.kernels)


def capture_files(trace: Path, given: Path | None, timeline: Timeline) -> list[Path]:
    """Likeliest first: the smallest captured batch that holds the trace's, then the trace's own rank."""
    beside = (p for p in trace.parent.glob("*") if _CAPTURE_NAME.search(p.name))
    places = [given] if given else [p for p in beside if p.is_dir() or ".json" in p.suffixes]
    files = [file for place in places for file in (place.glob("*") if place.is_dir() else [place])]
    listed = {name: size for file in files if file.name == _DETAILS for name, size in _batch_sizes(file)}
    wanted = _usual_batch(timeline)

    def order(file: Path) -> tuple[bool, int, bool, Path]:
        named, rank = _BATCH_IN_NAME.search(file.name), _RANK_IN_NAME.search(file.name)
        batch = listed.get(file.name, int(named[1]) if named else wanted)
        return batch < wanted, abs(batch - wanted), bool(rank and int(rank[1]) != (timeline.rank or 0)), file

    return sorted((f for f in files if f.is_file() and f != trace and f.name != _DETAILS), key=order)


class Replays:
    """A trace's graph replays, added up by which kernels they ran."""

    def __init__(self, timeline: Timeline) -> None:
        kernels, names = timeline.kernels, list(timeline.kernels.names)
        self._batch = _usual_batch(timeline)
        launches = sorted(timeline.graph_launches)
        sample = random.Random(0).sample(launches, min(len(launches), _MOST_REPLAYS))
        rows_of: dict[int, list[int]] = {link: [] for link in sample}
        for row, link in enumerate(kernels.correlation):
            if link in rows_of:
                rows_of[link].append(row)
        self._orders: set[tuple[str, ...]] = set()
        """Across streams, there is no one order."""
        self._graphs: defaultdict[_Content, _Graph] = defaultdict(_Graph)
        for rows in rows_of.values():
            rows.sort(key=kernels.start.__getitem__)
            order = tuple(names[kernels.name[row]] for row in rows)
            if len({kernels.lane[row] for row in rows}) == 1:
                self._orders.add(order)
            self._graphs[tuple(sorted(order))].add(order, [kernels.duration[row] for row in rows])

    def sites_in(self, capture: Timeline, wanted: set[str]) -> dict[str, list[SiteTally]]:
        """A replay's nth run of a kernel is the capture's nth launch of it. The sums are of the sample."""
        windows = list(self._named_windows(capture))
        found: defaultdict[str, list[SiteTally]] = defaultdict(list)
        for content, graph in self._graphs.items():
            same = [window for window in windows if window.content == content]
            for name in wanted & graph.times_us.keys():
                fitting = self._nearest_batch([window for window in same or windows if name in window.sites])
                for window in fitting:
                    found[name] += _paired(
                        window.sites[name], graph.times_us[name], graph.replays, len(fitting)
                    )
        return {
            name: sites
            for name, sites in found.items()
            if any(s.site.frames or s.site.operators for s in sites)
        }

    def _nearest_batch(self, windows: list[_Window]) -> list[_Window]:
        """One file may hold the captures of every batch size."""
        if not self._batch or not windows:
            return windows
        best = min(
            (window.batch for window in windows),
            key=lambda batch: (batch < self._batch, abs(batch - self._batch)),
        )
        return [window for window in windows if window.batch == best]

    def _named_windows(self, capture: Timeline) -> Iterator[_Window]:
        launch_names = list(capture.launches.kernel_names)
        windows = list(_windows(capture))
        site_of = sites_of(capture, (row for window in windows for row in window))
        for window in windows:
            names = tuple(launch_names[capture.launches.kernel_name[row]] for row in window)
            sites = [site_of[row] for row in window]
            if not any(names):
                # CUDA's launch events name no kernel, so they are paired by order, if just one replay fits.
                fitting = [order for order in self._orders if _fits(order, sites)]
                if len(fitting) != 1:
                    continue
                names = fitting[0]
            by_name: dict[str, list[CallSite]] = {}
            for name, site in zip(names, sites, strict=True):
                by_name.setdefault(name, []).append(site)
            sizes = [site.operands[0].shape[0] for site in sites if site.operands and site.operands[0].shape]
            yield _Window(tuple(sorted(names)), by_name, mode(sizes or [0]))


def _paired(sites: list[CallSite], times_us: list[float], replays: int, ways: int) -> list[SiteTally]:
    """The time is split `ways` ways. Where the counts differ, each site gets the mean."""
    calls = replays * len(times_us) / len(sites)
    if len(sites) != len(times_us):
        times_us = [sum(times_us) / len(sites)] * len(sites)
    return [
        SiteTally(site, calls / ways, time_us / ways) for site, time_us in zip(sites, times_us, strict=True)
    ]


def _usual_batch(timeline: Timeline) -> int:
    return mode(timeline.batch_sizes or [0])


def _fits(replay: tuple[str, ...], sites: list[CallSite]) -> bool:
    return len(replay) == len(sites) and not any(
        site.launch in ("triton", "inductor") and not name.isidentifier()
        for name, site in zip(replay, sites, strict=True)
    )


def _windows(timeline: Timeline) -> Iterator[list[int]]:
    """The rows of `timeline.launches` inside each capture, in time order."""
    if not timeline.capture_starts:
        return
    start_of = timeline.launches.start.__getitem__
    rows = sorted(range(len(timeline.launches.start)), key=start_of)
    for start in sorted(timeline.capture_starts):
        end = min((end for end in timeline.capture_ends if end >= start), default=float("inf"))
        yield rows[bisect_left(rows, start, key=start_of) : bisect_right(rows, end, key=start_of)]


def _batch_sizes(details: Path) -> list[tuple[str, int]]:
    try:
        entries = msgspec.json.decode(read_text(details), type=list[_Detail], strict=False)
    except (InputError, msgspec.DecodeError, RecursionError):
        return []  # It only orders the captures, and another file of this name has another shape.
    return [(Path(entry.file).name, entry.batch_size) for entry in entries]
