"""Adds a timeline up by kernel name, and ties each name to where it was launched from."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from hyperloom.agents.kernel.intake.traces.stacks import CallSite, sites_of
from hyperloom.agents.kernel.intake.traces.timeline import NO_CORRELATION, Timeline
from hyperloom.records.triage import HotKernel

K = TypeVar("K", bound=Hashable)
SAMPLED_LAUNCHES = 32
"""Per kernel name. Calls and times are exact; launchers and shapes come from this sample."""
_MOST_SHAPES = 8


@dataclass
class KernelTally:
    calls: int = 0
    time_us: float = 0.0
    replayed_us: float = 0.0
    sites: list[tuple[CallSite, float]] = field(default_factory=list)
    """Each with the time that it stands for."""

    def add(self, other: "KernelTally") -> None:
        self.calls += other.calls
        self.time_us += other.time_us
        self.replayed_us += other.replayed_us
        self.sites += other.sites


def tally_kernels(timeline: Timeline) -> dict[str, KernelTally]:
    kernels = timeline.kernels
    tallies = [KernelTally() for _ in kernels.names]
    samples: list[list[int]] = [[] for _ in tallies]
    eager_calls = [0] * len(tallies)
    draw = random.Random(0).random
    for row, (name, duration, link) in enumerate(
        zip(kernels.name, kernels.duration, kernels.correlation, strict=True)
    ):
        tally = tallies[name]
        tally.calls += 1
        tally.time_us += duration
        if link == NO_CORRELATION:
            continue
        if link in timeline.graph_launches:
            tally.replayed_us += duration
            continue
        # A reservoir: every nth launch would see one shape of a kernel that alternates between two.
        eager_calls[name] += 1
        if len(samples[name]) < SAMPLED_LAUNCHES:
            samples[name].append(row)
        elif (slot := int(draw() * eager_calls[name])) < SAMPLED_LAUNCHES:
            samples[name][slot] = row

    links = {kernels.correlation[row] for sample in samples for row in sample}
    site_of = _sites_by_link(timeline, links)
    for tally, sample, calls in zip(tallies, samples, eager_calls, strict=True):
        for row in sample:
            if site := site_of.get(kernels.correlation[row]):
                tally.sites.append((site, kernels.duration[row] * calls / len(sample)))
    return dict(zip(kernels.names, tallies, strict=True))


def _sites_by_link(timeline: Timeline, links: set[int]) -> dict[int, CallSite | None]:
    """Ranks that were merged without a label share their ids. An id with two sites then has none."""
    launches = [(row, link) for row, link in enumerate(timeline.launches.correlation) if link in links]
    sites = sites_of(timeline, (row for row, _ in launches))
    found: dict[int, CallSite | None] = {}
    for row, link in launches:
        if found.setdefault(link, sites[row]) not in (sites[row], None):
            found[link] = None
    return found


def hot_kernel(name: str, tally: KernelTally, total_us: float) -> HotKernel:
    kernel = HotKernel(
        name=name,
        calls=tally.calls,
        time_us=round(tally.time_us, 3),
        share=tally.time_us / total_us if total_us else None,
    )
    with_frames = [entry for entry in tally.sites if entry[0].frames]
    sites = _hottest_first(with_frames or tally.sites, lambda site: (site.frames[:1], site.operation))
    if not sites:
        return kernel
    site = sites[0]
    launchers = list(dict.fromkeys(other.frames[0] for other in sites if other.frames))
    shapes = [s.operands for s in _hottest_first(tally.sites, lambda site: site.operands) if s.operands]
    return kernel.model_copy(
        update={
            "operation": site.operation,
            "launch": site.launch,
            "launcher": launchers[0] if launchers else None,
            "callers": site.frames[1:],
            "other_launchers": tuple(launchers[1:]),
            "shapes": tuple(shapes[:_MOST_SHAPES]),
        }
    )


def _hottest_first(sites: Iterable[tuple[CallSite, float]], key: Callable[[CallSite], K]) -> list[CallSite]:
    """One site for each value of `key`."""
    times: defaultdict[K, float] = defaultdict(float)
    first: dict[K, CallSite] = {}
    for site, time in sites:
        value = key(site)
        times[value] += time
        first.setdefault(value, site)
    return [first[value] for value in sorted(times, key=times.__getitem__, reverse=True)]
