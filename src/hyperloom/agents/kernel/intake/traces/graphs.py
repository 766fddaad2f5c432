"""Recovers the launchers that graph replay hides, from traces recorded while the graphs were captured."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from statistics import mode

import msgspec

from hyperloom.agents.kernel.intake.files import read_text
from hyperloom.agents.kernel.intake.traces.stacks import CallSite, sites_of
from hyperloom.agents.kernel.intake.traces.timeline import Timeline
from hyperloom.errors import InputError

_DETAILS = "execution_details.json"
_CAPTURE_NAME = re.compile(r"capture|^bs_\d+_", re.IGNORECASE)
_BATCH_IN_NAME = re.compile(r"(?<![a-z])bs[_-]?(\d+)")
_RANK_IN_NAME = re.compile(r"(?:rank|TP)[_-]?(\d+)")
_MOST_REPLAYS = 1000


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
    wanted = mode(timeline.batch_sizes) if timeline.batch_sizes else 0

    def order(file: Path) -> tuple[bool, int, bool, Path]:
        named, rank = _BATCH_IN_NAME.search(file.name), _RANK_IN_NAME.search(file.name)
        batch = listed.get(file.name, int(named[1]) if named else wanted)
        return batch < wanted, abs(batch - wanted), bool(rank and int(rank[1]) != (timeline.rank or 0)), file

    return sorted((f for f in files if f.is_file() and f != trace and f.name != _DETAILS), key=order)


def replayed_sequences(timeline: Timeline) -> set[tuple[str, ...]]:
    """The distinct orders in which replays ran their kernels. Across streams, there is no one order."""
    launches = sorted(timeline.graph_launches)
    replays: dict[int, list[int]] = {link: [] for link in launches[:_MOST_REPLAYS]}
    kernels = timeline.kernels
    for row, link in enumerate(kernels.correlation):
        if link in replays:
            replays[link].append(row)
    names = list(kernels.names)
    return {
        tuple(names[kernels.name[row]] for row in sorted(rows, key=kernels.start.__getitem__))
        for rows in replays.values()
        if len({kernels.lane[row] for row in rows}) == 1
    }


def captured_sites(
    capture: Timeline, replays: set[tuple[str, ...]], wanted: set[str]
) -> dict[str, list[CallSite]]:
    launch_names = list(capture.launches.kernel_names)
    windows = list(_windows(capture))
    sites = sites_of(capture, (row for window in windows for row in window))
    found = defaultdict(list)
    for window in windows:
        names = tuple(launch_names[capture.launches.kernel_name[row]] for row in window)
        if not any(names):
            # CUDA's launch events name no kernel, so they are paired by order, if just one replay fits.
            fitting = [replay for replay in replays if _fits(replay, [sites[row] for row in window])]
            if len(fitting) != 1:
                continue
            names = fitting[0]
        for name, row in zip(names, window, strict=True):
            if name in wanted and (sites[row].frames or sites[row].operation):
                found[name].append(sites[row])
    return found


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
