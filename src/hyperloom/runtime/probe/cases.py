"""Sorts the calls of a recording run into a bounded number of cases."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hyperloom.runtime import determinism
from hyperloom.runtime.blobs import Contents, Keeper
from hyperloom.runtime.values import Span
from hyperloom.runtime.wire import Callee, CalleeKind, Case, Launch, Site

CASES_PER_SIZE_CLASS = 3
CASES_PER_LAUNCHER = 48


Line = tuple[str, Hashable]
"""A kernel's name, and what tells its launches in one call apart."""


@dataclass(frozen=True)
class Key:
    kind: CalleeKind
    origin: Hashable
    exact: Hashable
    coarse: Hashable


@dataclass(frozen=True)
class Snapshot:
    arguments: Any
    contents: list[Contents]

    @classmethod
    def of(cls, arguments: Any, spans: list[Span], keeper: Keeper) -> "Snapshot":
        return cls(arguments, list(map(keeper.keep, spans)))


@dataclass
class CallGroup:
    """The calls that one case stands for."""

    key: Key
    entries: int = 0
    is_dummy: bool = False
    is_deterministic: bool = False
    calls: Counter[Line] = field(default_factory=Counter)
    latest: dict[Line, tuple[Snapshot, Site, Launch]] = field(default_factory=dict)
    earlier: dict[Line, tuple[Snapshot, Site, Launch]] = field(default_factory=dict)

    def enter(self, key: Key) -> bool:
        """Counts a call and says whether to snapshot it.

        Doubling the gap puts the last snapshot in the second half of the calls, past any warm-up.
        """
        if key != self.key:
            return False
        self.entries += 1
        return self.entries.bit_count() == 1 or (self.is_dummy and self.entries < 256)

    def replace(self, line: Line, snapshot: Snapshot, site: Site, launch: Launch) -> None:
        if line in self.latest and not self.is_dummy and self.latest[line][0] != snapshot:
            self.earlier[line] = self.latest[line]
        payloads = [each for each in snapshot.contents if each.payload and each.data is not None]
        self.is_dummy = bool(payloads) and payloads[0].is_constant
        self.latest[line] = snapshot, site, launch


def by_kernel(calls: Counter[Line]) -> Counter[str]:
    return sum((Counter({name: count}) for (name, _), count in calls.items()), Counter[str]())


class CaseCollector:
    def __init__(self) -> None:
        self._classes: dict[tuple[Hashable, Hashable], list[CallGroup]] = {}

    @property
    def groups(self) -> list[CallGroup]:
        return [group for groups in self._classes.values() for group in groups]

    def group(self, key: Key) -> CallGroup | None:
        """That of a call which is being made."""
        group = self._group(key)
        if group and determinism.is_asked_for():
            group.is_deterministic = True
        return group

    def _group(self, key: Key) -> CallGroup | None:
        """Past the limits, a call counts toward a case of about its size, if there is one."""
        groups = self._classes.setdefault((key.origin, key.coarse), [])
        for group in groups:
            if group.key == key:
                return group
        if len(groups) < CASES_PER_SIZE_CLASS:
            taken = sum(group.key.origin == key.origin for group in self.groups)
            # Half of the room is saved for sizes that are new.
            if taken < (CASES_PER_LAUNCHER // 2 if groups else CASES_PER_LAUNCHER):
                groups.append(CallGroup(key))
        return groups[-1] if groups else None

    def discard(self, only: set[Key] | None = None) -> Counter[str]:
        """Forgets cases, and returns the calls that they stood for."""
        calls = Counter[str]()
        for groups in self._classes.values():
            for group in [group for group in groups if only is None or group.key in only]:
                calls += by_kernel(group.calls)
                groups.remove(group)
        return calls

    def write(self, folder: Path) -> tuple[Case, ...]:
        cases: list[Case] = []
        for group in self.groups:
            counted = [(group.calls[line], *each) for line, each in list(group.latest.items())]
            for calls, snapshot, site, launch in counted + [
                (0, *each) for each in list(group.earlier.values())
            ]:
                storages = tuple(contents.write(folder) for contents in snapshot.contents)
                callee = Callee.of(group.key.kind, site, launch)
                recorded = site, launch, snapshot.arguments, storages, calls
                cases.append(Case("", callee, *recorded, is_deterministic=group.is_deterministic))
        return tuple(cases)
