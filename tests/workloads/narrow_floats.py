"""Prints how far the corrected interpreter is from torch, for each thing that the stock one gets wrong."""

import json

import torch
import triton
import triton.language as tl
from triton.language import exp
from triton.language.extra import libdevice

from hyperloom.runtime.cpu.interpreter import correct, self_test


@triton.jit
def apply(x_ptr, out_ptr, what: tl.constexpr):
    places = tl.arange(0, 256)
    x = tl.load(x_ptr + places)
    if what == "arithmetic":
        y = -(x * x + x) * 0.5
    elif what == "select":
        y = tl.where(x > 0.25, x, tl.minimum(x, -x))
    elif what == "sum":
        y = x * 0 + tl.sum(x)
    elif what == "max":
        y = x * 0 + tl.max(x)
    elif what == "toward_zero":
        y = x.to(tl.bfloat16, fp_downcast_rounding="rtz")
    elif what == "library":
        y = libdevice.round(x * 2.0) + libdevice.pow(exp(x), 2.0)
    elif what == "counter":
        y = x
        for step in range(3):
            y += step.to(tl.float32) + 7 % tl.constexpr(4)
    elif what == "scalar mask":
        y = tl.load(x_ptr + places, (tl.program_id(0) >= 0) & (tl.max(x) > 0) & (places < 100), other=0.0)
    elif what == "atomic":
        tl.store(out_ptr + places, x)
        tl.atomic_add(out_ptr + places, x * 2, places < 100)
        y = tl.load(out_ptr + places)
    else:
        y = x
    tl.store(out_ptr + places, y.to(out_ptr.dtype.element_ty))


@triton.jit
def product(a_ptr, b_ptr, a_scales, b_scales, out_ptr, rounds, kind: tl.constexpr, BYTES: tl.constexpr):
    rows = tl.arange(0, 16)[:, None]
    a = tl.load(a_ptr + rows * BYTES + tl.arange(0, BYTES)[None, :])
    b = tl.load(b_ptr + rows * BYTES + tl.arange(0, BYTES)[None, :])
    groups = rows * 2 + tl.arange(0, 2)[None, :]
    total = tl.zeros((16, 16), tl.float32)
    for _ in range(rounds):
        if kind == "plain":
            total += tl.dot(a, b.T)
        else:
            total += tl.dot_scaled(a, tl.load(a_scales + groups), kind, b.T, tl.load(b_scales + groups), kind)
    tl.store(out_ptr + rows * 16 + tl.arange(0, 16)[None, :], total)


def error(actual, expected):
    return ((actual.float() - expected.float()).abs().max() / expected.float().abs().max()).item()


def elementwise(what, x, expected):
    out = torch.empty(256, dtype=expected.dtype)
    apply[(1,)](x, out, what)
    return error(out, expected)


def dot(kind, operands, values):
    scales = torch.randint(125, 130, (2, 16, 2), dtype=torch.uint8)
    if kind != "plain":
        values = values * (scales.float() - 127).exp2().repeat_interleave(32, -1)
    out = torch.empty(16, 16)
    product[(1,)](*operands, *scales, out, 2, kind, operands.shape[-1])
    return error(out, 2 * values[0] @ values[1].T)


fault_before = self_test.__wrapped__()
correct()
torch.manual_seed(0)
wide, matrices = torch.randn(256), torch.randn(2, 16, 64)
x, e4m3 = wide.bfloat16(), torch.float8_e4m3fn
nibbles = torch.randint(16, (2, 16, 64), dtype=torch.uint8)
e2m1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])[nibbles.long() % 8] * (1 - 2.0 * (nibbles >= 8))
errors = {
    "to bf16": elementwise("cast", wide, x),
    "to e4m3": elementwise("cast", wide * 300, (wide * 300).clamp(-448, 448).to(e4m3)),
    "to e5m2": elementwise("cast", x, x.to(torch.float8_e5m2)),
    "from e4m3": elementwise("cast", wide.to(e4m3), wide.to(e4m3).half()),
    "bf16 to int": elementwise("cast", x * 50, (x * 50).int()),
    "toward zero": elementwise("toward_zero", wide, (wide.view(torch.int32) & -65536).view(torch.float32)),
    "arithmetic": elementwise("arithmetic", x, -(x * x + x) * 0.5),
    "select": elementwise("select", x, torch.where(x > 0.25, x, -x.abs())),
    "sum": elementwise("sum", x, x.float().sum().bfloat16().expand(256)),
    "max": elementwise("max", x, x.max().expand(256)),
    "library": elementwise("library", wide, (wide * 2).round() + wide.exp() ** 2),
    "counter": elementwise("counter", wide, wide + 3 + 4 + 5),
    "scalar mask": elementwise("scalar mask", x, torch.where(torch.arange(256) < 100, x, 0)),
    "atomic": elementwise("atomic", x, torch.where(torch.arange(256) < 100, x + x * 2, x)),
    "bf16 dot": dot("plain", matrices.bfloat16(), matrices.bfloat16().float()),
    "e4m3 dot": dot("plain", matrices.to(e4m3), matrices.to(e4m3).float()),
    "e4m3 dot_scaled": dot("e4m3", matrices.to(e4m3), matrices.to(e4m3).float()),
    "e2m1 dot_scaled": dot("e2m1", nibbles[..., ::2] | nibbles[..., 1::2] << 4, e2m1),
}
print(json.dumps({"errors": errors, "fault_before": fault_before, "fault_after": self_test()}))
