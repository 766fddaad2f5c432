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
    sizes_of,
    widths_of,
    with_sizes,
)
from hyperloom.judge.domains.sizes import hull, narrowed, sizes_to_try
from hyperloom.judge.domains.spare import SpareLengths
from hyperloom.judge.domains.variables import Resizer, Variable
from hyperloom.judge.examiner import Examiner
from hyperloom.records.domain import Domain, Size, SizeRange
from hyperloom.runtime.requests import Trial
from hyperloom.runtime.wire import Case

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
            # The fewest sequences may have no room for the most tokens, or be a case of their own.
            for part in _from_ever_more(span, variable) if variable.counts_sequences else [span]:
                crossed = _crossed(points, recorded, (*spans, part), sizes, variable.counts_sequences)
                if len(part.values) > 1 and all(passing(crossed).values()):
                    points.update(
                        crossed, (_with(recorded, place, size) for size in sizes if size in part.values)
                    )
                    break
            else:
                part = SizeRange(low=variable.recorded, high=variable.recorded)
            spans.append(part)
        trials = {self._trial(point): point for point in sorted(points - {recorded})}
        ends = _corners(spans)
        if self._resizer.has_indices:
            for point in ends:
                usual = self._trial(point)
                for trial in (
                    dataclasses.replace(usual, spread="least"),
                    dataclasses.replace(usual, spread="most"),
                ):
                    if trial.sizes and self._passes(trial, failed):
                        trials[trial] = point
        sizes_now = self._fitted(trials, recorded)
        spare: list[Trial] = []
        for room in self._spare.rooms(ends):
            if all(self._passes(trial, failed) for trial in room.trials):
                sizes_now |= {
                    slot: Size(within=room.within) for slot in room.slots if not sizes_now[slot].variables
                }
                spare += room.trials
        used = {name for size in sizes_now.values() for name in size.variables}
        free = {
            each.name: span for each, span in zip(self.variables, spans, strict=True) if each.name in used
        }
        domain = Domain(
            arguments=by_parameter(self._case, with_sizes(self._resizer.call, sizes_now)), sizes=free
        )
        return Proposed(domain, (*trials, *spare))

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
            low=max([min(own, 1 + surplus), *(size + 1 for size in others if size < own)]),
            high=min(
                [max(own, min(most, tokens - 1) + surplus), *(size - 1 for size in others if size > own)]
            ),
        )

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
    def _spare(self) -> SpareLengths:
        return SpareLengths(self._resizer, self.variables, self._examiner)


def _corners(spans: Sequence[SizeRange]) -> list[Point]:
    return list(itertools.product(*({span.low, span.high} for span in spans)))


def _crossed(
    points: Iterable[Point],
    recorded: Point,
    spans: Sequence[SizeRange],
    sizes: Sequence[int],
    with_least: bool,
) -> list[Point]:
    """The corners, and the earlier `points` with the last variable at an odd value.

    There, their product meets each tile as the first one alone did.
    """
    place, span = len(spans) - 1, spans[-1]
    within = [size for size in sizes if size in span.values]
    odd = min(within, key=lambda size: (size == 1, size & -size, size))
    return [
        *(
            _with(point, place, value)
            for point in points
            for value in ({odd, span.low} if with_least else {odd})
        ),
        *((*corner, *recorded[place + 1 :]) for corner in _corners(spans)),
    ]


def _from_ever_more(span: SizeRange, variable: Variable) -> list[SizeRange]:
    powers = ((1 << power) + variable.surplus for power in range(variable.recorded.bit_length()))
    lows = {span.low, variable.recorded, *(low for low in powers if low < variable.recorded)}
    return [span.model_copy(update={"low": low}) for low in sorted(lows) if low in span.values]


def _sizes_at(slot: Slot, cases: Iterable[Case]) -> list[int]:
    return [sizes_of(call_of(case, False)).get(slot, 0) for case in cases]


def _with(point: Point, place: int, value: int) -> Point:
    return (*point[:place], value, *point[place + 1 :])
