import ast
import textwrap

import pytest

from hyperloom.agents.kernel.backends.tune.space.epilogue import epilogue_of
from hyperloom.runtime.wire import Definition, Launch, TensorType

KERNEL = """
def kernel(a, b, c, d, scale, RELU):
    total = tl.zeros((16, 16), tl.float32)
    for k in range(4):
        {}
    out = c + tl.load(b) * 16
{}
"""
PLAIN = "total = tl.dot(tl.exp(tl.load(a)), tl.load(b), total)"


def epilogue(ending, loop=PLAIN, relu=False):
    [kernel] = ast.parse(KERNEL.format(loop, textwrap.indent(ending, "    "))).body
    tensors = dict.fromkeys("abcd", TensorType((16,), "float32"))
    return epilogue_of(
        kernel, Launch(Definition("", "", 1), (), (), tensors, {}, {"RELU": relu}, {}, (), {}, False, ())
    )


@pytest.mark.parametrize(
    "value",
    [
        "total * min(scale, 2)",
        "-total * scale / tl.sqrt(tl.load(a)) + tl.load(b)",
        "total.to(c.dtype.element_ty)",
        "tl.where(tl.load(a) > 0, tl.trans(total), 0)",
        "tl.sum(total, 1)[:, None]",
        "tl.dot(total, tl.load(b))",
    ],
)
def test_linear(value):
    found = epilogue(f"tl.store(out, {value}, mask=tl.load(a) < 4)")
    assert found.is_linear and found.outputs == {"c"}


@pytest.mark.parametrize(
    "ending",
    [
        "tl.store(out, tl.maximum(total, 0))",
        "tl.store(out, tl.where(total > 0, total, 0))",
        "tl.store(out, total * total)",
        "tl.store(out, scale / total)",
        "tl.store(out, total.to(tl.int8))",
        "tl.store(out, tl.cast(total, tl.int8))",
        "tl.store(out, total.exp())",
        "tl.store(out, gelu(total))",
        "tl.store(out, total, total > 0)",
        "tl.store(out, total + tl.load(out))",
        "tl.store(out, tl.dot(total, total))",
        "tl.store(out, tl.load(a))",
        "x = tl.load(a)\ntl.store(out, tl.sum(tl.exp(x - tl.max(x))))",
        "tl.atomic_max(out, total)",
        "tl.store(out, total)\ntl.store(d, tl.max(total))",
        "tl.store(out, total)\nfinish(d, total)",
        "if scale > 1:\n    total = tl.abs(total)\ntl.store(out, total)",
        "if tl.sum(total) > 1:\n    tl.store(out, total)",
    ],
)
def test_not_linear(ending):
    assert not epilogue(ending).is_linear


def test_a_loop_can_make_it_nonlinear_in_its_second_round():
    assert not epilogue("tl.store(out, total)", "total = tl.abs(total) + tl.dot(x, y)").is_linear


def test_a_constexpr_decides_which_branch_counts():
    ending = "if RELU:\n    total = tl.maximum(total, 0)\ntl.store(out, total)"
    assert [epilogue(ending, relu=relu).is_linear for relu in (False, True)] == [True, False]
