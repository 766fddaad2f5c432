"""Divides a kernel into regions by its loops and branches. The names of values play no part."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence

from hyperloom.agents.kernel.diagnosis.locations import Locations
from hyperloom.agents.kernel.diagnosis.regions import LineSpan, Region, bodies, body, flat
from hyperloom.agents.kernel.diagnosis.runs import kind_of, runs_in
from hyperloom.runtime.ir import Operation

_LOOPS = ("scf.for", "scf.while", "ttg.warp_specialize")


class Structure:
    def __init__(self, locations: Locations) -> None:
        self._locations = locations

    def of_kernel(self, kernel: Operation) -> list[Region]:
        exits = [
            span
            for block in kernel.blocks[1:-1]
            if (span := body(block)) and block.operations[-1].name == "tt.return"
            if not any(map(_has_loop, span))
        ]
        if not any(map(_has_loop, flat(bodies(kernel)))):
            return self._runs(bodies(kernel))
        parts = self._split([each for each in bodies(kernel) if each not in exits], is_in_loop=False)
        return [*parts, self._region("early-return", exits)] if exits else parts

    def _split(self, spans: Sequence[LineSpan], is_in_loop: bool) -> list[Region]:
        """Set-up, each loop, what lies between two of them, and the epilogue."""
        parts: list[Region] = []
        pending: list[LineSpan] = []
        for span in spans:
            for has_loop, group in itertools.groupby(span, _has_loop):
                if not has_loop:
                    pending.append(list(group))
                    continue
                if pending:
                    parts.append(self._region("between" if parts else "setup", pending))
                pending = []
                parts += [part for each in group for part in self._compound(each, is_in_loop)]
        if pending:
            parts.append(self._region("epilogue", pending, self._runs(pending)))
        return _numbered(parts)

    def _compound(self, operation: Operation, is_in_loop: bool) -> list[Region]:
        inside = bodies(operation)
        if operation.name == "scf.if":
            return [
                self._region(
                    "branch", [span], self._split([span], is_in_loop) if any(map(_has_loop, span)) else ()
                )
                for span in inside
            ]
        if operation.name not in ("scf.for", "scf.while"):
            return [self._region(operation.name.partition(".")[2].replace("_", "-"), [[operation]])]
        # Records in an innermost loop would cost more than they tell, unless a guard makes them rare.
        if is_in_loop:
            parts = []
        elif any(map(_has_loop, flat(inside))):
            parts = self._split(inside, is_in_loop=True)
        else:
            guarded = [span for each in flat(inside) if each.name == "scf.if" for span in bodies(each)]
            parts = [
                self._region("epilogue", [each], self._runs([each])) for each in guarded if _stores(each)
            ]
        return [self._region("loop", [[operation]], _numbered(parts))]

    def _runs(self, spans: Sequence[LineSpan]) -> list[Region]:
        by_kind: dict[str, list[LineSpan]] = {}
        for kind, run in _runs_under(spans):
            by_kind.setdefault(kind, []).append(run)
        return [
            Region(kind, runs, self._locations.lines(filter(kind_of, flat(runs))))
            for kind, runs in by_kind.items()
        ]

    def _region(self, name: str, spans: Sequence[LineSpan], parts: Sequence[Region] = ()) -> Region:
        return Region(name, spans, self._locations.lines(flat(spans)), parts)


def _runs_under(spans: Sequence[LineSpan]) -> list[tuple[str, LineSpan]]:
    """With those inside branches."""
    found = [run for span in spans for run in runs_in(span)]
    found += [run for each in flat(spans) if each.name == "scf.if" for run in _runs_under(bodies(each))]
    return sorted(found, key=lambda run: run[1][0].first)


def _has_loop(operation: Operation) -> bool:
    is_control = operation.name in (*_LOOPS, "scf.if")
    return is_control and any(each.name in _LOOPS for each in operation.walk())


def _stores(span: LineSpan) -> bool:
    return any(kind_of(inner) == "store" for each in span for inner in each.walk())


def _numbered(parts: Sequence[Region]) -> list[Region]:
    counts = Counter(each.name for each in parts)
    numbers = {name: itertools.count(1) for name, count in counts.items() if count > 1}
    return [
        dataclasses.replace(each, name=f"{each.name}-{next(numbers[each.name])}")
        if each.name in numbers
        else each
        for each in parts
    ]
