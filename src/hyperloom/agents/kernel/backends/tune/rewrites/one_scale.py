"""A tile that lies within one block of a quantised matrix loads that block's scale once, not for each lane.

The two scales of a product then make one factor, which saves a multiplication for each element in each turn.
"""

import ast
import functools
from collections.abc import Iterator
from typing import NamedTuple

from hyperloom.agents.kernel.backends.tune.rewrites.accumulate import zeroed_names
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import (
    KernelCopy,
    Rewrite,
    Subject,
    definitions_in,
    multiplies,
    sizes_of,
    switch,
)
from hyperloom.agents.kernel.backends.tune.space.usage import called, dependence
from hyperloom.parsing.python import Function

BROADCASTING_CALLS = ("load", "to", "where")


class Block(NamedTuple):
    lanes: ast.expr
    """The lanes of a tile, which the kernel divides by the block's size."""
    tile: str
    sizes: tuple[str, ...]
    """What the tile has to divide: the block's size, and that at which the lanes wrap around."""
    products: tuple[ast.BinOp, ...]


def offer(subject: Subject) -> Iterator[Rewrite]:
    if blocks := list(_blocks(subject.kernel, subject)):
        # Kernels that also serve unquantised weights are then given a block of 0, or of None.
        values = subject.launch.scalars | subject.launch.constexprs
        is_used = any(values.get(block.sizes[0], True) for block in blocks)
        yield Rewrite(switch("ONE_SCALE"), functools.partial(_with_one_scale, subject), is_promising=is_used)


def _with_one_scale(subject: Subject, draft: KernelCopy) -> KernelCopy:
    blocks, editor, flags = list(_blocks(draft.kernel, subject)), draft.editor, {}
    for index, tile, sizes, _ in blocks:
        flag, lanes = draft.fresh(f"{tile}_DIVIDES_{'_AND_'.join(sizes)}"), editor.text_of(index)
        values = (size if size.isdigit() else f'args["{size}"]' for size in sizes)
        flags[flag] = " and ".join(f'{value} % args["{tile}"] == 0' for value in values)
        editor.replace(index, f"(tl.min({lanes}, keep_dims=True) if {flag} else {lanes})")
    for product in {each for block in blocks for each in block.products}:
        assert isinstance(product.left, ast.BinOp)
        # Two 16-bit scales would round, or vanish, in their own dtype.
        editor.replace(product.left.right, f"({editor.text_of(product.left.right)}.to(tl.float32)")
        editor.wrap(product.right, "", ")")
    return draft.with_flags(flags)


def _blocks(kernel: Function, subject: Subject) -> Iterator[Block]:
    definitions, known = definitions_in(kernel, subject), sizes_of(kernel, subject)
    for node in ast.walk(kernel):
        match node:
            case ast.BinOp(left=ast.Name(id=name) as index, op=ast.FloorDiv(), right=block):
                lanes, sizes = definitions.get(name), [ast.unparse(block)]
            case _:
                continue
        if isinstance(lanes, ast.BinOp) and isinstance(lanes.op, ast.Mod):
            sizes, lanes = [*sizes, ast.unparse(lanes.right)], lanes.left
        tile = _tile_of(lanes, kernel)
        is_known = tile in known and all(size in known or size.isdigit() for size in sizes)
        if is_known and (products := _products_scaled_by(node, kernel)):
            yield Block(index, tile, tuple(sizes), products)


def _tile_of(lanes: ast.expr | None, kernel: Function) -> str:
    """`TILE`, for `number * TILE + tl.arange(0, TILE)`."""
    match lanes:
        case ast.BinOp(
            left=ast.BinOp(left=number, op=ast.Mult(), right=ast.Name(id=tile)), op=ast.Add(), right=rest
        ) if ast.unparse(rest).removesuffix(".to(tl.int64)") == f"tl.arange(0, {tile})":
            by_lane = dependence(kernel, lambda node: called(node) == "arange")
            return "" if by_lane(number) else tile
    return ""


def _products_scaled_by(quotient: ast.AST, kernel: Function) -> tuple[ast.BinOp, ...]:
    """There are none if the quotient also reaches something that would notice its shape."""
    totals = zeroed_names(kernel)

    def has_full_shape(node: ast.AST) -> bool:
        match node:
            case ast.AugAssign(target=first) | ast.BinOp(left=first):
                return has_full_shape(first)
        return isinstance(node, ast.Name) and node.id in totals

    follows = dependence(kernel, lambda node: node is quotient, has_full_shape)
    products = []
    for node in ast.walk(kernel):
        match node:
            case ast.Call() if called(node) not in BROADCASTING_CALLS and follows(node):
                return ()
            case ast.Attribute(attr="shape" | "numel") if follows(node):
                return ()
            case ast.BinOp(
                left=ast.BinOp(left=dot, op=ast.Mult(), right=ast.Subscript()),
                op=ast.Mult(),
                right=ast.Subscript(),
            ) if multiplies(dot) and follows(node):
                products.append(node)
    return tuple(products)
