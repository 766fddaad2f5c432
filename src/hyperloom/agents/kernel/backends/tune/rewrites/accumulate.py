"""`total += tl.dot(a, b)` becomes `total = tl.dot(a, b, acc=total)`."""

import ast
from collections.abc import Iterator

from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import (
    KernelCopy,
    Rewrite,
    Subject,
    argument,
    names_assigned,
    switch,
)
from hyperloom.agents.kernel.backends.tune.space.usage import called
from hyperloom.parsing.python import Function

ACC_POSITION = {"dot": 2, "dot_scaled": 6}
PRODUCTS = "products"
"""The family of the rewrites that change a product."""


def offer(subject: Subject) -> Iterator[Rewrite]:
    if list(_sums(subject.kernel)):
        yield Rewrite(switch("ACCUMULATE", PRODUCTS), _accumulating)


def zeroed_names(kernel: Function, dtype: str = "") -> set[str]:
    """The names that start as `tl.zeros`."""
    return names_assigned(kernel, lambda value: called(value) == "zeros" and dtype in ast.unparse(value))


def _sums(kernel: Function) -> Iterator[tuple[ast.stmt, str, ast.Call]]:
    totals = zeroed_names(kernel, "tl.float32")
    for node in ast.walk(kernel):
        match node:
            case ast.AugAssign(target=ast.Name(id=total), op=ast.Add(), value=ast.Call() as call):
                position = ACC_POSITION.get(called(call))
                if position and total in totals and not argument(call, position, "acc"):
                    yield node, total, call


def _accumulating(draft: KernelCopy) -> KernelCopy:
    for statement, total, call in _sums(draft.kernel):
        draft.editor.replace_around(statement, call, f"{total} = ", "")
        draft.editor.add_argument(call, f"acc={total}")
    return draft.edited()
