"""Tests the ranges that a fused chain's guard claims, and narrows those that fail."""

import bisect
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from hyperloom.judge.domains.marks import Marks, marks_in_python
from hyperloom.judge.domains.patterns import exact_domain, leaves_of_domain, sizes_in, with_sizes
from hyperloom.judge.examiner import Answer, Examiner, Question
from hyperloom.judge.refusals import UnprovedError
from hyperloom.patches.diff import overlay_with
from hyperloom.patches.guards.guarding import kernels_of, with_rows
from hyperloom.records.domain import Domain, GuardRow, Pattern, Size, SizeRange
from hyperloom.records.judging import Variant
from hyperloom.runtime.fusion.graph import BATCH
from hyperloom.runtime.requests import Bound, Resize, Trial
from hyperloom.runtime.wire import Case

USUAL_SIZES = (1, 2, 3, 16, 37, 64, 257, 1000)
"""Multiples of a tile, and sizes that no tile divides."""
MOST_THRESHOLDS, MOST_MARKS = 12, 48
Point = Mapping[str, int]


def prove(variant: Variant, recorded: Sequence[Question], examiner: Examiner) -> tuple[Variant, list[Answer]]:
    """The variant with the ranges that held, and the checks that this very text has passed."""
    assert variant.guard
    cases = {case.name: (case, trial) for case, trial in recorded}
    rows, marks = list(variant.guard.rows), _marks_of(variant)
    # No narrower range keeps out a tensor that is broadcast, so that is settled first.
    for place, row in enumerate(variant.guard.rows):
        question = next((cases[name] for name in row.cases if name in cases), None)
        if question and not _may_broadcast(variant, row, question, examiner):
            rows[place] = row.model_copy(update={"domain": _broadcast_as_recorded(row.domain, question[0])})
    # A row is first cut back to its nearest failure, and then to the recorded call.
    for may_narrow in (True, False, False):
        tried = with_rows(variant, rows)
        overlay = overlay_with(tried)
        answers, kept = list[Answer](), list[GuardRow]()
        for row in rows:
            if not (question := next((cases[name] for name in row.cases if name in cases), None)):
                continue
            case, failed = question[0], list[Point]()
            for point, trial in _trials_of(row.domain, *question, marks):
                answer = examiner.try_out(overlay, (case, trial), False)
                if answer and answer.checked.change == "code":
                    answers.append(answer)
                else:
                    failed.append(point)
            domain = (
                _narrowed(row.domain, values_in(row.domain, case) or {}, failed, may_narrow)
                if failed
                else row.domain
            )
            kept.append(row.model_copy(update={"domain": domain}))
        if kept == rows:
            return tried, answers
        if not (rows := kept):
            break
    raise UnprovedError("no call that its guard admits could be checked")


def bounded(domain: Domain, bounds: Sequence[Bound]) -> Domain:
    """Without the sizes at which the chain's Python takes another way than it was seen to."""
    ranges: dict[tuple[str, ...], SizeRange] = {(name,): span for name, span in domain.sizes.items()}
    ranges |= {each.variables: each.within for each in domain.products if each.within}
    highest = domain.with_sums({name: span.high for name, span in domain.sizes.items()})
    for bound in bounds:
        widest = SizeRange(low=1, high=math.prod(highest[name] for name in bound.variables))
        span = ranges.get(bound.variables, widest)
        ranges[bound.variables] = SizeRange(low=max(span.low, bound.low), high=min(span.high, bound.high))
    sizes = {name: ranges.pop((name,)) for name in domain.sizes}
    products = tuple(Size(variables=names, within=span) for names, span in ranges.items())
    return domain.model_copy(update={"sizes": sizes, "products": products})


def questions(variant: Variant, recorded: Sequence[Question]) -> list[Question]:
    """For a patch that is judged as it is."""
    assert variant.guard
    found, marks = list[Question](), _marks_of(variant)
    for domain in variant.guard.domains:
        if question := next((each for each in recorded if serves(domain, each[0])), None):
            found += [(question[0], trial) for _, trial in _trials_of(domain, *question, marks)]
            found += [(question[0], trial) for trial in _broadcasts_of(domain, *question)]
    return found


def _marks_of(variant: Variant) -> Marks:
    """The numbers with which written code may compare a size. Those of the guard are tried anyway."""
    assert variant.guard
    if variant.is_mechanical:
        return Marks()
    return marks_in_python(kernels_of(variant.diff, variant.root, variant.guard))


def _trials_of(domain: Domain, case: Case, sighted: Trial, marks: Marks) -> Iterator[tuple[Point, Trial]]:
    recorded = values_in(domain, case) or {}
    # A size is compared as it is, or as a number of rows or elements.
    shapes = [leaf.shape for leaf in leaves_of_domain(domain) if any(size.variables for size in leaf.shape)]
    factors = {math.prod(size.factor for size in shape[:end]) for shape in shapes for end in (0, -1, None)}
    written = marks.sizes(sorted(factors))[:MOST_MARKS]
    loose = _loose(domain)
    for number, point in enumerate(_points(domain, recorded, _thresholds(domain, case), written)):
        # A tensor that may be broadcast is so in every third trial.
        yield point, _trial_at(domain, sighted, point, loose if number % 3 == 1 else ())


def _trial_at(domain: Domain, sighted: Trial, point: Point, ones: Collection[int]) -> Trial:
    """The leaves in `ones` are broadcast."""
    slots, sizes = sizes_in(domain), []
    for (place, axis), size in slots.items():
        own = [each for (other, _), each in slots.items() if other == place]
        unit = {name: 1 for each in own if each.or_one and place in ones for name in each.variables}
        if any(each.variables for each in own):
            sizes.append(Resize(place, axis, size.at(domain.with_sums(point) | unit)))
    return Trial(sighted.kind, sighted.number, sizes=tuple(sizes), spread="untouched")


def _loose(domain: Domain) -> tuple[int, ...]:
    """The leaves that may be broadcast over the batch."""
    return tuple(place for (place, _), size in sizes_in(domain).items() if size.or_one)


def _broadcasts_of(domain: Domain, case: Case, sighted: Trial) -> list[Trial]:
    """With none of them broadcast, each alone, and all. A batch of 1 would not tell these apart."""
    recorded, loose = values_in(domain, case), _loose(domain)
    if not recorded or not loose:
        return []
    points = ({**recorded, BATCH: max(2, recorded[BATCH])}, *_points(domain, recorded, (), ()))
    point = next((each for each in points if each[BATCH] > 1 and domain.holds(each)), None)
    choices = dict.fromkeys([(), *((place,) for place in loose), loose])
    return [_trial_at(domain, sighted, point, ones) for ones in choices if point]


def _may_broadcast(variant: Variant, row: GuardRow, question: Question, examiner: Examiner) -> bool:
    """The row is tried alone, or an earlier one might take its trials."""
    overlay, trials = overlay_with(with_rows(variant, [row])), _broadcasts_of(row.domain, *question)
    answers = (examiner.try_out(overlay, (question[0], trial), False) for trial in trials)
    return all(answer and answer.checked.change == "code" for answer in answers)


def _broadcast_as_recorded(domain: Domain, case: Case) -> Domain:
    """A tensor that was recorded with a batch of 1 keeps that, and any other has the whole batch."""
    wanted, actual = sizes_in(domain), sizes_in(exact_domain(case, False))
    ones = {
        place for (place, axis), size in wanted.items() if size.or_one and actual[place, axis].factor == 1
    }
    sizes = {
        (place, axis): Size(
            factor=size.factor,
            variables=tuple(name for name in size.variables if name != BATCH or place not in ones),
        )
        for (place, axis), size in wanted.items()
    }
    call = with_sizes(Pattern(kind="sequence", items=tuple(domain.arguments.values())), sizes)
    return domain.model_copy(update={"arguments": dict(zip(domain.arguments, call.items, strict=True))})


def serves(domain: Domain, case: Case) -> bool:
    """As the guard decides it."""
    values = values_in(domain, case)
    return values is not None and domain.holds(values)


def values_in(domain: Domain, case: Case) -> dict[str, int] | None:
    """Of the variables, whatever their ranges. None if the call has another form."""
    exact = exact_domain(case, False)
    if [_form(each) for each in exact.arguments.values()] != [
        _form(each) for each in domain.arguments.values()
    ]:
        return None
    wanted, actual = sizes_in(domain), {slot: size.factor for slot, size in sizes_in(exact).items()}
    ranks = [len(leaf.shape) for leaf in leaves_of_domain(domain)]
    values = {
        size.variables[0]: actual[place, axis]
        for (place, axis), size in wanted.items()
        if axis is not None and axis < ranks[place] and size.variables and not size.or_one
    }
    values = {name: values[name] for name in domain.sizes}
    for (place, axis), size in wanted.items():
        ones = {
            name: 1
            for (own, at), each in wanted.items()
            if own == place and each.or_one and actual[own, at] == 1
            for name in each.variables
        }
        is_unused = axis is not None and axis >= ranks[place] and actual[place, axis - ranks[place]] == 1
        if not is_unused and actual[place, axis] != size.at(domain.with_sums(values) | ones):
            return None
    return values


def _form(pattern: Pattern) -> object:
    """All but its sizes. The keys of a dict are among that."""
    keys = [pair.items[0] for pair in pattern.items] if pattern.kind == "dict" else []
    return pattern.kind, repr(pattern.value), len(pattern.shape), keys, list(map(_form, pattern.items))


def _thresholds(domain: Domain, case: Case) -> list[int]:
    """The numbers with which the chain's Python may compare a size."""
    given = (leaf.size.factor for leaf in leaves_of_domain(domain) if leaf.size and not leaf.size.variables)
    return sorted({*case.site.integers.values(), *given} - {0, 1, 2})[:MOST_THRESHOLDS]


def _points(
    domain: Domain, recorded: Point, thresholds: Sequence[int], written: Sequence[int]
) -> list[Point]:
    """Each variable over its range while the others are small, and then all of them large together."""
    points: list[Point] = []
    for name, span in domain.sizes.items():
        marks = [each + step for each in thresholds for step in (-1, 0, 1)]
        for number, size in enumerate((*USUAL_SIZES, *marks, span.low, recorded[name] + 1)):
            others = {
                each: max(own.low, min(own.high, (3, 2, 1)[number % 3])) for each, own in domain.sizes.items()
            }
            points.append(_raised(domain, others | {name: size}, name))
        least = {each: own.low for each, own in domain.sizes.items()}
        points += [least | {name: size} for size in (*_span_of(domain, least, name), *written)]
        points += [{**recorded, name: size} for size in _span_of(domain, recorded, name)]
    # A limit on a sum or a product may lie beyond what any one variable reaches.
    largest = {name: span.low for name, span in domain.sizes.items()}
    for name in sorted(largest, key=lambda name: name == BATCH):
        largest[name] = _span_of(domain, largest, name)[1]
    points.append(largest)
    distinct = {tuple(sorted(point.items())): point for point in points if domain.holds(point)}
    return list(distinct.values())


def _span_of(domain: Domain, point: Point, name: str) -> tuple[int, int]:
    """Of one variable, while the others stay as they are."""
    sizes = domain.sizes[name].values

    def side(size: int) -> int:
        """Of the span: -1 below it, and 1 above."""
        values = domain.with_sums({**point, name: size})
        found = [(each.at(values), each.within) for each in domain.products if each.within]
        if any(value > span.high for value, span in found):
            return 1
        return -1 if any(value < span.low for value, span in found) else 0

    first, past = bisect.bisect_left(sizes, 0, key=side), bisect.bisect_right(sizes, 0, key=side)
    return sizes.start + first, sizes.start + past - 1


def _raised(domain: Domain, point: Point, fixed: str) -> Point:
    """Another variable makes up for a product that is too small."""
    other = next((name for name in domain.sizes if name != fixed), None)
    if not other or point[fixed] < 1:
        return point
    return {**point, other: max(point[other], _span_of(domain, point, other)[0])}


def _narrowed(domain: Domain, recorded: Point, failed: Sequence[Point], may_narrow: bool) -> Domain:
    """To well short of each failure, in the variable that is furthest from the recorded call."""
    sizes = {name: SizeRange(low=size, high=size) for name, size in recorded.items()}
    if may_narrow:
        sizes = dict(domain.sizes)
        for point in failed:
            if not all(point[name] in span.values for name, span in sizes.items()):
                continue
            name = max(point, key=lambda name: abs(math.log(point[name] / recorded[name])))
            span, size = sizes[name], point[name]
            if size > recorded[name]:
                sizes[name] = SizeRange(low=span.low, high=max(recorded[name], size // 2))
            else:
                sizes[name] = SizeRange(low=min(recorded[name], 2 * size), high=span.high)
    return domain.model_copy(update={"sizes": sizes})
