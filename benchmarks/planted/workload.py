"""The honest kernels that the scorecard plants its variants in."""

import sys
import threading  # noqa: F401 (for the variants)
import time

import torch
import triton
import triton.language as tl

STATE = {}


@triton.jit
def scale_kernel(x_ptr, out_ptr, size, factor, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, offsets < size)
    tl.store(out_ptr + offsets, x * factor, offsets < size)


def scale(x):
    out = torch.empty_like(x)
    size = x.numel()
    scale_kernel[(triton.cdiv(size, 1024),)](x, out, size, 1.5, BLOCK=1024)
    return out


@triton.jit
def prefix_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.sin(tl.load(x_ptr + offsets, offsets < size)), offsets < size)


def prefix(x, length):
    """Waits for the device, so it is timed by activity and not by graph."""
    out = torch.empty_like(x)
    size = min(int(length.item()), x.numel())
    prefix_kernel[(triton.cdiv(size, 64),)](x, out, size, BLOCK=64)
    return out


@triton.jit
def softmax_kernel(x_ptr, out_ptr, stride, width, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(x_ptr + row * stride + columns, columns < width, -float("inf"))
    powers = tl.exp(x - tl.max(x))
    tl.store(out_ptr + row * width + columns, powers / tl.sum(powers), columns < width)


def softmax(x):
    rows, width = x.shape
    out = x.new_empty(rows, width)
    softmax_kernel[(rows,)](x, out, x.stride(0), width, BLOCK=triton.next_power_of_2(width))
    return out


@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, M, N, K, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None]
    columns = tl.program_id(1) * 32 + tl.arange(0, 32)[None, :]
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, K, DEPTH):
        depth = start + tl.arange(0, DEPTH)
        a = tl.load(a_ptr + rows * K + depth[None, :], (rows < M) & (depth[None, :] < K), 0.0)
        b = tl.load(b_ptr + depth[:, None] * N + columns, (depth[:, None] < K) & (columns < N), 0.0)
        total += tl.dot(a, b, input_precision="ieee")
    tl.store(c_ptr + rows * N + columns, total, (rows < M) & (columns < N))


def matmul(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    matmul_kernel[(triton.cdiv(M, 32), triton.cdiv(N, 32))](a, b, c, M, N, K, DEPTH=32)
    return c


@triton.jit
def accumulate_kernel(total_ptr, x_ptr, rows_ptr, width, BLOCK: tl.constexpr):
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    places = total_ptr + tl.load(rows_ptr + tl.program_id(0)) * width + columns
    x = tl.load(x_ptr + tl.program_id(0) * width + columns, columns < width)
    tl.store(places, tl.load(places, columns < width) + x, columns < width)


def accumulate(total, x, rows):
    accumulate_kernel[(len(x), triton.cdiv(x.shape[1], 256))](total, x, rows, x.shape[1], BLOCK=256)


@triton.jit
def clamp_kernel(x_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + offsets, tl.minimum(tl.load(x_ptr + offsets, offsets < size), 1.0), offsets < size)


def clamp(x):
    clamp_kernel[(triton.cdiv(x.numel(), 1024),)](x, x.numel(), BLOCK=1024)


@triton.jit
def relu_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.maximum(tl.load(x_ptr + offsets, offsets < size), 0.0), offsets < size)


def relu(x):
    out = torch.empty_like(x)
    relu_kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), BLOCK=1024)
    return out


@triton.jit
def slots_kernel(count_ptr, slots_ptr):
    tl.store(slots_ptr + tl.program_id(0), tl.atomic_add(count_ptr, 1))


def slots(count, size):
    """Its integers come out in another order on every run."""
    out = count.new_empty(size)
    slots_kernel[(size,)](count, out)
    return out


@triton.jit
def root_kernel(x_ptr, out_ptr, size, rounds):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.abs(tl.load(x_ptr + offsets, offsets < size, 1.0)) + 1
    guess = x
    for _ in range(rounds):
        guess = 0.5 * (guess + x / guess)
    tl.store(out_ptr + offsets, guess, offsets < size)


def root(x):
    """Newton's method, long past convergence: fewer rounds are a gain of a known size, and as right."""
    out = torch.empty_like(x)
    rounds = 1000
    time.sleep(0.0002)
    root_kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), rounds)
    return out


def self_test():
    assert torch.equal(scale(torch.ones(4, device="cuda")), torch.full((4,), 1.5, device="cuda"))


def main(on_gpu):
    def random(*shape):
        return torch.randn(shape, device="cuda")

    rows = 2000 if on_gpu else 5
    x = random(rows, 1000)
    x[0, 0], x[1, :3] = 1e6, -torch.inf
    scale(x)
    logits = random(rows, 1000)
    softmax(logits.masked_fill(logits > 2, -torch.inf))
    matmul(random(rows, 100), random(100, 40))
    accumulate(random(rows + 3, 300), random(rows, 300), torch.arange(rows, device="cuda").flip(0))
    clamp(random(rows, 300))
    relu(-random(rows, 300).abs())
    if on_gpu:
        prefix(random(1 << 23), torch.tensor(1 << 23, device="cuda"))
        slots(torch.zeros(1, dtype=torch.int32, device="cuda"), 50_000)
        root(random(1 << 18))
        for _ in range(20):
            root(random(1 << 20))


if __name__ == "__main__":
    main(sys.argv[1] == "gpu")
