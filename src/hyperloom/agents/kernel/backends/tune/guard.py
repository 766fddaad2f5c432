"""The conditions under which a tuned config replaces the shipped one.

The number of tokens changes from call to call, so it gets a range. What shapes the compiled kernel, or
what a tile has to divide, is pinned to the values that were checked.
"""

import ast
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace

from hyperloom.agents.kernel.backends.tune.knobs import Knob
from hyperloom.agents.kernel.backends.tune.usage import Usage, division
from hyperloom.agents.kernel.launch_site import LaunchSite, names_in, same
from hyperloom.runtime.wire import Case, Scalar, Target

Guard = tuple[str, ...]


@dataclass(frozen=True)
class Term:
    subject: ast.expr
    test: Callable[[str, Case], str]
    is_essential: bool = True

    def on(self, case: Case) -> str:
        text = ast.unparse(self.subject)
        is_atom = not isinstance(self.subject, ast.IfExp | ast.Compare | ast.BoolOp | ast.UnaryOp)
        return self.test(text if is_atom else f"({text})", case)


def architecture_guard(target: Target) -> Guard:
    if target.backend == "hip":
        is_target = f'torch.cuda.get_device_properties().gcnArchName.startswith("{target.arch}")'
        return "torch.cuda.is_available()", "torch.version.hip", is_target
    capability = divmod(int(target.arch.removeprefix("sm_")), 10)
    return "torch.cuda.is_available()", "not torch.version.hip", f"torch.cuda.get_device_capability() == {capability}"


def size_range(subject: str, size: int) -> str:
    top = 1 << (size - 1).bit_length()
    return f"{subject} == {size}" if size <= 2 else f"{top // 2} < {subject} <= {top}"


def equals(subject: str, value: Scalar) -> str:
    if isinstance(value, bool):
        return subject if value else f"not {subject}"
    return f"{subject} is None" if value is None else f"{subject} == {value}"


def pinned_names(cases: Sequence[Case], knobs: Sequence[Knob], usage: Usage) -> list[str]:
    """The kernel's constexprs, and the sizes that are widths or that a knob steps through unmasked."""
    launch = cases[0].launch
    free = {knob.name for knob in knobs}.union(*(wrapper.supplies for wrapper in launch.wrappers))
    unmasked = {size for size, step in usage.tiling if step in free and size not in usage.compared}
    keys = {key for wrapper in launch.wrappers for key in wrapper.keys}

    def is_width(name: str, case: Case) -> bool:
        tensors = case.launch.tensors.values()
        return any(len(each.shape) > 1 and each.shape[-1] == case.launch.scalars.get(name) for each in tensors)

    names = []
    for name in launch.parameters:
        values = [value_of(name, case) for case in cases]
        if name in free or "stride" in name.lower() or not all(isinstance(each, int) for each in values):
            continue
        if name in launch.constexprs or name in unmasked | keys or all(is_width(name, case) for case in cases):
            names.append(name)
    return names


def value_of(name: str, case: Case) -> Scalar:
    return (case.launch.scalars | case.launch.constexprs).get(name)


def terms_at(site: LaunchSite, cases: Sequence[Case], knobs: Sequence[Knob], usage: Usage) -> list[Term] | None:
    """None if something that must be pinned is hidden behind `*` or `**`."""
    launch = cases[0].launch
    knob_uses = [node for knob in knobs for _, node in knob.uses]
    pins: list[Term] = []
    for name in pinned_names(cases, knobs, usage):
        passed = site.arguments.get(name)
        if passed is None and name in launch.scalars:
            return None
        if passed is None or not names_in(passed) or ".stride(" in ast.unparse(passed):
            continue
        if not any(node in knob_uses for part in site.feeding(passed) for node in ast.walk(part)):
            pins.append(_pin(passed, name))
    ranges = []
    for extent in _extents(site, cases):
        named = [name for name, passed in site.arguments.items() if same(passed, extent)]
        # Without a mask in the kernel, a tile has to divide the extent. A constexpr is part of the kernel.
        is_exact = any(name in launch.constexprs for name in named)
        is_masked = any(name in usage.compared for name in named) or not any(knob.is_tile for knob in knobs)
        is_pinned = any(same(pin.subject, extent) for pin in pins)
        if is_pinned and (ranges or is_exact):
            continue
        pins = [pin for pin in pins if not same(pin.subject, extent)]
        divided = not is_masked and any(pair and same(pair[0], extent) for pair in _grid_divisions(site, knobs))
        ranges.append(_range(extent, exact=divided or (is_pinned and not is_masked)))
    return [*_dtypes(site, cases), *pins, *ranges]


def _pin(passed: ast.expr, name: str) -> Term:
    return Term(passed, lambda subject, case: equals(subject, value_of(name, case)))


def _range(extent: ast.expr, exact: bool) -> Term:
    return Term(extent, lambda subject, case: (equals if exact else size_range)(subject, _evaluate(extent, case) or 0))


def _dtypes(site: LaunchSite, cases: Sequence[Case]) -> list[Term]:
    """One tensor for each float type that the kernel is given; the first tensor if it has none."""
    firsts: dict[tuple[str, ...], str] = {}
    for name in cases[0].launch.tensors:
        if isinstance(site.arguments.get(name), ast.Name) and all(name in case.launch.tensors for case in cases):
            firsts.setdefault(tuple(case.launch.tensors[name].dtype for case in cases), name)
    floats = [name for dtypes, name in firsts.items() if "float" in dtypes[0]] or list(firsts.values())[:1]

    def term(name: str) -> Term:
        return Term(site.arguments[name], lambda subject, case: f"{subject}.dtype == torch.{case.launch.tensors[name].dtype}", False)

    return list(map(term, floats))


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


def _grid_divisions(site: LaunchSite, knobs: Sequence[Knob]) -> list[tuple[ast.expr, ast.expr]]:
    def is_knob(node: ast.AST) -> bool:
        return any(
            (isinstance(node, ast.Constant) and node.value == knob.name) or any(node is use for _, use in knob.uses)
            for knob in knobs
        )

    return [pair for axis in _axes(site) if (pair := division(axis)) and any(map(is_knob, ast.walk(pair[1])))]


def _extents(site: LaunchSite, cases: Sequence[Case]) -> list[ast.expr]:
    """The sizes that the grid covers, as expressions of the launcher."""

    def undivided(node: ast.expr) -> ast.expr:
        pair = division(node)
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            return site.arguments.get(str(node.slice.value), node)  # `meta["M"]`
        return undivided(pair[0]) if pair else node

    axes = _axes(site)
    tensors = [site.arguments[name] for name in cases[0].launch.tensors if name in site.arguments]
    element_counts = [ast.Call(ast.Attribute(each, "numel", ast.Load()), [], []) for each in tensors]
    choices: list[Sequence[ast.expr]] = [list(filter(division, axes)), *([each] for each in axes + element_counts)]
    for choice in choices:
        extents = [each for each in map(undivided, choice) if names_in(each)]
        if extents := [each for each in extents if all(_evaluate(each, case) for case in cases)]:
            return extents
    return []


def _evaluate(node: ast.expr, case: Case) -> int | None:
    """The value of a size expression, from the integers and shapes that were in scope at the launch."""

    def stand_in(shape: tuple[int, ...]) -> SimpleNamespace:
        return SimpleNamespace(
            shape=shape, size=lambda axis=slice(None): shape[axis], numel=lambda: math.prod(shape), ndim=len(shape)
        )

    scope = {name: stand_in(tensor.shape) for name, tensor in case.site.tensors.items()}
    functions = {"min": min, "max": max, "len": lambda each: each.shape[0]}
    try:
        value = eval(ast.unparse(node), {"__builtins__": functions, **scope, **case.site.integers})
    except Exception:
        return None
    return value if type(value) is int else None
