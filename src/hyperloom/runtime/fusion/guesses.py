"""The sizes and strides of a call's arguments, if some of their axes are free."""

import functools
import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hyperloom.runtime.fusion.graph import (
    BATCH,
    ONE,
    ZERO,
    Size,
    Sums,
    UnfusableError,
    UnknownSumError,
    total,
    with_sums,
)
from hyperloom.runtime.fusion.names import Leaf
from hyperloom.runtime.requests import FreeSize

PRIMES = tuple(each for each in range(7, 160) if all(each % factor for factor in range(2, each)))
MOST_SUMS = 3
Slot = tuple[int, int | None]
"""A leaf's place, and an axis. An integer has none."""


@dataclass(frozen=True)
class Guess:
    leaves: Sequence[Leaf]
    tensors: Collection[int]
    variables: Mapping[Slot, str] = field(default_factory=dict)
    sums: Sums = field(default_factory=dict)

    def with_sum(self, terms: tuple[Size, ...]) -> "Guess":
        if len(self.sums) == MOST_SUMS:
            raise UnfusableError("it adds up too many lengths")
        name = f"total_{len(self.sums) + 1}" if self.sums else "total"
        return replace(self, sums={**self.sums, name: terms})

    def with_whole(self, length: int) -> "Guess":
        """That length is taken for the longest free one, and the rest of a sequence."""
        longest = max(self._lengths, default=length)
        if longest >= length:
            return self
        return self.with_sum(total([self._part(longest), self._part(length - longest)]))

    @functools.cached_property
    def recorded(self) -> dict[str, int]:
        """Of the variables and the sums."""
        found: dict[str, int] = {}
        for (place, axis), name in self.variables.items():  # An axis that is broadcast has the length 1.
            found[name] = max(found.get(name, 1), self.numbers(place)[axis or 0])
        return with_sums(found, self.sums)

    def numbers(self, place: int) -> list[int]:
        value = self.leaves[place].value
        if place in self.tensors:
            return [*value.shape, *value.stride()]
        return [value] if type(value) is int else []

    def primes(self, turn: int) -> dict[str, int]:
        """For each variable, so that it and each sum show in any product. The two turns share none."""
        numbers = {each for place in range(len(self.leaves)) for each in self.numbers(place) if each}
        fixed = math.prod(numbers | {term.factor for terms in self.sums.values() for term in terms})
        names = list(dict.fromkeys(self.variables.values()))
        unused = [prime for prime in PRIMES if fixed % prime]
        for chosen in itertools.permutations(unused[turn::2], len(names)):
            values = dict(zip(names, chosen, strict=True))
            if have_own_factors(list(with_sums(values, self.sums).values()), 30 * fixed):
                return values
        raise UnfusableError("no primes tell its sizes apart")

    @functools.cached_property
    def sizes(self) -> tuple[FreeSize, ...]:
        """Of each leaf that has a variable. Raises `UnknownSumError` where a stride needs one more sum."""
        given = [place for place, leaf in enumerate(self.leaves) if not leaf.is_attribute]
        found = [
            FreeSize(place, None, self._length(place, None))
            for place in given
            if place not in self.tensors and self.numbers(place)
        ]
        shapes = {place: self._shape(place) for place in given if place in self.tensors}
        # The first token of a sequence has no free length, and still the strides of the whole.
        longer: dict[int, Size] = {}
        for place in sorted(shapes, key=lambda place: -self.leaves[place].value.numel()):
            layout = *shapes[place], *self._strides(self.leaves[place].value, shapes[place], longer)
            found += [FreeSize(place, axis, size) for axis, size in enumerate(layout)]
        free = {each.leaf for each in found if each.size.variables}
        return tuple(each for each in found if each.leaf in free)

    @property
    def _lengths(self) -> dict[int, str]:
        return {self.recorded[name]: name for name in self.variables.values() if name != BATCH}

    def _part(self, length: int) -> Size:
        return Size(1, (self._lengths[length],)) if length in self._lengths else Size(length)

    def _shape(self, place: int) -> list[Size]:
        return [self._length(place, axis) for axis in range(self.leaves[place].value.ndim)]

    def _length(self, place: int, axis: int | None) -> Size:
        """One that is as long as a sum is taken for that sum, unless it is a width."""
        length = self.numbers(place)[axis or 0]
        is_width = axis is not None and axis == self.leaves[place].value.ndim - 1
        sums = (name for name in self.sums if self.recorded[name] == length and not is_width)
        name = self.variables.get((place, axis)) or next(sums, None)
        return Size(1, (name,)) if name else Size(length)

    def _strides(self, tensor: Any, shape: Sequence[Size], longer: dict[int, Size]) -> list[Size]:
        """Those inside the innermost free axis stay. Past it, a gap is the rest of a longer sequence."""
        strides, reach, recorded_reach, inner = [ZERO] * tensor.ndim, ONE, 1, 0
        axes = [
            axis
            for axis, size in enumerate(shape)
            if tensor.numel() and size != ONE and (tensor.stride(axis) or tensor.shape[axis] == 1)
        ]
        for axis in sorted(
            axes, key=lambda axis: tensor.stride(axis) if tensor.shape[axis] > 1 else math.inf
        ):
            stride = tensor.stride(axis)
            if tensor.shape[axis] == 1:
                strides[axis] = reach if reach.variables else Size(max(stride, recorded_reach))
            elif stride in longer and stride != recorded_reach:
                strides[axis] = longer[stride]
            elif not reach.variables:
                strides[axis] = Size(stride)
            elif stride % recorded_reach == 0:
                strides[axis] = reach * Size(stride // recorded_reach)
            else:
                rest, left = divmod(stride - recorded_reach, tensor.stride(inner))
                if left or rest < 0 or not shape[inner].variables:
                    raise UnfusableError("a free axis is a part of a longer one")
                strides[axis] = longer[stride] = strides[inner] * self._sum(shape[inner], self._part(rest))
            reach, recorded_reach, inner = strides[axis] * shape[axis], stride * tensor.shape[axis], axis
        return strides

    def _sum(self, *sizes: Size) -> Size:
        for name, terms in self.sums.items():
            if terms == total(sizes):
                return Size(1, (name,))
        raise UnknownSumError(total(sizes))


def have_own_factors(values: Sequence[int], fixed: int) -> bool:
    """Whether each has a prime factor that divides neither another nor `fixed`."""
    product = fixed * math.prod(values)
    return all(pow(product // each, each.bit_length(), each) for each in values)
