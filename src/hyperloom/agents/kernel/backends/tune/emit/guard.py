"""The conditions under which a tuned config replaces the shipped one.

The number of tokens changes from call to call, so it gets a range. What shapes the compiled kernel, or
what a tile has to divide, is pinned to the values that were checked.
"""

import ast
import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.emit.operands import (
    guarded_operands,
    is_surely_tensor,
    operand_test,
)
from hyperloom.agents.kernel.backends.tune.space.extents import (
    evaluate,
    extents,
    is_divided_by_knob,
    is_rounded_down,
    row_counts,
)
from hyperloom.agents.kernel.backends.tune.space.knobs import Knob
from hyperloom.agents.kernel.backends.tune.space.usage import Usage
from hyperloom.parsing.launch_site import LaunchSite, names_in, same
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
    return (
        "torch.cuda.is_available()",
        "not torch.version.hip",
        f"torch.cuda.get_device_capability() == {capability}",
    )


def size_range(subject: str, size: int) -> str:
    top = 1 << (size - 1).bit_length()
    return f"{subject} == {size}" if size <= 2 else f"{top // 2} < {subject} <= {top}"


def equals(subject: str, value: Scalar) -> str:
    if isinstance(value, bool):
        return subject if value else f"not {subject}"
    if isinstance(value, str):  # Or a dtype, which is recorded by its name.
        return f"str({subject}) == {json.dumps(value)}"
    return f"{subject} is None" if value is None else f"{subject} == {value}"


def pinned_names(cases: Sequence[Case], knobs: Sequence[Knob], usage: Usage) -> list[str]:
    """The kernel's constexprs, and the sizes that are widths or that a knob steps through unmasked."""
    launch = cases[0].launch
    free = {knob.name for knob in knobs}.union(*(wrapper.supplies for wrapper in launch.wrappers))
    unmasked = {size for size, step in usage.tiling if step in free and size not in usage.compared}
    unmasked.update(*(knob.tested_sizes for knob in knobs))
    keys = {key for wrapper in launch.wrappers for key in wrapper.keys}

    def is_width(name: str, case: Case) -> bool:
        tensors = [
            each for each in case.launch.tensors.values() if "float" in each.dtype or "int8" in each.dtype
        ]
        return any(
            len(each.shape) > 1 and each.shape[-1] == case.launch.scalars.get(name) for each in tensors
        )

    names = []
    for name in launch.parameters:
        values = [value_of(name, case) for case in cases]
        is_word = name in launch.constexprs and all(
            isinstance(each, str) and each[:1] != "<" for each in values
        )
        if (
            name in free
            or "stride" in name.lower()
            or not (is_word or all(isinstance(each, int) for each in values))
        ):
            continue
        if (
            name in launch.constexprs
            or name in unmasked | keys
            or all(is_width(name, case) for case in cases)
        ):
            names.append(name)
    return names


def value_of(name: str, case: Case) -> Scalar:
    return (case.launch.scalars | case.launch.constexprs).get(name)


def terms_at(
    site: LaunchSite, cases: Sequence[Case], knobs: Sequence[Knob], usage: Usage
) -> list[Term] | None:
    """None if a size that must be pinned is hidden behind `*` or `**`."""
    launch = cases[0].launch
    knob_uses = [node for knob in knobs for _, node in knob.uses]
    pinned: dict[str, ast.expr] = {}
    in_configs: list[Term] = []
    for name in pinned_names(cases, knobs, usage):
        passed = site.arguments.get(name)
        if passed is None and name in launch.scalars:
            return None
        if passed is None and name in usage.shaping:
            in_configs += [_pin_in(each, name) for each in site.splats if _may_hold(each, name, site)]
        if passed is None or isinstance(passed, ast.Constant) or ".stride(" in ast.unparse(passed):
            continue
        if not any(node in knob_uses for part in site.feeding(passed) for node in ast.walk(part)):
            pinned[name] = passed
    ranges: list[Term] = []
    covered = [(each, _passed_as(site, each)) for each in extents(site, cases)]
    # An extent that is also a width belongs to the model, but one of them has to count the tokens.
    counting = [(each, named) for each, named in covered if not named & pinned.keys()]
    for extent, named in counting or [pair for pair in covered if not pair[1] & launch.constexprs.keys()][:1]:
        pinned = {name: passed for name, passed in pinned.items() if name not in named}
        tiles = [
            knob.name
            for knob in knobs
            if is_divided_by_knob(site, extent, [knob])
            or any((name, knob.name) in usage.tiling for name in named)
        ]
        is_masked = usage.masked >= set(tiles) & usage.shaping and bool(
            named & usage.compared if named else usage.compared
        )
        is_tested = any(named.intersection(knob.tested_sizes) for knob in knobs)
        is_exact = is_tested or (bool(tiles) and (not is_masked or is_rounded_down(site, extent)))
        ranges.append(_range(extent, is_exact))
    variables = {passed.id for passed in pinned.values() if isinstance(passed, ast.Name)}
    pins = [
        _pin(passed, name)
        for name, passed in pinned.items()
        if isinstance(passed, ast.Name) or not _variables(passed) <= variables
    ]
    rows = [_range(each, exact=False, is_essential=False) for each in row_counts(site, cases)]
    return [
        *_identity(site, launch.kernel.function),
        *(_operand(site, name) for name in guarded_operands(site, cases, usage)),
        *pins,
        *in_configs,
        *ranges,
        *rows,
    ]


def _identity(site: LaunchSite, kernel: str) -> list[Term]:
    """One line may launch any of several kernels, through a variable."""
    is_chosen = ast.unparse(site.kernel) != kernel and kernel in names_in(site.function)
    return [Term(site.kernel, lambda subject, case: f"{subject} is {kernel}")] * is_chosen


def _passed_as(site: LaunchSite, node: ast.expr) -> set[str]:
    return {name for name, passed in site.arguments.items() if same(passed, node)}


def _variables(node: ast.expr) -> set[str]:
    """The names that an expression reads, leaving out the plain functions that it calls."""
    calls = (each.func for each in ast.walk(node) if isinstance(each, ast.Call))
    return names_in(node) - {"triton", *(each.id for each in calls if isinstance(each, ast.Name))}


def _pin(passed: ast.expr, name: str) -> Term:
    match passed:
        case ast.Compare(left=left, ops=[ast.IsNot()], comparators=[ast.Constant(value=None)]):
            return Term(left, lambda subject, case: f"{subject} is {'not ' * bool(value_of(name, case))}None")
    return Term(passed, lambda subject, case: equals(subject, value_of(name, case)))


def _may_hold(splat: ast.expr, name: str, site: LaunchSite) -> bool:
    """Not a dict that the launcher spells out without this key."""
    defined = site.definition(splat)
    is_spelled = any(isinstance(node, ast.Dict) for node in ast.walk(defined))
    return isinstance(splat, ast.Name) and (not is_spelled or name in ast.unparse(defined))


def _pin_in(config: ast.expr, name: str) -> Term:
    def test(subject: str, case: Case) -> str:
        return f'{subject}.get("{name}", {value_of(name, case)}) == {value_of(name, case)}'

    return Term(config, test, is_essential=False)


def _range(extent: ast.expr, exact: bool, is_essential: bool = True) -> Term:
    test = equals if exact else size_range
    return Term(extent, lambda subject, case: test(subject, evaluate(extent, case) or 0), is_essential)


def _operand(site: LaunchSite, name: str) -> Term:
    is_tensor = is_surely_tensor(site, site.arguments[name])
    return Term(site.arguments[name], functools.partial(operand_test, name, is_tensor=is_tensor), False)
