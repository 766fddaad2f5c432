"""The GPU's maths library for Triton's interpreter, which has none."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language import extra
from triton.language.extra import libdevice
from triton.runtime import interpreter as stock

from hyperloom.runtime.cpu.narrow_floats import retyped, widen

SAME_IN_TORCH = "ceil cos erf exp exp2 expm1 floor isinf isnan log log1p log2 pow rsqrt sin sqrt tanh trunc"
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in SAME_IN_TORCH.split()},
    **{f"fast_{name}f": getattr(torch, name) for name in ("exp", "log", "log2", "pow", "tanh")},
    "fast_dividef": torch.div,
    "div_rn": torch.div,
    "rint": torch.round,
    "nearbyint": torch.round,
    "round": lambda x: (x.double() + 0.5 * x.sign()).trunc().to(x.dtype),  # Halves go away from zero.
}


def supply() -> None:
    backends = [getattr(extra, name) for name in ("cuda", "hip") if hasattr(extra, name)]
    for library in (libdevice, *(each.libdevice for each in backends)):
        for name in FUNCTIONS.keys() & vars(library).keys():
            setattr(library, name, _lifted(FUNCTIONS[name]))
    for backend in backends:
        # The interpreter runs one kernel at a time, so there is nothing to wait for.
        vars(backend).update(gdc_wait=lambda: None, gdc_launch_dependents=lambda: None)


def _lifted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turns a function of torch tensors into one of the interpreter's."""

    def on_tensors(*operands: Any) -> Any:
        tensors = [stock.interpreter_semantic.to_tensor(each) for each in operands]
        result = function(*(torch.from_numpy(np.array(widen(each.handle).data)) for each in tensors)).numpy()
        widest = max(tensors, key=lambda each: each.handle.data.size)
        kind = tl.int1 if result.dtype == bool else widen(tensors[0].handle).dtype.scalar
        return retyped(widest, stock.TensorHandle(result.astype(stock._get_np_dtype(kind)), kind))

    return on_tensors
