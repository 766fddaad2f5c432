"""The `tl.exp` of a softmax between two products becomes `tl.exp2`, which is one instruction.

`tl.exp` spends three more on each element to keep results below 1.2e-38. Those count for nothing beside the
1 of a row's largest score, so only a difference from a maximum is rewritten. The factor is not folded into
the scores' scale: the two sides of the difference would then round apart, by much for a large score.
"""

import ast
import math
from collections.abc import Iterator

from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import (
    KernelCopy,
    Rewrite,
    Subject,
    calls_in,
    has_call,
    multiplies,
    names_assigned,
    switch,
)
from hyperloom.parsing.python import Function

LOG2_E = math.log2(math.e)


def offer(subject: Subject) -> Iterator[Rewrite]:
    if _softmax_terms(subject.kernel):
        yield Rewrite(switch("EXP2"), _with_exp2)


def _softmax_terms(kernel: Function) -> set[ast.Call]:
    maxima = names_assigned(kernel, lambda value: has_call(value, "max", "maximum"))
    loops = (each for each in ast.walk(kernel) if isinstance(each, ast.For) and multiplies(each))
    return {call for loop in loops for call in calls_in(loop, "exp") if _subtracted(call) in maxima}


def _subtracted(call: ast.Call) -> str | None:
    match call:
        case ast.Call(
            args=[ast.BinOp(op=ast.Sub(), right=ast.Name(id=name) | ast.Subscript(value=ast.Name(id=name)))]
        ) if ast.unparse(call.func) in ("tl.exp", "tl.math.exp"):
            return name
    return None


def _with_exp2(draft: KernelCopy) -> KernelCopy:
    for call in _softmax_terms(draft.kernel):
        draft.editor.replace(call.func, "tl.exp2")
        draft.editor.wrap(call.args[0], "(", f") * {LOG2_E}")
    return draft.edited()
