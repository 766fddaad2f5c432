"""Decides which nodes are stored, and which kernel stores each."""

import dataclasses
import itertools
from collections.abc import Sequence

from hyperloom.agents.kernel.backends.fuse.generate.evaluation import (
    JOINS,
    Evaluation,
    NarrowError,
    Root,
    SplitError,
    Stage,
    StoreError,
)
from hyperloom.agents.kernel.backends.fuse.generate.folds import REDUCTIONS
from hyperloom.agents.kernel.backends.fuse.generate.index import memory_order
from hyperloom.agents.kernel.backends.fuse.generate.memory import Memory
from hyperloom.agents.kernel.backends.fuse.generate.program import Program
from hyperloom.agents.kernel.backends.fuse.generate.tiling import Block, Outline
from hyperloom.runtime.fusion.graph import (
    LONGEST_STEP,
    WIDEST_REDUCTION,
    Graph,
    Node,
    Size,
    UnfusableError,
    product,
)

NARROWEST_ROW = 32
"""To share a kernel, a node's rows are cut no shorter."""
NARROWEST_PART, MOST_PARTS = 512, 3


def plan(graph: Graph) -> list[Stage]:
    returned = {view.node for view in graph.result.views}
    computed = (number for number in returned if graph.nodes[number].operator not in ("input", "empty"))
    roots = {part for number in computed for part in graph.parts(number)}
    while True:
        try:
            return _group(graph, sorted(roots))
        except StoreError as wish:
            if roots.issuperset(graph.parts(wish.node)):
                raise UnfusableError(f"no kernel can index its {graph.nodes[wish.node].operator}") from None
            roots.update(graph.parts(wish.node))


def _group(graph: Graph, roots: Sequence[int]) -> list[Stage]:
    stages: list[Stage] = []
    for place, number in enumerate(roots):
        stage = _joined(graph, stages[-1], number, stages[-1].outline.rows) if stages else None
        if not stage:
            done = set(roots[:place])
            stored = frozenset(each for each in range(number) if done.issuperset(graph.parts(each)))
            alone = _alone(graph, number, stored)
            stage = _joined(graph, stages[-1], number, alone.outline.rows) if stages else None
            if not stage:
                stages.append(alone)
                continue
        stages[-1] = stage
    return stages


def _alone(graph: Graph, number: int, stored: frozenset[int]) -> Stage:
    node = graph.nodes[number]
    width = _width(node)
    while True:
        rows = product(node.shape).over(Size(width))
        assert rows
        try:
            return _settled(graph, Stage((Root(number, width),), stored, {}, Outline(rows)))
        except NarrowError as wish:
            if node.operator in JOINS or wish.width >= width or not _can_cut(node, wish.width):
                raise StoreError(wish.node) from None
            width = wish.width


def _joined(graph: Graph, stage: Stage, number: int, rows: Size) -> Stage | None:
    """One kernel for the stage's roots and this one, if they can all be taken as that many rows."""
    roots = []
    for each in [*(root.node for root in stage.roots), number]:
        node = graph.nodes[each]
        width = product(node.shape).over(rows)
        if not width or width.variables or not _can_cut(node, width.factor):
            return None
        if 1 < width.factor < min(NARROWEST_ROW, _width(node)):
            return None
        roots.append(Root(each, width.factor))
    try:
        joined = _settled(graph, Stage(tuple(roots), stage.stored, {}, Outline(rows)))
    except (NarrowError, StoreError):
        return None
    # Only a reduction is a reason to give each element of a wide node a row of its own.
    is_crumbled = any(root.width == 1 < _width(graph.nodes[root.node]) for root in roots)
    return None if is_crumbled and not joined.outline.reduces else joined


def _width(node: Node) -> int:
    axes = memory_order(node.shape, node.strides)
    is_last = bool(axes) and max(axes) == len(node.shape) - 1
    if not axes or (node.operator in (*REDUCTIONS, *JOINS) and not is_last):
        return 1
    last = node.shape[max(axes)]
    if last.variables:
        return 1
    # A last axis as short as a stack's makes no row by itself.
    if (
        last.factor <= LONGEST_STEP
        and axes[0] == max(axes)
        and axes[1:]
        and not node.shape[axes[1]].variables
    ):
        return (last * node.shape[axes[1]]).factor
    return last.factor


def _can_cut(node: Node, width: int) -> bool:
    """Whether rows of this width go into whole axes."""
    if width == 1:
        return True
    last = node.shape[max(memory_order(node.shape, node.strides))]
    return _width(node) % width == 0 and bool(last.over(Size(width)) or Size(width).over(last))


def _settled(graph: Graph, stage: Stage) -> Stage:
    """Splits the rows into spans until each has one formula."""
    memory = Memory(graph, "", [], {})
    while True:
        evaluation = Evaluation(stage, Program(stage.outline, Block(), memory))
        try:
            evaluation.stores()
            if evaluation.reductions and evaluation.divides:
                _require_full_lanes(stage, evaluation)
            break
        except SplitError as wish:
            spans = [each for each in evaluation.spans(wish.width) if each != wish.span] + list(wish.parts)
            ordered = tuple(sorted(spans, key=lambda span: span.start))
            stage = dataclasses.replace(stage, spans={**stage.spans, wish.width: ordered})
    widths = [root.width for root in stage.roots]
    if evaluation.reductions and max(widths) > WIDEST_REDUCTION:
        raise StoreError(evaluation.reductions[0])
    sources = [graph.nodes[number].operands[0].view for number in evaluation.reductions]
    widths += [view.shape[-1].factor for view in sources if view]
    longest = max(widths, key=lambda width: (max(map(len, evaluation.spans(width))), width))
    counts = tuple(map(len, evaluation.spans(longest)))
    outline = Outline(stage.outline.rows, counts, bool(evaluation.reductions), evaluation.run)
    return dataclasses.replace(stage, outline=outline)


def _require_full_lanes(stage: Stage, evaluation: Evaluation) -> None:
    """A division is slow enough to set the pace, so a row of 3072 is taken as 2048 and 1024, not as 4096."""
    for width in (root.width for root in stage.roots):
        is_worth_it = 1 < width.bit_count() <= MOST_PARTS and width % NARROWEST_PART == 0
        if is_worth_it and len(evaluation.spans(width)) == 1:
            edges = sorted({width >> shift << shift for shift in range(width.bit_length() + 1)})
            raise SplitError(width, range(width), tuple(itertools.starmap(range, itertools.pairwise(edges))))
