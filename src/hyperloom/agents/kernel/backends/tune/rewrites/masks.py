"""A bound that every tile keeps is compiled out. Each launch decides from its own sizes."""

import ast
import functools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from hyperloom.agents.kernel.backends.tune.rewrites.programs import axis_of
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import (
    KernelCopy,
    Rewrite,
    Subject,
    definitions_in,
    loop_range,
    sizes_of,
    switch,
    times_assigned,
)
from hyperloom.agents.kernel.backends.tune.space.usage import called
from hyperloom.parsing.python import Function, same

Terms = Counter[tuple[str, ...]]
"""A sum of products, with each product's sign."""


class Bound(NamedTuple):
    size: str
    tile: str
    is_tiled: bool
    """Whether tiles step through the size. If not, one tile has to fit in it."""


def offer(subject: Subject) -> Iterator[Rewrite]:
    values = subject.launch.scalars | subject.launch.constexprs
    pairs = [(values[bound.size], values[bound.tile]) for _, bound in _bounds(subject.kernel, subject)]
    if pairs:
        is_even = any(
            isinstance(size, int) and isinstance(tile, int) and size % tile == 0 for size, tile in pairs
        )
        yield Rewrite(switch("UNMASK"), functools.partial(_unmasked, subject), is_promising=is_even)


def _unmasked(subject: Subject, draft: KernelCopy) -> KernelCopy:
    flags = {}
    for comparison, (size, tile, is_tiled) in _bounds(draft.kernel, subject):
        flag = draft.fresh(f"{tile}_{'DIVIDES' if is_tiled else 'FITS'}_{size}")
        flags[flag] = (
            f'args["{size}"] % args["{tile}"] == 0' if is_tiled else f'args["{tile}"] <= args["{size}"]'
        )
        draft.editor.wrap(comparison, "((", f") | {flag})")
    return draft.with_flags(flags)


def _bounds(kernel: Function, subject: Subject) -> Iterator[tuple[ast.Compare, Bound]]:
    stores = times_assigned(kernel)
    definitions, sizes = definitions_in(kernel, subject), sizes_of(kernel, subject)
    loops = [node for node in ast.walk(kernel) if isinstance(node, ast.For)]
    for node in ast.walk(kernel):
        if not isinstance(node, ast.Compare) or [type(each) for each in node.ops] != [ast.Lt]:
            continue
        terms = terms_of(ast.BinOp(node.left, ast.Sub(), node.comparators[0]), definitions)
        own = [each for each in loops if node in ast.walk(each) and stores[ast.unparse(each.target)] == 1]
        for size, tile in ((size, tile) for size in sizes for tile in sizes if (size,) in terms):
            rest = Counter(terms)
            rest.subtract({(f"lanes of {tile}",): 1, (size,): -1})
            left = {term: sign for term, sign in rest.items() if sign}
            if tile in subject.launch.constexprs and left in [{}, *_starts(size, tile, own, subject)]:
                yield node, Bound(size, tile, bool(left))


def _starts(size: str, tile: str, loops: list[ast.For], subject: Subject) -> list[dict[tuple[str, ...], int]]:
    """The ways to write the start of a tile that lies below `size`."""
    starts: list[tuple[str, ...]] = []
    for loop in loops:
        bounds, index = [ast.unparse(each) for each in loop_range(loop) or ()], ast.unparse(loop.target)
        if bounds == ["0", size, tile]:
            starts.append((index,))
        if bounds == ["0", f"tl.cdiv({size}, {tile})", "1"]:
            starts.append((index, tile))
    site = subject.site
    grid = site.definition(site.grid)
    for axis, count in enumerate(getattr(getattr(grid, "body", grid), "elts", ())):
        count = site.definition(count)
        if isinstance(count, ast.Call) and called(count) == "cdiv" and len(count.args) == 2:
            is_passed = (_is_passed_as(*pair, subject) for pair in zip(count.args, (size, tile), strict=True))
            if all(is_passed):
                starts.append((f"id {axis}", tile))
    return [{tuple(sorted(start)): 1} for start in starts]


def _is_passed_as(node: ast.expr, parameter: str, subject: Subject) -> bool:
    if (
        isinstance(node, ast.Subscript)
        and isinstance(node.slice, ast.Constant)
        and node.slice.value == parameter
    ):
        return True
    return parameter in subject.site.arguments and same(node, subject.site.arguments[parameter])


def terms_of(node: ast.expr, definitions: dict[str, ast.expr]) -> Terms:
    match node:
        case ast.Name(id=name) if name in definitions:
            return terms_of(
                definitions[name], {key: each for key, each in definitions.items() if key != name}
            )
        case ast.Subscript(value=value, slice=ast.Tuple()):
            return terms_of(value, definitions)
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub() as op, right=right):
            total = terms_of(left, definitions)
            (total.update if isinstance(op, ast.Add) else total.subtract)(terms_of(right, definitions))
            return total
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            total = Counter()
            for one, sign in terms_of(left, definitions).items():
                for other, other_sign in terms_of(right, definitions).items():
                    total[tuple(sorted(one + other))] += sign * other_sign
            return total
        case ast.Call(func=ast.Attribute(value=value, attr="to"), args=[ast.Attribute(attr="int64")]):
            return terms_of(value, definitions)
        case ast.Call(args=[ast.Constant(value=0), ast.Name(id=tile)]) if called(node) == "arange":
            return Counter([(f"lanes of {tile}",)])
    return Counter([(ast.unparse(node) if axis_of(node) is None else f"id {axis_of(node)}",)])
