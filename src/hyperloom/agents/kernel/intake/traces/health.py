"""A trace's idle time, and signs that its times cannot be trusted."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from hyperloom.agents.kernel.intake.traces.timeline import Timeline
from hyperloom.records.triage import Gaps
from hyperloom.text import counted, shorten

_MOSTLY_IDLE = 0.5
_ONE_PAUSE = 0.9
_NOTABLE_OVERRUN = 0.05
_NOTABLE_LOSS = 0.1
_LONG_PAUSE_US = 100_000
"""A longer gap is a wait for a request, the profiler or a compiler, and no cost of launching."""


class _Scan(NamedTuple):
    overruns: Counter[int]
    """Each name's time past its stream's next kernel."""
    idle: float
    longest_pause: float
    """Both as fractions of the trace."""
    gaps: Gaps


def examine(timeline: Timeline) -> tuple[Gaps, list[str]]:
    scan, replays = _scan(timeline), timeline.graph_launches
    lost = len(replays) - len(replays.intersection(timeline.kernels.correlation)) if replays else 0
    if lost <= max(1, _NOTABLE_LOSS * len(replays)):
        return scan.gaps, [*_corruption(timeline, scan.overruns), *_idleness(scan.idle, scan.longest_pause)]
    # Lost events look like idle time, so that verdict would be false.
    return Gaps(), [
        *_corruption(timeline, scan.overruns),
        f"Under-recorded: {lost:,} of {len(replays):,} graph replays have no kernel events, as when the "
        "profiler's buffer overflows. Totals are too low; record fewer steps.",
    ]


def _corruption(timeline: Timeline, overruns: Counter[int]) -> Iterator[str]:
    kernels = timeline.kernels
    if kernels.invalid_durations:
        yield (
            f"Corrupt durations: {counted(kernels.invalid_durations, 'kernel event')} with a missing, "
            "negative or impossible one, counted as 0."
        )
    total = sum(kernels.duration)
    if (overrun := sum(overruns.values())) > _NOTABLE_OVERRUN * total:
        worst = list(kernels.names)[overruns.most_common(1)[0][0]]
        yield (
            f"Corrupt durations: {overrun / total:.0%} of kernel time overlaps later kernels "
            f"on the same stream, most of it in {shorten(worst)}. Those times are overstated."
        )


def _idleness(idle: float, longest_pause: float) -> Iterator[str]:
    if idle > _MOSTLY_IDLE and longest_pause > _ONE_PAUSE * idle:
        yield (
            f"Mostly idle: the GPU runs no kernel for {idle:.0%} of the trace, nearly all in one pause. "
            "If that is the profiler starting or a wait for requests, the kernels' times still hold."
        )
    elif idle > _MOSTLY_IDLE:
        yield (
            f"Mostly idle: the GPU runs no kernel for {idle:.0%} of the trace, so faster kernels would "
            "change little. Look at the host side, or record under load."
        )


def _scan(timeline: Timeline) -> _Scan:
    kernels = timeline.kernels
    device_of = [lane.device for lane in kernels.lanes]
    overruns: Counter[int] = Counter()
    previous: dict[int, tuple[int, float]] = {}
    first_start: dict[Hashable, float] = {}
    busy_until: dict[Hashable, float] = {}
    idle = longest_pause = gaps_us = before_replays_us = 0.0
    count = 0
    for row in kernels.in_time_order():
        lane, start = kernels.lane[row], kernels.start[row]
        end = start + kernels.duration[row]
        # Neighbours overlap a little in healthy traces. Outlasting the next kernel altogether is the fault.
        if (before := previous.get(lane)) and before[1] > end > start:
            overruns[before[0]] += before[1] - end  # type: ignore[assignment]
        previous[lane] = kernels.name[row], end

        device = device_of[lane]
        until = busy_until.get(device)
        if until is None:
            until = first_start[device] = start
        if start > until:
            idle += start - until
            longest_pause = max(longest_pause, start - until)
            if start - until < _LONG_PAUSE_US:
                gaps_us += start - until
                count += 1
                if kernels.correlation[row] in timeline.graph_launches:
                    before_replays_us += start - until
        busy_until[device] = end if end > until else until
    span = sum(busy_until[device] - start for device, start in first_start.items())
    gaps_us = max(0.0, gaps_us - timeline.copy_time_us)  # Copies may be what fills them.
    gaps = Gaps(time_us=gaps_us, before_replays_us=min(gaps_us, before_replays_us), count=count)
    return _Scan(overruns, idle / (span or 1), longest_pause / (span or 1), gaps)
