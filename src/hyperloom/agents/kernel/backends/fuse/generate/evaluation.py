"""The values that a kernel stores, found by following each element's index back to what is in memory.

Where an index does not fit a node, an exception asks for another arrangement, and `stages` tries again.
"""

import itertools
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.fuse.generate import folds, formulas
from hyperloom.agents.kernel.backends.fuse.generate.index import (
    ROW,
    Digit,
    Index,
    MisfitError,
    dense_part,
    memory_order,
    restride,
)
from hyperloom.agents.kernel.backends.fuse.generate.program import Program
from hyperloom.agents.kernel.backends.fuse.generate.tiling import SHORTEST_RUN, Outline
from hyperloom.agents.kernel.backends.fuse.generate.values import Value, call, cast, typed
from hyperloom.runtime.fusion.graph import LONGEST_STEP, ONE, ZERO, Node, Size, View, product

JOINS = ("cat", "overwrite")
COSTLY = ("sin", "cos")
"""Too slow to compute again for each head."""
GROUPS = (Size(2), Size(4))
"""Columns that are this far apart are loaded with those in between, and then split."""
MOST_SPANS = 16


@dataclass(frozen=True)
class Root:
    """A node that is stored, taken as rows of this width."""

    node: int
    width: int


@dataclass(frozen=True)
class Stage:
    """One kernel."""

    roots: tuple[Root, ...]
    stored: frozenset[int]
    """By earlier kernels."""
    spans: dict[int, tuple[range, ...]]
    """By a row's width: the sets of columns that each get their own code."""
    outline: Outline


@dataclass
class SplitError(Exception):
    width: int
    span: range
    parts: tuple[range, ...]


@dataclass
class NarrowError(Exception):
    """The node needs rows of this width, or else to be stored."""

    node: int
    width: int


@dataclass
class StoreError(Exception):
    node: int


class Evaluation:
    def __init__(self, stage: Stage, program: Program) -> None:
        self.stage, self.program, self.graph = stage, program, program.memory.graph
        self.labels = {_elements(label.view): label.name for label in self.graph.labels}
        self.reductions: list[int] = []
        self.run: Size | None = None
        self.divides = False
        """Whether each column takes an exact division."""
        self._known: dict[tuple[int, Index], Value] = {}
        self._root, self._width, self._span = stage.roots[0], 1, range(1)

    def spans(self, width: int) -> tuple[range, ...]:
        return self.stage.spans.get(width, (range(width),))

    def stores(self) -> list[Value]:
        return [store for root in self.stage.roots for store in self._stores(root)]

    def _stores(self, root: Root) -> list[Value]:
        self._root, self._width, values = root, root.width, {}
        node, home = self.graph.nodes[root.node], self.graph.home(root.node)
        own = View(root.node, node.shape, node.strides)
        for span in self.spans(root.width):
            self._span = span
            values[span] = self._value(root.node, self._place(root, span, own))
        stores = []
        while values:
            span = next(iter(values))
            value, address, group = values.pop(span), self._place(root, span, home), 1
            odd = range(span.start + 1, span[-1] + 2, 2)
            is_even = span.step == 2 and [step for _, step in address.columns] == [Size(2)]
            if is_even and odd in values and value.has_columns and values[odd].has_columns:
                value, group = call("tl.interleave", value, values.pop(odd)), 2
                address = self._place(root, range(span.start, odd[-1] + 1), home)
            self._note_run(address)
            stores.append(self.program.store(home.node, address, value, group))
        return stores

    def _place(self, root: Root, span: range, view: View) -> Index:
        """Rows are counted in the order of memory, and columns along the last axis."""
        node = self.graph.nodes[root.node]
        counted = Index.of([(Digit(ROW, ONE, self.stage.outline.rows), Size(root.width))]) + Index.along(span)
        order, strides = memory_order(node.shape, node.strides), [ZERO for _ in node.shape]
        if root.width > 1:
            order.insert(0, order.pop(order.index(max(order))))
        for place, axis in enumerate(order):
            strides[axis] = product(node.shape[each] for each in order[:place])
        return restride(counted, node.shape, strides, view.strides) + Index(offset=view.offset)

    def _value(self, number: int, index: Index) -> Value:
        if (number, index) not in self._known:
            node = self.graph.nodes[number]
            if node.operator == "input" or number in self.stage.stored:
                value = self._load(number, index)
            else:
                try:
                    value = self._compute(number, index)
                except MisfitError:
                    raise StoreError(number) from None
                if node.operator not in (*JOINS, "empty") and value.role not in ("load", "part"):
                    value.named(node.name)
            self._known[number, index] = value
        return self._known[number, index]

    def _compute(self, number: int, index: Index) -> Value:
        node = self.graph.nodes[number]
        if node.operator in folds.REDUCTIONS:
            return self._reduce(number, index)
        if node.operator == "join":
            raise StoreError(number)
        if node.operator in JOINS:
            return self._choose(number, index)
        if node.operator == "arange":
            return typed(self.program.place(index))
        if node.operator == "empty":
            return formulas.fill(0, node.dtype)
        if node.operator in COSTLY and index.columns and self._repeats(index) > 2:
            raise StoreError(number)
        operands = [
            self._read(each.view, self._through(node, each.view, index)) if each.view else each.constant
            for each in node.operands
        ]
        self.divides |= node.operator == "div" and bool(index.columns and node.operands[1].view)
        return formulas.apply(node, operands)

    def _repeats(self, index: Index) -> float:
        """How many rows share this index."""
        times = self.stage.outline.rows.over(Index(index.rows).count) or ONE
        return float("inf") if times.variables else times.factor

    def _through(self, node: Node, view: View, index: Index, skips_last: bool = False) -> Index:
        """The place in an operand, which is broadcast to the node's shape."""
        strides = [*(ZERO for _ in node.shape), *view.strides][len(view.strides) :]
        if skips_last:
            strides[-1] = ZERO
        return restride(index, node.shape, node.strides, strides) + Index(offset=view.offset)

    def _read(self, view: View, index: Index) -> Value:
        return self._value(view.node, index).named(self.labels.get(_elements(view), ""))

    def _load(self, number: int, index: Index) -> Value:
        self._note_run(index)
        for digit, _ in index.columns:
            period = digit.size.factor if digit.inner == ONE else digit.inner.factor
            is_simple = self._span.step == 1 and len(self.spans(self._width)) < MOST_SPANS
            if not digit.is_whole_column and is_simple and period <= LONGEST_STEP:
                self._take_turns(number, period)
        node = self.graph.nodes[number]
        if len(index.columns) == 1:
            [(digit, step)] = index.columns
            reach, beyond = dense_part(node.shape, node.strides)
            steps = [reach, *(node.strides[axis] for axis in beyond), *(each for _, each in index.rows)]
            steps += [each for each in index.offset if each.variables]
            # With all of these multiples of the step, the elements in between are in the tensor too.
            if digit.is_whole_column and step in GROUPS and all(each.over(step) for each in steps):
                part, columns = index.start % step.factor, range(step.factor * digit.counter)
                whole = Index(index.rows, index.offset).shifted(-part) + Index.along(columns)
                return self.program.load_part(number, whole, step.factor, part)
        return self.program.load(number, index)

    def _note_run(self, address: Index) -> None:
        for digit, step in address.rows:
            is_long = digit.size.variables or digit.size.factor >= 16
            if step == ONE and digit.inner == ONE and address.columns and is_long:
                self.run = self.run or digit.size

    def _reduce(self, number: int, index: Index) -> Value:
        node = self.graph.nodes[number]
        view = node.operands[0].view
        assert view
        width = view.shape[-1].factor
        if index.columns:
            inner = min(digit.inner.factor for digit, _ in index.columns)
            is_once = index.count * Size(inner) == self.stage.outline.rows * Size(self._width)
            raise self._narrower(number, inner) if is_once else StoreError(number)
        if self._repeats(index) > 1 and width > max(SHORTEST_RUN, self._width):
            raise StoreError(number)
        self.reductions.append(number)
        start, outer, parts = self._through(node, view, index), (self._width, self._span), []
        self._width = width
        for span in self.spans(width):
            self._span = span
            place = start + Index.along(span) * view.strides[-1]
            parts.append((len(span), cast(self._read(view, place), node.dtype)))
        self._width, self._span = outer
        return folds.reduce(node.operator, parts, self.program)

    def _narrower(self, number: int, width: int) -> Exception:
        is_whole = len(self._span) == self._width == self._root.width
        return NarrowError(number, width) if is_whole and width < self._width else StoreError(number)

    def _choose(self, number: int, index: Index) -> Value:
        """The operand of a `cat` or an `overwrite` that holds these columns."""
        node = self.graph.nodes[number]
        place = restride(index, node.shape, node.strides, [*(ZERO for _ in node.shape[1:]), ONE])
        if place.rows or len(place.columns) > 1 or any(each.variables for each in place.offset):
            raise StoreError(number)
        wanted = range(place.start, place.start + 1)
        for digit, step in place.columns:
            if digit.inner != ONE or step.variables:
                raise StoreError(number)
            if not digit.is_whole_column:
                if digit.size.factor <= LONGEST_STEP:
                    self._take_turns(number, digit.size.factor)
                raise self._narrower(number, digit.size.factor)
            wanted = range(place.start, place.start + step.factor * digit.counter, step.factor)
        sources = _sources(node)
        owners = [next(k for k, (_, held) in enumerate(sources) if column in held) for column in wanted]
        view, held = sources[owners[0]]
        period = next((each.step for _, each in sources if wanted.step % each.step), 1)
        if period > 1 and len(wanted) > 1:
            self._take_turns(number, period)
        if len(set(owners)) > 1:
            cut = next(k for k, owner in enumerate(owners) if owner != owners[0])
            self._split(number, (self._span[:cut], self._span[cut:]))
        along, _ = place.shifted(-held.start).divide(Size(held.step))
        value = self._read(view, self._through(node, view, index, True) + along * view.strides[-1])
        return cast(value, node.dtype)

    def _take_turns(self, number: int, period: int) -> None:
        if self._span.step * period > LONGEST_STEP:
            raise StoreError(number)
        self._split(number, tuple(self._span[turn::period] for turn in range(min(period, len(self._span)))))

    def _split(self, number: int, parts: tuple[range, ...]) -> None:
        if len(self.spans(self._width)) >= MOST_SPANS and number != self._root.node:
            raise StoreError(number)
        raise SplitError(self._width, self._span, parts)


def _elements(view: View) -> tuple[object, ...]:
    """The same after an unsqueeze, a transposition or an expansion."""
    axes = sorted(axis for axis in zip(view.shape, view.strides, strict=True) if axis[1] != ZERO)
    return view.node, view.offset, *axes


def _sources(node: Node) -> list[tuple[View, range]]:
    """The columns that each operand holds. The first to hold a column counts."""
    views = [each.view for each in node.operands if each.view]
    widths = [view.shape[-1].factor for view in views]
    if node.operator == "cat":
        edges = [0, *itertools.accumulate(widths)]
        return [(view, range(edges[place], edges[place + 1])) for place, view in enumerate(views)]
    start, step = (int(each.constant or 0) for each in node.operands[2:])
    return [(views[1], range(start, start + step * widths[1], step)), (views[0], range(widths[0]))]
