"""Regions that the user names by lines of Python."""

import itertools
import re
from collections.abc import Sequence

from hyperloom.agents.kernel.diagnosis.locations import Locations
from hyperloom.agents.kernel.diagnosis.regions import LineSpan, Region, bodies, flat
from hyperloom.errors import InputError
from hyperloom.records.diagnosis import LineRange, Lines
from hyperloom.runtime.ir import IrError, Operation

MOST_RANGES = 32
_RANGE = re.compile(r"\s*([A-Za-z_][\w.-]{0,39})\s*=\s*(\d{1,7})\s*(?:-\s*(\d{1,7})\s*)?", re.ASCII)
_CONTROL = ("scf.for", "scf.while", "scf.if")


def read_ranges(texts: Sequence[str]) -> tuple[LineRange, ...]:
    if len(texts) > MOST_RANGES:
        raise InputError(f"--region is given {len(texts)} times, and the limit is {MOST_RANGES}")
    ranges = []
    for text in texts:
        match = _RANGE.fullmatch(text)
        if not match or not 0 < int(match[2]) <= int(match[3] or match[2]):
            raise InputError(
                "--region takes a name of up to 40 letters or digits and rising line numbers, "
                f"as in softmax=40-52, not {text!r}"
            )
        ranges.append(LineRange(name=match[1], first=int(match[2]), last=int(match[3] or match[2])))
    for one, other in itertools.combinations(sorted(ranges, key=_outer_first), 2):
        if one.name == other.name:
            raise InputError(f"two regions are named {one.name}")
        if other.first <= one.last < other.last:
            raise InputError(f"the regions {one.name} and {other.name} overlap, and neither holds the other")
    return tuple(ranges)


def named_regions(
    spans: Sequence[LineSpan], ranges: Sequence[LineRange], locations: Locations
) -> list[Region]:
    """A range inside another becomes a part of it. An operation goes to the first range that claims it."""
    regions = []
    claimed: set[Operation] = set()
    remaining = sorted(ranges, key=_outer_first)
    while remaining:
        wanted, *others = remaining
        inner = [each for each in others if each.last <= wanted.last]
        remaining = [each for each in others if each not in inner]
        found = _Finder(wanted, locations, claimed).spans(spans)
        if not found:
            raise _nothing_in(wanted, spans, locations)
        claimed |= {inner for each in flat(found) for inner in each.walk()}
        lines = Lines(file=(locations.file or "").rpartition("/")[2], first=wanted.first, last=wanted.last)
        regions.append(Region(wanted.name, found, lines, named_regions(found, inner, locations)))
    return regions


class _Finder:
    """The compiler moves operations, so a range of lines may come out as several spans."""

    def __init__(self, wanted: LineRange, locations: Locations, claimed: set[Operation]) -> None:
        self._wanted, self._locations, self._claimed = wanted, locations, claimed

    def spans(self, within: Sequence[LineSpan]) -> list[LineSpan]:
        found: list[LineSpan] = []
        for span in within:
            for is_inside, group in itertools.groupby(span, self._may_hold):
                operations = list(group)
                if not is_inside:
                    found += self.spans(
                        [s for each in operations if each.name in _CONTROL for s in bodies(each)]
                    )
                elif any(self._lines(inner) for each in operations for inner in each.walk()):
                    found.append(operations)
        return found

    def _may_hold(self, operation: Operation) -> bool:
        """One without a line goes with its neighbours."""
        first, last = self._wanted.first, self._wanted.last
        if not self._claimed.isdisjoint(operation.walk()):
            return False
        if operation.name not in _CONTROL:
            lines = self._lines(operation)
            return not lines or any(first <= line <= last for line in lines)
        return all(map(self._may_hold, flat(bodies(operation))))

    def _lines(self, operation: Operation) -> list[int]:
        return [each.line for each in self._locations.frames(operation) if each.path == self._locations.file]


def _nothing_in(wanted: LineRange, spans: Sequence[LineSpan], locations: Locations) -> IrError:
    if locations.file is None:
        return IrError("it has no Python line numbers, so regions cannot be named by them")
    around = locations.lines(flat(spans))
    hint = f"; there is code from lines {around.first} to {around.last} of {around.file}" if around else ""
    return IrError(f"the region {wanted.name} holds no operation of its own{hint}")


def _outer_first(each: LineRange) -> tuple[int, int]:
    return each.first, -each.last
