"""A trace's events in columns, at about 30 bytes each, so that a trace of gigabytes fits in memory."""

import heapq
import math
from array import array
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from hyperloom.records.triage import Device, Vendor

K = TypeVar("K", bound=Hashable)
NO_CORRELATION = -1
_SORT_BLOCK = 200_000
_LONGEST_US = 1e13


class Numbering(dict[K, int], Generic[K]):
    """Gives each new key the next number."""

    def __missing__(self, key: K) -> int:
        self[key] = number = len(self)
        return number


class Lane(NamedTuple):
    device: Hashable
    stream: Hashable


class Operator(NamedTuple):
    """An operator call. Its inputs stay as JSON text, since few are ever read."""

    name: str
    dims: bytes
    types: bytes
    inductor: bool
    strides: bytes = b""
    values: bytes = b""


class DeviceKernels:
    def __init__(self) -> None:
        self.names: Numbering[str] = Numbering()
        self.lanes: Numbering[Lane] = Numbering()
        self.name = array("I")
        self.lane = array("I")
        self.start = array("d")
        self.duration = array("d")
        self.correlation = array("q")
        self.invalid_durations = 0

    def __len__(self) -> int:
        return len(self.name)

    def add(self, name: str, lane: Lane, start: float, duration: float | None, correlation: int) -> None:
        if duration is None or not 0 <= duration < _LONGEST_US or not math.isfinite(start):
            self.invalid_durations += 1
            duration = 0.0
        self.name.append(self.names[name])
        self.lane.append(self.lanes[lane])
        self.start.append(start)
        self.duration.append(duration)
        self.correlation.append(correlation)

    def in_time_order(self) -> Iterator[int]:
        # One sort of millions of Python numbers would take several times the columns' memory.
        start = self.start.__getitem__
        rows = range(len(self))
        runs = [array("I", sorted(rows[at : at + _SORT_BLOCK], key=start)) for at in rows[::_SORT_BLOCK]]
        return heapq.merge(*runs, key=start)


class HostLaunches:
    def __init__(self) -> None:
        self.kernel_names: Numbering[str] = Numbering()
        """ROCm names the kernel on its launch event. CUDA does not, and the name is then empty."""
        self.kernel_name = array("I")
        self.thread = array("I")
        self.start = array("d")
        self.correlation = array("q")

    def add(self, kernel_name: str, thread: int, start: float, correlation: int) -> None:
        self.kernel_name.append(self.kernel_names[kernel_name])
        self.thread.append(thread)
        self.start.append(start)
        self.correlation.append(correlation)


class HostSpans:
    """One thread's Python frames and operators."""

    def __init__(self) -> None:
        self.label = array("I")
        self.start = array("d")
        self.end = array("d")


@dataclass
class Timeline:
    kernels: DeviceKernels = field(default_factory=DeviceKernels)
    launches: HostLaunches = field(default_factory=HostLaunches)
    labels: Numbering[str | Operator] = field(default_factory=Numbering)
    spans: dict[int, HostSpans] = field(default_factory=dict)
    graph_launches: set[int] = field(default_factory=set)
    """Their correlation ids."""
    capture_starts: list[float] = field(default_factory=list)
    capture_ends: list[float] = field(default_factory=list)
    batch_sizes: list[int] = field(default_factory=list)
    """One per annotated serving step."""
    copy_time_us: float = 0.0
    rank: int | None = None
    vendor: Vendor | None = None
    device: Device | None = None
    label: str = ""
    """The rank's, in a file that several were merged into."""
    warnings: list[str] = field(default_factory=list)
