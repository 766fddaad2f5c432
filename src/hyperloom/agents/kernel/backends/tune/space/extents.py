"""The sizes that a launch's grid covers."""

import ast
import math
from collections.abc import Sequence
from types import SimpleNamespace

from hyperloom.agents.kernel.backends.tune.space.knobs import Knob
from hyperloom.agents.kernel.backends.tune.space.usage import division
from hyperloom.parsing.launch_site import LaunchSite, names_in, same
from hyperloom.runtime.loading.syntax import parse_expression
from hyperloom.runtime.wire import Case


def _axes(site: LaunchSite) -> list[ast.expr]:
    """The grid's axes, with products split into their factors."""

    def factors(node: ast.expr) -> list[ast.expr]:
        defined = site.definition(node)
        if isinstance(defined, ast.BinOp) and isinstance(defined.op, ast.Mult):
            parts = factors(defined.left) + factors(defined.right)
            return parts if any(map(division, parts)) else [node]
        return [defined if division(defined) else node]

    grid = site.definition(site.grid)
    grid = grid.body if isinstance(grid, ast.Lambda) else grid
    return [factor for axis in getattr(grid, "elts", ()) for factor in factors(axis)]


def is_divided_by_knob(site: LaunchSite, extent: ast.expr, knobs: Sequence[Knob]) -> bool:
    def is_knob(node: ast.AST) -> bool:
        return any(
            (isinstance(node, ast.Constant) and node.value == knob.name)
            or any(node is use for _, use in knob.uses)
            for knob in knobs
        )

    divisions = filter(None, map(division, _axes(site)))
    return any(same(size, extent) and any(map(is_knob, ast.walk(step))) for size, step in divisions)


def is_rounded_down(site: LaunchSite, extent: ast.expr) -> bool:
    """A plain `size // tile` leaves the last programs out, unless the tile divides the size."""
    return any(isinstance(axis, ast.BinOp) and same(axis.left, extent) for axis in _axes(site))


def extents(site: LaunchSite, cases: Sequence[Case]) -> list[ast.expr]:
    """The sizes that the grid covers, as expressions of the launcher."""

    def undivided(node: ast.expr) -> ast.expr:
        pair = division(node)
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            return site.arguments.get(str(node.slice.value), node)  # `meta["M"]`
        return undivided(pair[0]) if pair else node

    axes = _axes(site)
    tensors = [site.arguments[name] for name in cases[0].launch.tensors if name in site.arguments]
    element_counts = [ast.Call(ast.Attribute(each, "numel", ast.Load()), [], []) for each in tensors]
    choices: list[Sequence[ast.expr]] = [
        [axis for axis in axes if axis is axes[0] or division(axis)],
        *([each] for each in axes + element_counts),
    ]
    for choice in choices:
        found = [each for each in map(undivided, choice) if names_in(each)]
        if found := [each for each in found if all(evaluate(each, case) for case in cases)]:
            return found
    return []


def row_counts(site: LaunchSite, cases: Sequence[Case]) -> list[ast.expr]:
    """The first tensor's length, where it varies and the extents hide it, as padding per expert does."""
    first = next((site.arguments.get(name) for name in cases[0].launch.tensors), None)
    if not isinstance(first, ast.Name):
        return []
    rows, elements = (parse_expression(f"{first.id}.{query}") for query in ("shape[0]", "numel()"))

    def values(node: ast.expr) -> list[int | None]:
        return [evaluate(node, case) for case in cases]

    is_hidden = all(values(each) not in (values(rows), values(elements)) for each in extents(site, cases))
    return [rows] if is_hidden and all(values(rows)) and len(set(values(rows))) > 1 else []


def evaluate(node: ast.expr, case: Case) -> int | None:
    """The value of a size expression, from the integers and shapes that were in scope at the launch."""

    def stand_in(shape: tuple[int, ...]) -> SimpleNamespace:
        return SimpleNamespace(
            shape=shape,
            size=lambda axis=slice(None): shape[axis],
            numel=lambda: math.prod(shape),
            ndim=len(shape),
        )

    scope = {name: stand_in(tensor.shape) for name, tensor in case.site.tensors.items()}
    functions = {"min": min, "max": max, "len": lambda each: each.shape[0]}
    try:
        value = eval(ast.unparse(node), {"__builtins__": functions, **scope, **case.site.integers})
    except Exception:
        return None
    return value if type(value) is int else None
