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
from typing import Any

RACE = "its programs race: one reads or overwrites what another has stored, with no atomic between them"
STRAY_READ = "it reads past the ends of its buffers"


@dataclass
class Watch:
    """The memory accesses of one call."""

    fences: Callable[[], Sequence[int]]
    """The starts and ends of the zones that nothing may read, in order."""
    is_reversed: bool
    found: set[str] = field(default_factory=set)

    def begin_launch(self) -> None:
        self._edges = self.fences()
        self._stored: dict[int, Any] = {}
        self._own: dict[int, Any] = {}
        self._low, self._high = math.inf, -math.inf

    def begin_program(self) -> None:
        if self._own:
            self._low, self._high = min(self._low, min(self._own)), max(self._high, max(self._own))
            self._stored |= self._own
        self._own, self.may_hold_lock = {}, False

    def load(self, addresses: Any) -> None:
        if not addresses.size:
            return
        low, high = int(addresses.min()), int(addresses.max())
        if bisect.bisect(self._edges, low) % 2 or bisect.bisect(self._edges, high) % 2:
            self.found.add(STRAY_READ)
        if self.may_hold_lock or high < self._low or low > self._high:
            return
        if any(address not in self._own for address in self._stored.keys() & addresses.tolist()):
            self.found.add(RACE)

    def store(self, addresses: Any, values: Any) -> None:
        """Programs that store the same value in one place do no harm."""
        stored = dict(zip(addresses.tolist(), values.view(f"u{values.itemsize}").tolist(), strict=True))
        shared = () if self.may_hold_lock else stored.keys() & self._stored.keys()
        if any(stored[address] != self._stored[address] for address in shared):
            self.found.add(RACE)
        self._own |= stored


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
