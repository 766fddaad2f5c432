"""Triton kernels behind methods, and behind a function that takes an object."""

import dataclasses

import torch
import triton
import triton.language as tl


@triton.jit
def shift_kernel(x_ptr, bias_ptr, out_ptr, size, factor, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x_ptr + offsets, offsets < size) * factor + tl.load(bias_ptr)
    tl.store(out_ptr + offsets, values, offsets < size)


@triton.jit
def square_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, offsets < size)
    tl.store(out_ptr + offsets, x * x, offsets < size)


@triton.jit
def slope_kernel(x_ptr, grad_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x, grad = tl.load(x_ptr + offsets, offsets < size), tl.load(grad_ptr + offsets, offsets < size)
    tl.store(out_ptr + offsets, 2 * x * grad, offsets < size)


@triton.jit
def negate_kernel(x_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + offsets, -tl.load(x_ptr + offsets, offsets < size), offsets < size)


@dataclasses.dataclass
class Options:
    factor: float
    rows: torch.Tensor | None = None


class Shift(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bias, self.options = torch.nn.Parameter(torch.ones(1)), Options(3.0)

    def forward(self, x):
        out = torch.empty_like(x)
        shift_kernel[(triton.cdiv(x.numel(), 64),)](
            x, self.bias, out, x.numel(), self.options.factor, BLOCK=64
        )
        return out

    def describe(self):
        return "a shift"


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out = torch.empty_like(x)
        BLOCK = 64
        square_kernel[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), BLOCK=BLOCK)
        ctx.save_for_backward(x)
        ctx.block = BLOCK
        return out

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        out = torch.empty_like(x)
        BLOCK = 64
        slope_kernel[(triton.cdiv(x.numel(), BLOCK),)](x, grad.contiguous(), out, x.numel(), BLOCK=BLOCK)
        return out


def negate(options):
    negate_kernel[(triton.cdiv(options.rows.numel(), 64),)](options.rows, options.rows.numel(), BLOCK=64)


class Wrapped(torch.nn.Linear):
    def forward(self, x):
        x = super().forward(x)
        negate_kernel[(triton.cdiv(x.numel(), 64),)](x, x.numel(), BLOCK=64)
        return x
