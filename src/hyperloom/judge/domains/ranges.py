"""The widest domain around one recorded call in which all that was tried has passed."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from hyperloom.judge.domains.marks import Marks
from hyperloom.judge.domains.patterns import (
    Slot,
    bucket,
    by_parameter,
    call_of,
    shape_of,
    sizes_of,
    widths_of,
    with_sizes,
)
from hyperloom.judge.domains.sizes import hull, narrowed, sizes_to_try
from hyperloom.judge.domains.variables import Resizer, Variable, is_same_work
from hyperloom.judge.examiner import Examiner
from hyperloom.records.domain import Domain, Size, SizeRange
from hyperloom.runtime.requests import Resize, Trial
from hyperloom.runtime.wire import Case

SPARE_ROOM = 64
"""How many times longer than recorded a pool or a table may be."""
PREFIXES = (3, 256, 301)
"""Cached tokens for each sequence: less than any tile, whole tiles, and several with a rest."""
Point = tuple[int, ...]
"""A value for each variable."""


@dataclass(frozen=True)
class Proposed:
    domain: Domain
    trials: tuple[Trial, ...]
    """What a variant has to pass to have it."""


class Ranges:
    """What the original accepts is found once, and serves every variant."""

    def __init__(self, resizer: Resizer, cases: Sequence[Case], examiner: Examiner) -> None:
        self._resizer, self._case, self._examiner = resizer, resizer.case, examiner
        self._cases = cases
        self._neighbours = [each for each in cases if widths_of(each) == widths_of(self._case)]

    def propose(self, marks: Marks, failed: set[Trial], rivals: Sequence[Case]) -> Proposed:
        """The variant has `failed` these trials. `rivals` have about as many tokens, and another config."""

        def passing(points: Iterable[Point]) -> dict[Point, bool]:
            trials = {point: self._trial(point) for point in points}
            self._examiner.precompile([(self._case, trial) for trial in trials.values()], {})
            return {point: self._passes(trial, failed) for point, trial in trials.items()}

        recorded = tuple(variable.recorded for variable in self.variables)
        spans: list[SizeRange] = []
        points = {recorded}
        for place, variable in enumerate(self.variables):
            widest = (
                self._shared(variable, rivals, spans) if variable.counts_sequences else self._widest(variable)
            )
            span, sizes = self._sweep(place, widest, marks, passing)
            # With another variable at an odd value, their product meets each tile as the first one alone did.
            odd = min(sizes, key=lambda size: (size == 1, size & -size, size))
            corners = itertools.product(*({each.low, each.high} for each in (*spans, span)))
            crossed = [_with(point, place, odd) for point in points]
            crossed += [(*corner, *recorded[place + 1 :]) for corner in corners]
            if len(span.values) == 1 or not all(passing(crossed).values()):
                span = SizeRange(low=variable.recorded, high=variable.recorded)
            else:
                points.update(crossed, (_with(recorded, place, size) for size in sizes))
            spans.append(span)
        trials = {self._trial(point): point for point in sorted(points - {recorded})}
        if self._resizer.has_indices:
            for point in itertools.product(*({span.low, span.high} for span in spans)):
                usual = self._trial(point)
                for trial in (
                    dataclasses.replace(usual, spread="least"),
                    dataclasses.replace(usual, spread="most"),
                ):
                    if trial.sizes and self._passes(trial, failed):
                        trials[trial] = point
        sizes_now = self._fitted(trials, recorded)
        spare = {slots: trial for slots, trial in self._spare.items() if trial not in failed}
        for slots in spare:
            room = SizeRange(low=1, high=self._most(slots))
            sizes_now |= {slot: Size(within=room) for slot in slots if not sizes_now[slot].variables}
        prefixed = []
        for slot in self._resizer.empty_lists if self._case.callee.kind == "triton" else ():
            own = self._with_prefixes(slot, spans)
            if all(self._passes(trial, failed) for trial in own):
                longest = max(size for (_, axis), size in self._resizer.sizes.items() if axis == 0)
                sizes_now[slot] = Size(within=SizeRange(low=0, high=SPARE_ROOM * longest))
                prefixed += own
        used = {name for size in sizes_now.values() for name in size.variables}
        free = {
            each.name: span for each, span in zip(self.variables, spans, strict=True) if each.name in used
        }
        domain = Domain(
            arguments=by_parameter(self._case, with_sizes(self._resizer.call, sizes_now)), sizes=free
        )
        return Proposed(domain, (*trials, *spare.values(), *prefixed))

    @functools.cached_property
    def variables(self) -> list[Variable]:
        return self._resizer.token_variables()

    def _sweep(
        self,
        place: int,
        span: SizeRange,
        marks: Marks,
        passing: Callable[[Iterable[Point]], dict[Point, bool]],
    ) -> tuple[SizeRange, list[int]]:
        """One variable alone. A range that was narrowed is tried anew, with its own ends and steps."""
        variable, recorded = self.variables[place], tuple(each.recorded for each in self.variables)
        before, known = None, dict[int, bool]()
        while span != before:
            sizes = sizes_to_try(span, marks.sizes(variable.factors, span))
            if variable.counts_sequences and span.step == 1:  # From 1 up, the odd multiples are all round.
                sizes += sizes_to_try(SizeRange(low=max(span.low, span.high // 2 + 1), high=span.high))
            results = passing(_with(recorded, place, size) for size in sizes if size != variable.recorded)
            known |= {point[place]: has_passed for point, has_passed in results.items()}
            before, span = span, narrowed(span, variable.recorded, known)
        return span, [variable.recorded, *(size for size in known if size in span.values)]

    def _widest(self, variable: Variable) -> SizeRange:
        """Up to the next power of two, for it and for its multiples, but not into another case's range."""
        own, slot = bucket(variable.recorded), next(iter(variable.ties))
        buckets = [(bucket(variable.recorded * factor), factor) for factor in variable.factors]
        low = min(-(-sizes[0] // factor) for sizes, factor in buckets)
        high = max(sizes[-1] // factor for sizes, factor in buckets)
        high = max(high, bucket(variable.recorded - variable.surplus)[-1] + variable.surplus)
        others = set(map(bucket, _sizes_at(slot, self._neighbours)))
        return SizeRange(
            low=own[0] if bucket(low) in others else low, high=own[-1] if bucket(high) in others else high
        )

    def _shared(self, variable: Variable, rivals: Sequence[Case], earlier: Sequence[SizeRange]) -> SizeRange:
        """From one sequence to the most that any step had, rounded up, but never a token for each.

        That would be a decode, which is other work.
        """
        slot, surplus, own = next(iter(variable.ties)), variable.surplus, variable.recorded
        most = bucket(max(_sizes_at(slot, self._cases)) - surplus)[-1]
        tokens = math.prod(span.low for span in earlier)
        others = _sizes_at(slot, rivals)
        return SizeRange(
            low=max([1 + surplus, *(size + 1 for size in others if size < own)]),
            high=min(
                [max(own, min(most, tokens - 1) + surplus), *(size - 1 for size in others if size > own)]
            ),
        )

    def _with_prefixes(self, slot: Slot, spans: Sequence[SizeRange]) -> list[Trial]:
        """A benchmark's prompts are new, but most of a server's go on from tokens that are cached."""
        trials = []
        for point in itertools.product(*(sorted({span.low, span.high}) for span in spans)):
            usual, pairs = self._trial(point), zip(self.variables, point, strict=True)
            sequences = next((value - each.surplus for each, value in pairs if each.counts_sequences), 1)
            for length in PREFIXES:
                sizes = (*usual.sizes, Resize(*slot, length * sequences))
                # The pool may hold only zeros where the new slots point.
                trials.append(dataclasses.replace(usual, kind="random", sizes=sizes))
        return trials

    def _trial(self, point: Point) -> Trial:
        return self._resizer.trial_at(self.variables, point)

    def _passes(self, trial: Trial, failed: set[Trial]) -> bool:
        return trial not in failed and bool(self._resizer.accepted(trial))

    def _fitted(self, trials: Mapping[Trial, Point], recorded: Point) -> dict[Slot, Size]:
        """Each size as a constant, as a function of the variables, or else within what was tried."""
        names, seen = [variable.name for variable in self.variables], [(recorded, self._resizer.sizes)]
        for trial, point in trials.items():
            surveyed = self._resizer.accepted(trial)
            assert surveyed
            seen.append((point, sizes_of(call_of(self._case, False, surveyed.arguments))))
        # A look-up reads each variable off the axis that it is named for.
        moved = [
            variable.name
            for place, variable in enumerate(self.variables)
            if len({point[place] for point, _ in seen}) > 1
            if all(sizes[next(iter(variable.ties))] == point[place] for point, sizes in seen)
        ]

        def forms(slot: Slot, size: int) -> Iterator[Size]:
            yield Size(factor=size)
            yield from (
                each.ties[slot] for each in self.variables if slot in each.ties and each.name in moved
            )
            for count in range(1, len(moved) + 1):
                for chosen in itertools.combinations(moved, count):
                    product = math.prod(recorded[names.index(name)] for name in chosen)
                    yield Size(factor=size // product, variables=chosen)

        def fitted(slot: Slot, size: int) -> Size:
            values = [
                (dict(zip(names, point, strict=True)), sizes[slot]) for point, sizes in seen if slot in sizes
            ]
            fitting = (
                form for form in forms(slot, size) if all(form.at(at) == value for at, value in values)
            )
            return next(fitting, None) or Size(within=hull(value for _, value in values))

        return {slot: fitted(slot, size) for slot, size in self._resizer.sizes.items()}

    @functools.cached_property
    def _spare(self) -> dict[tuple[Slot, ...], Trial]:
        """The lengths of pools and tables, and bounds such as a longest sequence, that no kernel is told of.

        They change from step to step, and from server to server. Each comes with a real call that has more.
        """
        resizer, usual = self._resizer, self._examiner.sketch(self._case, Trial())
        if not usual or self._case.callee.kind != "triton" or not resizer.has_indices:
            return {}
        tied = {slot for variable in self.variables for slot in variable.ties}
        groups: dict[tuple[int, bool], list[Slot]] = {}
        for slot, size in resizer.sizes.items():
            if slot[1] in (0, None) and slot not in tied and size > 2 and size not in widths_of(self._case):
                groups.setdefault((size, slot[1] is None), []).append(slot)
        found, pending = {}, list(groups.values())
        for slots in pending:
            size = resizer.sizes[slots[0]]
            lengths = [1, size // 2, size + 1, 8 * size, self._most(slots)]
            sketches = (self._examiner.sketch(self._case, self._bare(slots, each)) for each in lengths)
            trial = self._bare(slots, 2 * size + 1)
            if all(is_same_work(usual, sketch) for sketch in sketches) and resizer.accepted(trial):
                found[tuple(slots)] = trial
            elif (
                len(slots) > 1 and slots[0][1] is None
            ):  # The longest query and key are equal in a first step.
                pending += [[slot] for slot in slots]
        return found

    def _bare(self, slots: Sequence[Slot], size: int) -> Trial:
        return dataclasses.replace(self._resizer.trial(dict.fromkeys(slots, size)), spread="untouched")

    def _most(self, slots: Sequence[Slot]) -> int:
        """No further than 32-bit offsets reach, unless the recorded call went further."""
        size = self._resizer.sizes[slots[0]]
        row = max(math.prod(shape_of(self._resizer.leaves[place])[1:]) for place, _ in slots)
        return max(2 * size + 1, min(SPARE_ROOM * size, (2**31 - 1) // max(1, row)))


def _sizes_at(slot: Slot, cases: Iterable[Case]) -> list[int]:
    return [sizes_of(call_of(case, False)).get(slot, 0) for case in cases]


def _with(point: Point, place: int, value: int) -> Point:
    return (*point[:place], value, *point[place + 1 :])
