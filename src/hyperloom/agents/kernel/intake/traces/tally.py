"""Adds a timeline up by kernel name, and ties each name to where it was launched from."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from hyperloom.agents.kernel.intake.traces.stacks import CallSite, sites_of
from hyperloom.agents.kernel.intake.traces.timeline import NO_CORRELATION, Timeline
from hyperloom.records.triage import HotKernel, Usage

K = TypeVar("K", bound=Hashable)
SAMPLED_LAUNCHES = 1024
"""Per kernel name. Calls and times are exact; launchers and shapes come from this sample."""
_MOST_SHAPES = 8
_MOST_CALLERS = 5


@dataclass
class SiteTally:
    site: CallSite
    calls: float = 0.0
    time_us: float = 0.0


@dataclass
class KernelTally:
    calls: int = 0
    time_us: float = 0.0
    replayed_calls: int = 0
    replayed_us: float = 0.0
    sites: dict[int, SiteTally] = field(default_factory=dict)
    """By the site's identity, since hashing its frames for each launch would be slow."""

    def add_site(self, site: CallSite, calls: float, time_us: float) -> None:
        tally = self.sites.get(id(site)) or self.sites.setdefault(id(site), SiteTally(site))
        tally.calls += calls
        tally.time_us += time_us

    def add_replayed(self, sample: Sequence[SiteTally]) -> None:
        calls = self.replayed_calls / sum(entry.calls for entry in sample)
        time = self.replayed_us / (sum(entry.time_us for entry in sample) or 1)
        for entry in sample:
            self.add_site(entry.site, entry.calls * calls, entry.time_us * time)

    def add(self, other: "KernelTally") -> None:
        self.calls += other.calls
        self.time_us += other.time_us
        self.sites |= other.sites


def tally_kernels(timeline: Timeline) -> dict[str, KernelTally]:
    kernels = timeline.kernels
    tallies = [KernelTally() for _ in kernels.names]
    samples: list[list[int]] = [[] for _ in tallies]
    eager_calls = [0] * len(tallies)
    eager_us = [0.0] * len(tallies)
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
            tally.replayed_calls += 1
            tally.replayed_us += duration
            continue
        # A reservoir: every nth launch would see one shape of a kernel that alternates between two.
        eager_calls[name] += 1
        eager_us[name] += duration
        if len(samples[name]) < SAMPLED_LAUNCHES:
            samples[name].append(row)
        elif (slot := int(draw() * eager_calls[name])) < SAMPLED_LAUNCHES:
            samples[name][slot] = row

    links = {kernels.correlation[row] for sample in samples for row in sample}
    site_of = _sites_by_link(timeline, links)
    for tally, sample, calls, time_us in zip(tallies, samples, eager_calls, eager_us, strict=True):
        scale = time_us / (sum(kernels.duration[row] for row in sample) or 1)
        for row in sample:
            if site := site_of.get(kernels.correlation[row]):
                tally.add_site(site, calls / len(sample), kernels.duration[row] * scale)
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
    entries = tally.sites.values()
    with_frames = [entry for entry in entries if entry.site.frames]
    sites = _hottest_first(with_frames or entries, lambda site: (site.frames[:1], site.operation))
    if not sites:
        return kernel
    site = sites[0]
    launchers = list(dict.fromkeys(other.frames[0] for other in sites if other.frames))
    shapes = [s.operands for s in _hottest_first(entries, lambda site: site.operands) if s.operands]
    return kernel.model_copy(
        update={
            "operation": site.operation,
            "launch": site.launch,
            "launcher": launchers[0] if launchers else None,
            "callers": site.frames[1 : 1 + _MOST_CALLERS],
            "other_launchers": tuple(launchers[1:]),
            "shapes": tuple(shapes[:_MOST_SHAPES]),
        }
    )


def usages_of(name: str, tally: KernelTally) -> list[Usage]:
    return [
        Usage(
            kernel=name,
            calls=entry.calls,
            time_us=entry.time_us,
            operators=entry.site.operators,
            frames=entry.site.frames,
        )
        for entry in tally.sites.values()
    ]


def _hottest_first(sites: Iterable[SiteTally], key: Callable[[CallSite], K]) -> list[CallSite]:
    """One site for each value of `key`."""
    times: defaultdict[K, float] = defaultdict(float)
    first: dict[K, CallSite] = {}
    for entry in sites:
        value = key(entry.site)
        times[value] += entry.time_us
        first.setdefault(value, entry.site)
    return [first[value] for value in sorted(times, key=times.__getitem__, reverse=True)]
