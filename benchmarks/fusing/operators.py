"""Each pointwise operator by itself, on ordinary numbers and on all the odd ones."""

import math

import torch
from torch.nn import functional

UNARY = "abs ceil cos erf exp exp2 expm1 floor isnan log log1p log2 neg reciprocal relu round rsqrt sigmoid"
UNARY += " sign sin sqrt tanh trunc logical_not"
ACTIVATIONS = "elu gelu hardsigmoid hardswish hardtanh leaky_relu mish silu softplus"
BINARY = "add sub mul div maximum minimum pow eq ne lt le gt ge logical_and logical_or logical_xor"
EXPRESSIONS = (
    *(f"x.{name}()" for name in UNARY.split()),
    *(f"functional.{name}(x)" for name in ACTIVATIONS.split()),
    *(f"x.{name}(y)" for name in BINARY.split()),
    *(f"x ** {exponent}" for exponent in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 1.5)),
    *("x + 0.3", "x * 0.3", "x / 0.3", "x / 448", "0.3 - x", "2 / x", "2 ** x", "x > 0.3", "x * (y > 0)"),
    *("x.add(y, alpha=0.5)", "x.addcmul(y, y)", "x.addcmul(y, y, value=0.5)", "x.addcdiv(y, x, value=2)"),
    *("x.clamp(-0.3, 7)", "x.clamp(min=0.3)", "x.clamp(max=y)", "torch.where(x > y, x, 0.3)"),
    *("x.masked_fill(~(y > 0), -math.inf)", "(x > 0) & (y > 0) | (x < y) ^ (y < -1)", "-x * y + x"),
    *("functional.gelu(x, approximate='tanh')", "functional.softplus(x, 2, 5)", "functional.selu(x)"),
    *(f"x.to(torch.{name})" for name in ("float32", "float16", "bfloat16", "bool")),
    *(f"x.to(torch.float8_{name}).float()" for name in ("e4m3fn", "e5m2")),
    *(f"whole.to(torch.{name})" for name in ("int8", "uint8", "int32", "int64")),
    *("whole.to(torch.int8) * 3 - 7", "whole.long().abs().clamp(2, 50) * y", "whole.int() / 4"),
)
ODD = (0.0, -0.0, math.inf, -math.inf, math.nan, 0.5, 1.0, -1.0, 2.5, 448.0, 480.0, 6e4, 1e-4, -30.0)


def each_operator(x, y, whole):
    scope = {"functional": functional, "math": math, "torch": torch, "x": x, "y": y, "whole": whole}
    return [eval(each, scope) for each in EXPRESSIONS]


def operands(dtype, rows, device="cpu"):
    """The first row has every pair of odd numbers."""
    x, y = (3 * torch.randn(rows, 256) for _ in range(2))
    pairs = torch.cartesian_prod(torch.tensor(ODD), torch.tensor(ODD))
    x[0, : len(pairs)], y[0, : len(pairs)] = pairs.unbind(1)
    inputs = {"x": x, "y": y, "whole": 200 * torch.rand(rows, 256) - 100}
    return {name: each.to(device, dtype) for name, each in inputs.items()}
