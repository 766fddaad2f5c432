"""A chain of operators, with symbolic sizes. Views are no nodes: an operand says how it reads a node."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from hyperloom.runtime.wire import Scalar

WIDEST_REDUCTION = 32768
"""A row is reduced in one program's registers."""
LONGEST_STEP = 4
"""Columns that are written in turns, as by `out[..., 0::2] = a`, each get their own code."""
BATCH = "batch"
"""The variable of the first axis."""


class UnfusableError(Exception):
    """Its text says why."""


@dataclass(frozen=True, order=True)
class Size:
    """A constant times a product of variables, each of which is at least 1."""

    factor: int
    variables: tuple[str, ...] = ()

    def __mul__(self, other: "Size") -> "Size":
        factor = self.factor * other.factor
        return Size(factor, tuple(sorted(self.variables + other.variables)) if factor else ())

    def over(self, other: "Size") -> "Size | None":
        """The quotient, if it is whole for all values of the variables."""
        if self.factor % other.factor or Counter(other.variables) - Counter(self.variables):
            return None
        left = Counter(self.variables) - Counter(other.variables)
        return Size(self.factor // other.factor, tuple(sorted(left.elements())))

    def at(self, values: Mapping[str, int]) -> int:
        return self.factor * math.prod(values[name] for name in self.variables)


ZERO, ONE = Size(0), Size(1)
Sums = Mapping[str, tuple[Size, ...]]
"""Variables that are not free, each with its terms: the length of a text and an image together, say."""


class UnknownSumError(UnfusableError):
    """A length is the sum of these terms, and no variable stands for it yet."""

    def __init__(self, terms: tuple[Size, ...]) -> None:
        super().__init__("it joins tensors along an axis whose length is free")
        self.terms = terms


def with_sums(values: Mapping[str, int], sums: Mapping[str, Iterable[Any]]) -> dict[str, int]:
    found = dict(values)
    for name, terms in sums.items():
        found[name] = sum(term.at(found) for term in terms)
    return found


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes, start=ONE)


def total(sizes: Iterable[Size]) -> tuple[Size, ...]:
    """A sum, with like terms gathered."""
    factors: Counter[tuple[str, ...]] = Counter()
    for size in sizes:
        factors[size.variables] += size.factor
    return tuple(Size(factor, variables) for variables, factor in sorted(factors.items()) if factor)


@dataclass(frozen=True)
class View:
    """Elements of a node, by their places in its memory. An axis of length 1 has stride 0.

    Only an input may be complex, and a view takes it as pairs of floats.
    """

    node: int
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: tuple[Size, ...] = ()
    """A sum, counted from the node's first element."""


@dataclass(frozen=True)
class Operand:
    view: View | None = None
    constant: Scalar = None


@dataclass(frozen=True)
class Node:
    """A tensor that is written once. Unless it is an input, its elements fill its memory.

    The operator is one of:
    - `input`, `empty`, or `arange`, which counts from 0;
    - `copy`, of a tensor or a constant, which also casts. To fp8, a second operand says if torch saturates;
    - a pointwise operator of ATen, with its arguments in the schema's order;
    - `sum`, `mean`, `amax` or `amin`, over the last axis, which is kept with length 1;
    - `cat`, along the last axis;
    - `join`, along the axis that its last operand names. The others are copies that nothing else reads;
    - `overwrite`, whose operands are the old rows, the new columns, and their start and step.
    """

    operator: str
    operands: tuple[Operand, ...]
    dtype: str
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    promoted: str
    """The dtype that the operands are brought to."""
    name: str = ""


@dataclass(frozen=True)
class Label:
    """What the source calls a part of a node."""

    name: str
    view: View


@dataclass(frozen=True)
class Result:
    kind: str
    """`tensor`, `tuple`, `list`, `shape`, `int`, `dtype` or `constant`."""
    items: tuple["Result", ...] = ()
    view: View | None = None
    size: Size | None = None
    constant: Scalar = None

    @property
    def views(self) -> tuple[View, ...]:
        return (self.view,) if self.view else tuple(view for item in self.items for view in item.views)


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    """The inputs, then the operators as they ran. The result may not need them all."""
    result: Result
    labels: tuple[Label, ...] = ()
    sums: dict[str, tuple[Size, ...]] = field(default_factory=dict)

    def parts(self, number: int) -> list[int]:
        """The nodes that are stored to make this one: those of a `join`, or else itself."""
        node = self.nodes[number]
        return (
            [each.view.node for each in node.operands if each.view] if node.operator == "join" else [number]
        )

    def home(self, number: int) -> View:
        """Where a node is stored: inside its `join`, if it is a part of one."""
        node = self.nodes[number]
        for place, whole in enumerate(self.nodes):
            if number in (parts := self.parts(place)) and place != number:
                axis = int(whole.operands[-1].constant or 0)
                before = (self.nodes[each].shape[axis] for each in parts[: parts.index(number)])
                return View(
                    place, node.shape, whole.strides, total(each * whole.strides[axis] for each in before)
                )
        return View(number, node.shape, node.strides)
