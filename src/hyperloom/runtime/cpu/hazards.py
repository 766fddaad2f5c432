"""What goes right in the interpreter, and may go wrong on a GPU.

Shipping kernels have some, such as the assumption that an unused stride is positive. So hazards are noted,
and only those that a variant adds count against it.
"""

import bisect
import contextlib
import linecache
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

RACE = "its programs race: one reads or overwrites what another has stored, with no atomic between them"
STRAY_READ = "it reads past the ends of its buffers"


class Store(NamedTuple):
    addresses: Any
    bits: Any
    low: int
    high: int

    def pairs(self) -> Iterator[tuple[int, int]]:
        return zip(self.addresses.tolist(), self.bits.tolist(), strict=True)


class Stores:
    """Most programs keep to a range of their own, so single addresses are listed only on demand."""

    def __init__(self) -> None:
        self.all: list[Store] = []
        self._low, self._high = math.inf, -math.inf
        self._by_address, self._listed = dict[int, int](), 0

    def add(self, store: Store) -> None:
        self.all.append(store)
        self._low, self._high = min(self._low, store.low), max(self._high, store.high)

    def reach(self, low: int, high: int) -> bool:
        return low <= self._high and high >= self._low

    def by_address(self) -> dict[int, int]:
        for store in self.all[self._listed :]:
            self._by_address.update(store.pairs())
        self._listed = len(self.all)
        return self._by_address


@dataclass
class Watch:
    """The memory accesses of one call."""

    fences: Callable[[], Sequence[int]]
    """The starts and ends of the zones that nothing may read, in order."""
    is_reversed: bool
    found: set[str] = field(default_factory=set)

    def begin_launch(self) -> None:
        self._edges = self.fences()
        self._earlier, self._own = Stores(), Stores()

    def begin_program(self) -> None:
        for store in self._own.all:
            self._earlier.add(store)
        self._own, self.may_hold_lock = Stores(), False

    def load(self, addresses: Any) -> None:
        if not addresses.size:
            return
        low, high = int(addresses.min()), int(addresses.max())
        if bisect.bisect(self._edges, low) % 2 or bisect.bisect(self._edges, high) % 2:
            self.found.add(STRAY_READ)
        if self.may_hold_lock or not self._earlier.reach(low, high):
            return
        shared = self._earlier.by_address().keys() & addresses.tolist()
        if shared and not shared <= self._own.by_address().keys():
            self.found.add(RACE)

    def store(self, addresses: Any, values: Any) -> None:
        """Programs that store the same value in one place do no harm."""
        if not addresses.size:
            return
        bits = values.view(f"u{values.itemsize}")
        self._own.add(store := Store(addresses, bits, int(addresses.min()), int(addresses.max())))
        if self.may_hold_lock or not self._earlier.reach(store.low, store.high):
            return
        earlier, stored = self._earlier.by_address(), dict(store.pairs())
        if any(stored[address] != earlier[address] for address in stored.keys() & earlier.keys()):
            self.found.add(RACE)


_watches: list[Watch] = []


def active() -> Watch | None:
    return _watches[-1] if _watches else None


@contextlib.contextmanager
def watching(watch: Watch) -> Iterator[None]:
    _watches.append(watch)
    try:
        yield
    finally:
        _watches.pop()


def assume(condition: Any) -> None:
    """Triton's own interpreter stops at a false one. The compiler may make anything of it."""
    if not condition and (watch := active()):
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals["__name__"].startswith(("triton.", "hyperloom.runtime.")):
            frame = frame.f_back
        line = linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip()
        watch.found.add(f"it assumes what is false, in `{line}`")
