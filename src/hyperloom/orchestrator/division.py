"""Deals a function's recorded calls out to branches: one for each hot line that launches it.

A profile lists device names, and a patch changes a line. So kernels that are specialisations of one function
share a branch, and a kernel that several lines launch is listed once more for each further line.
"""

import dataclasses
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from hyperloom.agents.kernel.selection import Selection
from hyperloom.orchestrator.state import Branch, RunState
from hyperloom.patches.diff import is_only_tables
from hyperloom.records.judging import BaseCase, Recording
from hyperloom.records.triage import Frame, Kernel
from hyperloom.runtime.wire import Case, Site
from hyperloom.text import counted

MOST_LINES = 4
LEAST_PART = 0.1
"""Of a function's calls, weighed by their bytes, for a line to get a branch of its own."""


@dataclass(frozen=True)
class Entry:
    """A kernel of the run's report."""

    origin: int
    """The position in the triage of the kernel that it is, or is a part of."""
    branch: int
    cases: tuple[Case, ...]
    line: Frame | None
    """Set where the function has several branches."""


class Division:
    """`entries` and `branches` go by position. Those of further lines follow the triage's."""

    def __init__(self, state: RunState) -> None:
        self._listed, self._finished = state["triage"].kernels, state["branches"]
        self.entries: dict[int, Entry] = {}
        self.branches: list[Branch] = []
        selection, captured = state["selection"], state["capture"]
        for lead, function in selection.chosen.items():
            if not captured.host or function not in captured.recordings:
                continue
            parts = list(self._divide(lead, selection, captured.recordings[function]))
            # The table would reach another line's launches too.
            chooser = captured.choosers.get(function) if len(parts) == 1 else None
            for position, label, recording in parts:
                by_line = [each.variant for each in selection.by_line if each.is_for(recording.cases[0])]
                finalist = next(iter(by_line), selection.variants.get(lead))
                if finalist and not is_only_tables(finalist.diff):
                    chooser = None
                if finalist or not selection.by_line:
                    fields = {"position": position, "host": captured.host, "recording": recording}
                    self.branches.append(Branch(**fields, function=label, finalist=finalist, chooser=chooser))

    @property
    def kernels(self) -> list[Kernel]:
        kernels = dict(enumerate(self._listed))
        kernels |= {position: self._kernel(position) for position, each in self.entries.items() if each.line}
        return [kernels[position] for position in sorted(kernels)]

    @property
    def pooled(self) -> list[Kernel]:
        """The kernel at a branch's position has the shares of all that the branch stands for."""
        kernels = self.kernels
        for position, entry in self.entries.items():
            lead, share = kernels[entry.branch], kernels[position].share
            if entry.branch != position and share:
                kernels[entry.branch] = lead.model_copy(update={"share": (lead.share or 0) + share})
        return kernels

    def _divide(
        self, lead: int, selection: Selection, whole: Recording
    ) -> Iterator[tuple[int, str, Recording]]:
        function, family = selection.chosen[lead], selection.family(lead)
        given = {_line(case) for case in whole.cases if any(each.is_for(case) for each in selection.by_line)}
        parts = _by_line(whole, given, may_split=bool(given) or lead not in selection.variants)
        symbols = {self._listed[each].name.removesuffix(".kd"): each for each in family}
        homes: dict[int, int] = {}
        for origin in family:
            own = [
                [case for case in part.cases if symbols.get(case.launch.symbol, lead) == origin]
                for part in parts
            ]
            found = [(at, cases) for at, cases in enumerate(own) if cases] or [(0, list(parts[0].cases))]
            for number, (at, cases) in enumerate(found):
                position = max(len(self._listed), 1 + max(self.entries)) if number else origin
                line = _frame(parts[at].cases[0].site) if len(parts) > 1 or given else None
                self.entries[position] = Entry(origin, homes.setdefault(at, position), tuple(cases), line)
        for at, position in homes.items():
            label = function if position == lead else _at(function, _frame(parts[at].cases[0].site))
            yield position, label, _under_alias(parts[at], f"{function}_{at + 1}") if at else parts[at]

    def _kernel(self, position: int) -> Kernel:
        """Its calls and time are shared among its lines, by the judge's times once there are any."""
        entry, whole = self.entries[position], self._listed[self.entries[position].origin]
        cases = [case for each in self.entries.values() if each.origin == entry.origin for case in each.cases]
        tried = {
            base.case.name: base for each in self._finished if each.baseline for base in each.baseline.cases
        }
        if not all(case.name in tried for case in cases):
            tried = {case.name: BaseCase(case=case) for case in cases}
        own_weight, weight = (sum(tried[case.name].weight for case in each) for each in (entry.cases, cases))
        own_calls, calls = (sum(case.calls for case in each) for each in (entry.cases, cases))
        part = own_weight / weight if weight else own_calls / calls
        fields: dict[str, object] = {
            "calls": round(whole.calls * own_calls / calls),
            "time_us": round(whole.time_us * part, 3),
            "share": whole.share and whole.share * part,
        }
        if entry.line and position != entry.origin:
            fields |= {"name": _at(whole.name, entry.line), "symbol": whole.symbol or whole.name}
        return whole.model_copy(update=fields)


def _by_line(whole: Recording, given: Collection[object], may_split: bool) -> list[Recording]:
    """The heaviest line first. Lines that get no branch stay with it, if they launch the same kernel."""
    if not whole.cases[0].callee.is_triton:
        return [whole]
    weights = Counter[object]()
    for case in whole.cases:
        weights[_line(case)] += round(BaseCase(case=case).weight)
    if not may_split:
        return [_part(whole, {_line(whole.cases[0])}, weights.keys())]
    first, *others = (line for line, _ in weights.most_common())
    hot = [line for line in others[: MOST_LINES - 1] if weights[line] >= LEAST_PART * weights.total()]
    hot = [line for line in others if line in given] if given else hot
    return [_part(whole, {first}, weights.keys() - hot), *(_part(whole, {line}, {line}) for line in hot)]


def _part(whole: Recording, own: Collection[object], lines: Collection[object]) -> Recording:
    ordered = sorted(whole.cases, key=lambda case: _line(case) not in own)
    taken = {
        _line(case)
        for case in ordered
        if _line(case) in lines and case.launch.kernel == ordered[0].launch.kernel
    }
    if taken == set(map(_line, whole.cases)):
        return whole.model_copy(update={"cases": tuple(ordered)})
    namesakes = round(
        sum(case.calls for case in ordered if _line(case) in lines and _line(case) not in taken)
    )
    note = f"Left out: {counted(namesakes, 'call')} of another function with this name."
    return Recording(
        cases=tuple(case for case in ordered if _line(case) in taken),
        small_cases=tuple(case for case in whole.small_cases if _line(case) in taken),
        held_back=tuple(case for case in whole.held_back if _line(case) in taken),
        notes=(*whole.notes, note) if namesakes else whole.notes,
    )


def _under_alias(recording: Recording, alias: str) -> Recording:
    launches = (dataclasses.replace(case.launch, alias=alias) for case in recording.cases)
    cases = (
        dataclasses.replace(case, launch=launch)
        for case, launch in zip(recording.cases, launches, strict=True)
    )
    return recording.model_copy(update={"cases": tuple(cases)})


def _line(case: Case) -> object:
    return case.site.path, case.site.line, case.launch.kernel


def _frame(site: Site) -> Frame:
    return Frame(path=site.path, line=site.line, function=site.function)


def _at(name: str, line: Frame) -> str:
    return f"{name} in {line.function}:{line.line}"
