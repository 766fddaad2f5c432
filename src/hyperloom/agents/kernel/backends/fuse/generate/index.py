"""Places in a tensor's memory, as linear functions of the digits of a kernel's row and column."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hyperloom.runtime.fusion.graph import ONE, ZERO, Size, product, total

ROW = 0


class MisfitError(Exception):
    """The quotient and the remainder are not linear in any digits."""


@dataclass(frozen=True, order=True)
class Digit:
    """`counter // inner % size`."""

    counter: int
    """`ROW`, or the number of columns that a counter runs over."""
    inner: Size
    size: Size

    @property
    def is_whole_column(self) -> bool:
        return self.counter != ROW and self.size == Size(self.counter)


Term = tuple[Digit, Size]


@dataclass(frozen=True)
class Index:
    terms: tuple[Term, ...] = ()
    offset: tuple[Size, ...] = ()

    @staticmethod
    def of(terms: Iterable[Term], offset: Iterable[Size] = ()) -> "Index":
        """In a normal form, so that one element reached by two routes is computed once."""
        joined = sorted(term for term in terms if term[0].size != ONE and term[1] != ZERO)
        while pair := next((each for each in itertools.permutations(joined, 2) if _adjoin(*each)), None):
            (low, step), (high, _) = pair
            joined.remove(pair[0])
            joined.remove(pair[1])
            joined.append((Digit(low.counter, low.inner, low.size * high.size), step))
        return Index(tuple(sorted(joined)), total(offset))

    @staticmethod
    def along(span: range) -> "Index":
        return Index.of([(Digit(len(span), ONE, Size(len(span))), Size(span.step))], [Size(span.start)])

    def __add__(self, other: "Index") -> "Index":
        return Index.of(self.terms + other.terms, self.offset + other.offset)

    def __mul__(self, factor: Size) -> "Index":
        terms = [(digit, step * factor) for digit, step in self.terms]
        return Index.of(terms, [each * factor for each in self.offset])

    def shifted(self, amount: int) -> "Index":
        return self + Index(offset=(Size(amount),))

    @property
    def rows(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if term[0].counter == ROW)

    @property
    def columns(self) -> tuple[Term, ...]:
        return tuple(term for term in self.terms if term[0].counter != ROW)

    @property
    def start(self) -> int:
        """The constant part of the offset."""
        return sum(each.factor for each in self.offset if not each.variables)

    @property
    def count(self) -> Size:
        """How many values its digits take together."""
        return product(digit.size for digit, _ in self.terms)

    def divide(self, divisor: Size) -> tuple["Index", "Index"]:
        """The quotient and the remainder."""
        high, low, high_offset, low_offset = [], [], [], []
        for digit, step in self.terms:
            if whole := step.over(divisor):
                high.append((digit, whole))
            elif (part := divisor.over(step)) and (rest := digit.size.over(part)):
                high.append((Digit(digit.counter, digit.inner * part, rest), ONE))
                low.append((Digit(digit.counter, digit.inner, part), step))
            else:
                low.append((digit, step))
        for each in self.offset:
            unit = Size(divisor.factor, each.variables).over(divisor)
            times, left = divmod(each.factor, divisor.factor) if unit else (0, each.factor)
            high_offset.append(Size(times) * (unit or ZERO))
            low_offset.append(Size(left, each.variables))
        remainder = Index.of(low, low_offset)
        if not remainder.is_below(divisor):
            raise MisfitError
        return Index.of(high, high_offset), remainder

    def is_below(self, limit: Size) -> bool:
        """For all values of the variables."""
        room = [limit, Size(-1), *(each * Size(-1) for each in self.offset)]
        for digit, step in self.terms:
            room += [step, step * digit.size * Size(-1)]
        # With each variable written as 1 + u, where u >= 0, no coefficient may be negative.
        expanded = [
            Size(each.factor, chosen)
            for each in room
            for number in range(len(each.variables) + 1)
            for chosen in itertools.combinations(each.variables, number)
        ]
        return all(each.factor > 0 for each in total(expanded))


def _adjoin(low: Term, high: Term) -> bool:
    (digit, step), (above, its_step) = low, high
    is_next = above.counter == digit.counter and above.inner == digit.inner * digit.size
    return is_next and its_step == step * digit.size


def memory_order(shape: Sequence[Size], strides: Sequence[Size]) -> list[int]:
    """The axes that move through memory, from the fastest to the slowest."""
    axes = [axis for axis, size in enumerate(shape) if size != ONE and strides[axis] != ZERO]
    return sorted(axes, key=lambda axis: (len(strides[axis].variables), strides[axis].factor))


def dense_part(shape: Sequence[Size], strides: Sequence[Size]) -> tuple[Size, list[int]]:
    """How many elements adjoin in memory, and the axes beyond the first gap."""
    order, reach = memory_order(shape, strides), ONE
    while order and strides[order[0]] == reach:
        reach *= shape[order.pop(0)]
    return reach, order


def restride(index: Index, shape: Sequence[Size], strides: Sequence[Size], new: Sequence[Size]) -> Index:
    """Where the element at `index` of a tensor without gaps would be, if it had the new strides."""
    runs: list[tuple[Size, Size]] = []
    for axis in memory_order(shape, strides):
        # Axes that adjoin in both layouts need no division between them.
        if runs and new[axis] == runs[-1][0] * runs[-1][1]:
            runs[-1] = (runs[-1][0] * shape[axis], runs[-1][1])
        else:
            runs.append((shape[axis], new[axis]))
    result = Index()
    for size, stride in runs[:-1]:
        index, place = index.divide(size)
        result += place * stride
    return result + index * runs[-1][1] if runs else result
