"""Recognises kernels of scalars and vectors, whose lanes meet only in plain reductions."""

import ast

from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import Subject, argument, calls_in
from hyperloom.agents.kernel.backends.tune.space.usage import called
from hyperloom.parsing.python import Function, names_in

ELEMENTWISE = frozenset(
    {"abs", "cast", "cdiv", "ceil", "clamp", "constexpr", "cos", "div_rn", "erf", "exp", "exp2", "fdiv"}
    | {"float", "floor", "fma", "int", "log", "log2", "maximum", "minimum", "rsqrt", "sigmoid", "sin"}
    | {"sqrt", "sqrt_rn", "static_assert", "tanh", "to", "umulhi", "where", "zeros_like"}
)
REDUCTIONS = frozenset({"sum", "max", "min", "argmax", "argmin", "xor_sum"})
WRITES = frozenset({"store", "atomic_add", "atomic_max", "atomic_min", "atomic_or", "atomic_and"})
UNIFORM = frozenset({"arange", "zeros", "full", "range", "static_range", "program_id", "num_programs"})
"""Their arguments are the same in every lane."""
REMARKS = frozenset({"assume", "gdc_wait", "gdc_launch_dependents"})
"""They compute nothing."""


def is_elementwise(call: ast.Call, subject: Subject) -> bool:
    helpers = [each for each in subject.helpers if each.name == called(call)]
    if helpers and not ast.unparse(call.func).startswith("tl."):
        return all(_is_formula(each, subject) for each in helpers)
    is_builtin = isinstance(call.func, ast.Name) and call.func.id in ("min", "max")
    return is_builtin or called(call) in ELEMENTWISE or "libdevice." in ast.unparse(call.func)


def is_reduction(call: ast.Call) -> bool:
    return called(call) in REDUCTIONS and isinstance(call.func, ast.Attribute)


def has_only_vectors(subject: Subject) -> bool:
    def is_known(call: ast.Call) -> bool:
        if called(call) in ("zeros", "full"):
            shape = argument(call, 0, "shape")
            return isinstance(shape, ast.List | ast.Tuple) and len(shape.elts) <= 1
        known = {"load", *UNIFORM, *WRITES, *REDUCTIONS, *REMARKS}
        return called(call) in known or is_elementwise(call, subject)

    is_flat = not any(isinstance(node, ast.Subscript | ast.While) for node in _nodes(subject.kernel))
    # A tile that a heuristic sizes is not pinned, and could become too large to widen or too small to split.
    unpinned = {name for each in subject.launch.wrappers for name in each.supplies} - subject.tiles
    is_pinned = not any(names_in(call) & unpinned for call in calls_in(subject.kernel, "arange"))
    return is_flat and is_pinned and all(map(is_known, calls_in(subject.kernel)))


def constants_of(function: Function) -> set[str]:
    return {each.arg for each in function.args.args if "constexpr" in ast.unparse(each)}


def _is_formula(helper: Function, subject: Subject) -> bool:
    constants = constants_of(helper)
    for node in _nodes(helper):
        if isinstance(node, ast.Subscript | ast.While | ast.For):
            return False
        if isinstance(node, ast.If | ast.IfExp) and not all(
            each.id in constants for each in ast.walk(node.test) if isinstance(each, ast.Name)
        ):
            return False
    return all(called(call) != helper.name and is_elementwise(call, subject) for call in calls_in(helper))


def _nodes(function: Function) -> list[ast.AST]:
    return [node for statement in function.body for node in ast.walk(statement)]
