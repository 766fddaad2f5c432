"""Guard terms on what a launch is given: each tensor's dtype, and which optional arguments are None."""

import ast
from collections.abc import Sequence

from hyperloom.agents.kernel.backends.tune.space.usage import Usage, called
from hyperloom.parsing.launch_site import LaunchSite
from hyperloom.runtime.wire import Case

INHERITING = ("empty_like", "zeros_like", "new_empty", "new_zeros")


def guarded_operands(site: LaunchSite, cases: Sequence[Case], usage: Usage) -> list[str]:
    """Index tensors are left out, unless the kernel asks whether they are there."""

    def matters(name: str, case: Case) -> bool:
        tensor = case.launch.tensors.get(name)
        if tensor is None:
            return (case.launch.scalars | case.launch.constexprs)[name] is None
        return name in usage.optional or tensor.dtype not in ("int32", "int64")

    def inherits(passed: ast.expr) -> bool:
        made = site.definition(passed)
        return called(made) in INHERITING and "dtype" not in ast.unparse(made)

    return [
        name
        for name in cases[0].launch.parameters
        if name in site.arguments and not isinstance(site.arguments[name], ast.Constant)
        if not any(isinstance(node, ast.Call) for node in ast.walk(site.arguments[name]))
        if not inherits(site.arguments[name])
        if name in usage.optional or any(matters(name, case) for case in cases)
    ]


def operand_test(name: str, subject: str, case: Case, is_tensor: bool) -> str:
    """Must not raise on any other call, so `is_tensor` says whether the launcher already relies on that."""
    if tensor := case.launch.tensors.get(name):
        return (
            f"{subject}.dtype == torch.{tensor.dtype}"
            if is_tensor
            else f'getattr({subject}, "dtype", None) == torch.{tensor.dtype}'
        )
    return f"{subject} is {'not ' * ((case.launch.scalars | case.launch.constexprs)[name] is not None)}None"


def is_surely_tensor(site: LaunchSite, passed: ast.expr) -> bool:
    """The launcher makes it, or asks for its shape on every path."""
    if not isinstance(passed, ast.Name):
        return False
    if called(site.definition(passed)) in ("empty", "zeros", *INHERITING):
        return True

    def is_used(node: ast.AST) -> bool:
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == passed.id:
            return True
        is_optional = isinstance(
            node,
            ast.If | ast.IfExp | ast.BoolOp | ast.For | ast.While | ast.Try | ast.Lambda | ast.FunctionDef,
        )
        return not is_optional and any(map(is_used, ast.iter_child_nodes(node)))

    last_store = max((index for index, step in enumerate(site.steps) if passed.id in step.stores), default=-1)
    return any(is_used(part) for step in site.steps[last_store + 1 :] for part in step.parts)
