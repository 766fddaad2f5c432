"""`tl.dot_scaled` becomes an fp8 `tl.dot` over one group of 32, with the scales applied to its result.

A GPU without scaled matrix instructions otherwise widens and scales both operands, element by element.
"""

import ast
import dataclasses
import re
from collections.abc import Iterator

from hyperloom.agents.kernel.backends.tune.rewrites.accumulate import PRODUCTS
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import (
    KernelCopy,
    Rewrite,
    Subject,
    argument,
    calls_in,
)
from hyperloom.agents.kernel.backends.tune.space.knobs import Knob
from hyperloom.agents.kernel.backends.tune.space.usage import division

GROUP = 32
HAS_SCALED_INSTRUCTIONS = re.compile(r"gfx950|gfx125\d|sm_\d{3}")
HELPER = '''@triton.jit
def {name}(a, a_scale, b, b_scale):
    tl.static_assert(a.shape[1] == 32 and a.dtype.is_fp8() and b.dtype.is_fp8())
    return tl.dot(a, b) * {name}_factor(a_scale) * {name}_factor(b_scale).T


@triton.jit
def {name}_factor(scale):
    """An E8M0 scale is the exponent of a float32. 0 is a subnormal, and 255 is NaN."""
    bits = scale.to(tl.int32) << 23
    bits |= tl.where((scale == 0) | (scale == 255), 1 << 22, 0)
    return bits.to(tl.float32, bitcast=True)
'''


def offer(subject: Subject) -> Iterator[Rewrite]:
    calls = list(calls_in(subject.kernel, "dot_scaled"))
    if HAS_SCALED_INSTRUCTIONS.match(subject.target.arch) or not calls or not all(map(_is_mxfp8, calls)):
        return
    grouped = filter(None, map(division, ast.walk(subject.kernel)))
    depths = {ast.unparse(size) for size, step in grouped if ast.unparse(step) == str(GROUP)}
    has_byte_scales = any(each.dtype == "uint8" for each in subject.launch.tensors.values())
    if len(depths & subject.tiles) == 1 and has_byte_scales:
        requires = tuple((name, GROUP) for name in depths & subject.tiles)
        yield Rewrite(Knob("PLAIN_DOT", (0, 1), first=1, family=PRODUCTS, requires=requires), _with_plain_dot)


def _is_mxfp8(call: ast.Call) -> bool:
    given = list(map(ast.unparse, call.args))
    return (
        len(given) in (6, 7)
        and {given[2], given[5]} <= {"'e4m3'", "'e5m2'"}
        and "None" not in given
        and {each.arg for each in call.keywords} <= {"acc", "fast_math"}
    )


def _with_plain_dot(draft: KernelCopy) -> KernelCopy:
    name = f"{draft.kernel.name}_dot"
    for call in calls_in(draft.kernel, "dot_scaled"):
        product = f"{name}({', '.join(ast.unparse(call.args[each]) for each in (0, 1, 3, 4))})"
        total = argument(call, 6, "acc")
        draft.editor.replace(call, f"({ast.unparse(total)} + {product})" if total else product)
    return dataclasses.replace(draft.edited(), helpers=(*draft.helpers, HELPER.format(name=name)))
