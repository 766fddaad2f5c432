"""Works out a launcher's expressions on a recorded call."""

import ast
import math
from types import SimpleNamespace

from hyperloom.runtime.wire import Case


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
