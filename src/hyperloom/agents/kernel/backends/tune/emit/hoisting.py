"""Says ahead of time what a launcher's variable will be, for a guard that comes before its assignment."""

import ast
import copy
from collections.abc import Sequence

from hyperloom.agents.kernel.backends.tune.space.knobs import SHAPE_QUERIES
from hyperloom.agents.kernel.backends.tune.space.usage import called
from hyperloom.parsing.launch_site import LaunchSite, Step

CHEAP_CALLS = frozenset({"bool", "cdiv", "int", "len", "max", "min", "next_power_of_2", *SHAPE_QUERIES})
QUESTIONS = ("is_", "has_", "use_")
PLAIN_NODES = (
    *(ast.Name, ast.Constant, ast.Attribute, ast.Subscript, ast.Tuple, ast.Dict, ast.Call, ast.IfExp),
    *(ast.BinOp, ast.BoolOp, ast.Compare, ast.UnaryOp),
)


def foreseen(site: LaunchSite, node: ast.expr, position: int) -> ast.expr | None:
    """An expression that has, just before `site.steps[position]`, the value that `node` has at the launch."""
    if site.is_settled(node, position):
        return node
    steps = site.steps[position:-1]
    # A method call or a store into an object may change a value without assigning to its name.
    if not site.is_settled(node, len(site.steps) - 1) or any(map(_may_mutate, steps)):
        return None
    try:
        return _before(steps, node)
    except LookupError:
        return None


def _before(steps: Sequence[Step], node: ast.expr) -> ast.expr:
    class Inlining(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.expr:
            stores = [index for index, step in enumerate(steps) if name.id in step.stores]
            match steps[stores[-1]].statement if stores else None:
                case None:
                    return name
                case ast.Assign(targets=[ast.Name()], value=value) if _is_plain(value):
                    return _before(steps[: stores[-1]], value)
            raise LookupError(name.id)

    inlined: ast.expr = Inlining().visit(copy.deepcopy(node))
    return inlined


def _is_plain(value: ast.expr) -> bool:
    """Whether it costs next to nothing to work out twice, and changes nothing."""

    def is_cheap(call: ast.Call) -> bool:
        is_question = not call.args and called(call).lstrip("_").startswith(QUESTIONS)
        is_reduction = called(call) in ("max", "min") and isinstance(call.func, ast.Attribute)
        return is_question or (called(call) in CHEAP_CALLS and not is_reduction)

    nodes = [each for each in ast.walk(value) if isinstance(each, ast.expr)]
    return all(isinstance(each, PLAIN_NODES) for each in nodes) and all(
        is_cheap(each) for each in nodes if isinstance(each, ast.Call)
    )


def _may_mutate(step: Step) -> bool:
    return any(
        (isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load))
        or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Call))
        for part in step.parts
        for node in ast.walk(part)
    )
