"""Prints what launches give in the interpreter, with its shortcuts or without."""

import json
import sys

import torch
import triton
import triton.language as tl

from hyperloom.runtime.cpu import interpreter

if sys.argv[1] == "without":
    interpreter.take_shortcuts = lambda: None
interpreter.correct()


@triton.jit
def doubled(x):
    return tl.where(x > 0, x + x, x)


@triton.jit
def rows_kernel(x_ptr, out_ptr, factor, WIDTH: tl.constexpr, OTHER: tl.constexpr):
    rows, columns = tl.program_id(0) * 2 + tl.arange(0, 2), tl.arange(0, 8)
    x = tl.load(x_ptr + rows[:, None] * 8 + columns)
    wrapped = (columns * factor).to(tl.float32) / factor
    total = doubled(doubled(x)) + tl.zeros((2, WIDTH), tl.float32) + tl.zeros((2, OTHER), tl.float32)
    tl.store(out_ptr + rows, tl.sum(total + wrapped, 1))


def outcome(dtype, factor, width, other):
    x, out = torch.linspace(-3, 5, 32).to(dtype), torch.zeros(4, dtype=dtype)
    try:
        rows_kernel[(2,)](x, out, factor, width, other)
    except triton.TritonError as error:
        return str(error)
    return out.tolist()


calls = [(3, 8, 8), (2**30, 8, 1), (3, 8, 4), (3, 8.0, 8), (3, 6, 8), (3, 6, 8)]
print(json.dumps([outcome(dtype, *call) for dtype in (torch.float32, torch.bfloat16) for call in calls]))
