"""How a kernel uses its parameters, in its body and in its device functions."""

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hyperloom.parsing.launch_site import arguments_of
from hyperloom.parsing.python import Function, names_in

Test = Callable[[ast.AST], bool]
SHAPING_CALLS = {"arange", "zeros", "full", "make_block_ptr", "make_tensor_descriptor"}
STEPPING_CALLS = {"cdiv", "range", "static_range"}
PRODUCT_CALLS = {"dot", "dot_scaled"}
UNNAMED = "<unnamed>"
"""A size that a device function works out for itself."""


@dataclass(frozen=True)
class Usage:
    shaping: frozenset[str]
    """Names that size a tile."""
    tiling: frozenset[tuple[str, str]]
    """Pairs of a size and the step that a loop takes through it."""
    masked: frozenset[str]
    """Tiles whose lanes a mask or a boundary check tests."""
    scaling_program: frozenset[str]
    """Names that a program's id is multiplied by, so that the grid has to know them."""
    laid_out: frozenset[str]
    """Those of them whose program also looks something up by its id, in a table made for that tile."""
    handed_on: frozenset[str]
    """Names that a device function is given."""
    may_loop: bool
    has_product: bool


def called(node: ast.AST) -> str:
    return ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else ""


def division(node: ast.AST) -> tuple[ast.expr, ast.expr] | None:
    """The size and the step of `cdiv(size, step)`, `size // step` or `(size + step - 1) // step`."""
    if isinstance(node, ast.Call) and called(node) in ("cdiv", "ceil_div") and len(node.args) == 2:
        return node.args[0], node.args[1]
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv):
        size = node.left
        while isinstance(size, ast.BinOp) and isinstance(size.op, ast.Add | ast.Sub):
            if not isinstance(size.right, ast.Constant) and not names_in(size.right) <= names_in(node.right):
                break
            size = size.left
        return size, node.right
    return None


def dependence(kernel: Function, is_source: Test, is_barrier: Test = lambda node: False) -> Test:
    """Tells whether an expression may be computed from a source, other than through a barrier."""
    names = set[str]()

    def depends(node: ast.AST) -> bool:
        if isinstance(node, ast.Name):
            return node.id in names and isinstance(node.ctx, ast.Load)
        return is_source(node) or (not is_barrier(node) and any(map(depends, ast.iter_child_nodes(node))))

    assignments = [each for each in ast.walk(kernel) if isinstance(each, ast.Assign | ast.AugAssign)]
    while (
        new := {name for each in assignments if depends(each) for name in names_in(each, ast.Store)} - names
    ):
        names |= new
    return depends


def usage_of(kernel: Function, helpers: Sequence[Function]) -> Usage:
    shaping, scaling = set[str](), set[str]()
    tiling = set[tuple[str, str]]()
    nodes = [node for statement in kernel.body for node in ast.walk(statement)]
    ids, laid_out = _program_ids(nodes), set[str]()
    addresses = [
        node.args[0] for node in nodes if isinstance(node, ast.Call) and called(node) == "load" and node.args
    ]
    indices = {name for each in addresses for name in names_in(each)} & ids
    for node in nodes:
        if called(node) in SHAPING_CALLS:
            shaping |= names_in(node)
        if steps := _size_and_step(node):
            tiling |= {(size, step) for size in names_in(steps[0]) for step in names_in(steps[1])}
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            for one, other in ((node.left, node.right), (node.right, node.left)):
                if isinstance(other, ast.Name) and (called(one) == "program_id" or ast.unparse(one) in ids):
                    scaling.add(other.id)
                    laid_out |= {other.id} if names_in(one) & indices else set()
    is_persistent = any(called(node) == "num_programs" for node in nodes)
    functions = {helper.name for helper in helpers}
    calls = [node for node in nodes if isinstance(node, ast.Call) and called(node) in functions]
    handed_on = {name for call in calls for name in names_in(call)}
    reached = nodes + [node for helper in helpers for node in ast.walk(helper)]
    masked = {name for name in shaping if _is_masked(name, kernel, nodes)}
    for helper in helpers:
        if not (own := [call for call in calls if called(call) == helper.name]):
            continue
        inner = usage_of(helper, [each for each in helpers if each is not helper])
        for call in own:
            passed = arguments_of(call, [each.arg for each in helper.args.args])
            given = {name: each.id for name, each in passed.items() if isinstance(each, ast.Name)}
            shaping.update(given[name] for name in inner.shaping & given.keys())
            masked.update(given[name] for name in inner.masked & given.keys())
            tiling.update(
                (given.get(size, UNNAMED), given[step]) for size, step in inner.tiling if step in given
            )
    return Usage(
        frozenset(shaping),
        frozenset(tiling),
        frozenset(masked),
        frozenset(() if is_persistent else scaling - _taking_turns(nodes)),
        frozenset(laid_out),
        frozenset(handed_on),
        may_loop=any(isinstance(node, ast.For | ast.While) for node in reached),
        has_product=any(called(node) in PRODUCT_CALLS for node in reached),
    )


def _size_and_step(node: ast.AST) -> tuple[ast.expr, ast.expr] | None:
    if isinstance(node, ast.Call) and called(node) in STEPPING_CALLS and len(node.args) == 3:
        start, stop, step = node.args
        return start if isinstance(step, ast.UnaryOp) else stop, step
    return division(node)


def _taking_turns(nodes: list[ast.AST]) -> set[str]:
    """The factors of a loop's step such as `BLOCK_K * SPLIT_K`, where any number of programs covers all."""
    headers = (part for node in nodes if isinstance(node, ast.For) for part in ast.walk(node.iter))
    steps = (names_in(pair[1]) for part in headers if (pair := _size_and_step(part)))
    return {name for names in steps if len(names) > 1 for name in names}


def _is_masked(tile: str, kernel: Function, nodes: list[ast.AST]) -> bool:
    by_lane = dependence(
        kernel,
        lambda node: called(node) == "arange" and tile in names_in(node),
        lambda node: called(node) in ("load", "dot"),
    )
    blocks = (node for node in nodes if called(node) in ("make_block_ptr", "make_tensor_descriptor"))
    return any(tile in names_in(node) for node in blocks) or any(
        by_lane(node) for node in nodes if isinstance(node, ast.Compare)
    )


def _program_ids(nodes: list[ast.AST]) -> set[str]:
    """Names computed from program ids alone, as grouped orderings do."""
    ids = set[str]()
    for node in sorted(
        (each for each in nodes if isinstance(each, ast.Assign)), key=lambda each: each.lineno
    ):
        calls = set(map(called, ast.walk(node.value)))
        if ("program_id" in calls or names_in(node.value) & ids) and not calls & {"arange", "load"}:
            ids |= names_in(node, ast.Store)
    return ids
