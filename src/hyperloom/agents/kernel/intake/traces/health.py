"""Signs that a trace's times cannot be trusted."""

from collections import Counter
from collections.abc import Hashable, Iterator

from hyperloom.agents.kernel.intake.traces.timeline import DeviceKernels, Timeline
from hyperloom.text import counted, shorten

_MOSTLY_IDLE = 0.5
_ONE_PAUSE = 0.9
_NOTABLE_OVERRUN = 0.05
_NOTABLE_LOSS = 0.1


def health_warnings(timeline: Timeline) -> Iterator[str]:
    kernels = timeline.kernels
    if kernels.invalid_durations:
        yield (
            f"Corrupt durations: {counted(kernels.invalid_durations, 'kernel event')} with a missing, "
            "negative or impossible one, counted as 0."
        )
    total = sum(kernels.duration)
    overruns, idle, longest_pause = _scan(kernels)
    if (overrun := sum(overruns.values())) > _NOTABLE_OVERRUN * total:
        worst = list(kernels.names)[overruns.most_common(1)[0][0]]
        yield (
            f"Corrupt durations: {overrun / total:.0%} of kernel time overlaps later kernels "
            f"on the same stream, most of it in {shorten(worst)}. Those times are overstated."
        )
    replays = timeline.graph_launches
    lost = len(replays) - len(replays.intersection(kernels.correlation)) if replays else 0
    # Lost events look like idle time, so that verdict would be false.
    if lost > max(1, _NOTABLE_LOSS * len(replays)):
        yield (
            f"Under-recorded: {lost:,} of {len(replays):,} graph replays have no kernel events, as when the "
            "profiler's buffer overflows. Totals are too low; record fewer steps."
        )
    elif idle > _MOSTLY_IDLE and longest_pause > _ONE_PAUSE * idle:
        yield (
            f"Mostly idle: the GPU runs no kernel for {idle:.0%} of the trace, nearly all in one pause. "
            "If that is the profiler starting or a wait for requests, the kernels' times still hold."
        )
    elif idle > _MOSTLY_IDLE:
        yield (
            f"Mostly idle: the GPU runs no kernel for {idle:.0%} of the trace, so faster kernels would "
            "change little. Look at the host side, or record under load."
        )


def _scan(kernels: DeviceKernels) -> tuple[Counter[int], float, float]:
    """Each name's time past its stream's next kernel; idle time and the longest pause, as fractions."""
    device_of = [lane.device for lane in kernels.lanes]
    overruns: Counter[int] = Counter()
    previous: dict[int, tuple[int, float]] = {}
    first_start: dict[Hashable, float] = {}
    busy_until: dict[Hashable, float] = {}
    idle = longest_pause = 0.0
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
        busy_until[device] = end if end > until else until
    span = sum(busy_until[device] - start for device, start in first_start.items())
    return (overruns, idle / span, longest_pause / span) if span > 0 else (overruns, 0.0, 0.0)
