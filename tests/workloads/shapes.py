"""Kernels of different structures, to diagnose."""

import torch
import triton
import triton.language as tl


@triton.jit
def tile_kernel(a_ptr, b_ptr, c_ptr, N, K, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    rows = tl.program_id(0) * BLOCK + lanes[:, None]
    columns = tl.program_id(1) * BLOCK + lanes[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for step in range(tl.cdiv(K, BLOCK)):
        a = tl.load(a_ptr + rows * K + step * BLOCK + lanes[None, :])
        b = tl.load(b_ptr + (step * BLOCK + lanes[:, None]) * N + columns)
        total = tl.dot(a, b, total)
    tl.store(c_ptr + rows * N + columns, total.to(tl.float16))


def tiled(a, b):
    c = a.new_empty((len(a), b.shape[1]))
    tile_kernel[(len(a) // 64, b.shape[1] // 64)](a, b, c, b.shape[1], len(b), BLOCK=64)
    return c


@triton.jit
def best_kernel(a_ptr, b_ptr, best_ptr, M, N, K, valid, BLOCK: tl.constexpr, FLATTEN: tl.constexpr):
    lanes, across = tl.arange(0, BLOCK), N // BLOCK
    for tile in tl.range(tl.program_id(0), M // BLOCK * across, tl.num_programs(0), flatten=FLATTEN):
        rows, columns = tile // across * BLOCK + lanes, tile % across * BLOCK + lanes
        total = tl.zeros((BLOCK, BLOCK), tl.float32)
        for start in range(0, K, BLOCK):
            a = tl.load(a_ptr + rows[:, None] * K + start + lanes[None, :])
            b = tl.load(b_ptr + (start + lanes[:, None]) * N + columns[None, :])
            total = tl.dot(a, b, total)
        scores = tl.where(columns[None, :] < valid, total, -1e4)
        best = tl.max(scores, 1)
        tl.store(best_ptr + rows * across + tile % across, best)


def best_per_tile(a, b, programs, flatten):
    """A persistent matmul that keeps only each row's maximum in each tile."""
    (M, K), N = a.shape, b.shape[1]
    best = a.new_empty((M, N // 64), dtype=torch.float32)
    best_kernel[(programs,)](a, b, best, M, N, K, N - 3, BLOCK=64, FLATTEN=flatten)
    return best


@triton.jit
def causal_kernel(x_ptr, out_ptr, live, BLOCK: tl.constexpr):
    if tl.program_id(0) >= live:
        return
    square = tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    own = tl.load(x_ptr + tl.program_id(0) * BLOCK * BLOCK + square)
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for earlier in range(tl.program_id(0) + 1):
        total = tl.dot(own, tl.load(x_ptr + earlier * BLOCK * BLOCK + square), total)
    tl.store(out_ptr + tl.program_id(0) * BLOCK * BLOCK + square, total)


def causal(x, live):
    out = torch.zeros_like(x, dtype=torch.float32)
    causal_kernel[(len(x),)](x, out, live, BLOCK=32)
    return out


@triton.jit
def ragged_kernel(x_ptr, lengths_ptr, out_ptr, BLOCK: tl.constexpr):
    square = tl.arange(0, BLOCK)[:, None] * BLOCK + tl.arange(0, BLOCK)[None, :]
    length = tl.load(lengths_ptr + tl.program_id(0))
    if length > 0:
        total = tl.zeros((BLOCK, BLOCK), tl.float32)
        for block in range(length):
            x = tl.load(x_ptr + block * BLOCK * BLOCK + square)
            total = tl.dot(x, x, total)
        while tl.max(total) > 100:
            total *= 0.5
        tl.store(out_ptr + tl.program_id(0) * BLOCK * BLOCK + square, total)


def ragged(x, lengths):
    out = torch.zeros_like(x, dtype=torch.float32)
    ragged_kernel[(len(lengths),)](x, lengths, out, BLOCK=32)
    return out


@triton.jit
def centre_kernel(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    lanes = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + tl.program_id(0) * width + lanes, lanes < width, 0.0)
    mean = tl.sum(x) / width
    tl.store(out_ptr + tl.program_id(0) * width + lanes, x - mean, lanes < width)


def centre(x, rows):
    out = torch.zeros_like(x)
    centre_kernel[(rows,)](x, out, x.shape[1], BLOCK=128)
    return out


def call_all():
    a, b = torch.randn(128, 192).half().cuda(), torch.randn(192, 256).half().cuda()
    blocks = torch.randn(6, 32, 32).half().cuda()
    tiled(a, b)
    best_per_tile(a, b, 3, False)
    best_per_tile(a, b, 3, True)
    causal(blocks, 4)
    ragged(blocks, torch.tensor([2, 0, 3], dtype=torch.int32).cuda())
    centre(torch.randn(1000, 128).cuda(), 10)
