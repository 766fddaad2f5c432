"""Small kernels, launched in the ways that real code does."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale_kernel(x_ptr, out_ptr, size, factor, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, offsets < size)
    tl.store(out_ptr + offsets, x * factor, offsets < size)


def scale(x, factor=2.0):
    out = torch.empty_like(x)
    size = x.numel()
    BLOCK = 64
    scale_kernel[(triton.cdiv(size, BLOCK),)](x, out, size, factor, BLOCK=BLOCK)
    return out


@triton.jit
def accumulate_kernel(total_ptr, x_ptr, rows_ptr, row_stride, width, BLOCK: tl.constexpr):
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    places = total_ptr + tl.load(rows_ptr + tl.program_id(0)) * row_stride + columns
    x = tl.load(x_ptr + tl.program_id(0) * row_stride + columns, columns < width)
    tl.store(places, tl.load(places, columns < width) + x, columns < width)


def accumulate(total, x, rows):
    """In place: total[rows] += x."""
    count, width = x.shape
    accumulate_kernel[(count, triton.cdiv(width, 32))](total, x, rows, total.stride(0), width, BLOCK=32)


@triton.jit
def negate_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, -tl.load(x_ptr + offsets, offsets < size), offsets < size)


class Server:
    def __init__(self, size):
        self._size = size

    @property
    def size(self):
        """So `negate` cannot be called on its own."""
        return self._size

    def negate(self, x):
        out = torch.empty_like(x)
        negate_kernel[lambda meta: (triton.cdiv(self.size, meta["BLOCK"]),)](x, out, self.size, BLOCK=128)
        return out


def scale_prefix(x, length):
    """Waits for the device, so no graph can capture it."""
    out = torch.zeros_like(x)
    size = int(length.item())
    BLOCK = 64
    scale_kernel[(triton.cdiv(size, BLOCK),)](x, out, size, 3.0, BLOCK=BLOCK)
    return out
