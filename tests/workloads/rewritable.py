"""Kernels for the rewrites to change, or to decline."""

import torch
import triton
import triton.language as tl
from elsewhere import own_row, square_kernel


def square(x):
    out = torch.empty_like(x)
    for _ in range(2):
        square_kernel[(len(x),)](x, out, x.shape[1], triton.next_power_of_2(x.shape[1]), num_warps=2)
    return out


@triton.jit
def halved(x):
    return x * 0.5


@triton.jit
def quantise_kernel(
    x_ptr,
    out_ptr,
    scale_ptr,
    width,
    BLOCK: tl.constexpr,
    IS_LONG: tl.constexpr = True,  # Rows past 2**31.
):
    """One group to a program."""
    row = tl.program_id(axis=0)
    if IS_LONG:
        row = row.to(tl.int64)
    tl.assume(row >= 0)
    x_ptr += row * width
    columns = tl.arange(0, BLOCK)
    x = tl.load(x_ptr + columns, mask=columns < width, other=0.0)
    # The scale is never zero.
    scale = max(halved(tl.max(tl.abs(x))), 1e-6)
    tl.store(out_ptr + row * width + columns, (x / scale).to(out_ptr.dtype.element_ty), columns < width)
    tl.store(scale_ptr + row, scale)


def quantise(x):
    out, scales = torch.empty_like(x), x.new_empty(len(x))
    quantise_kernel[(len(x),)](x, out, scales, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return out, scales


@triton.jit
def blend_kernel(x_ptr, weight_ptr, out_ptr, skipped, width, BLOCK: tl.constexpr):
    token, head = tl.program_id(0), tl.program_id(1)
    if head == skipped:
        return
    tl.assume(width > 0)
    row = token * tl.num_programs(1) + head
    weight = tl.load(weight_ptr + row)
    weight = 1.0 if weight < 0 else weight
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        total += tl.load(x_ptr + row * width + columns, columns < width, 0.0)
    tl.store(out_ptr + row, weight * total.sum(0) + tl.sum(total, axis=0))


def blend(x, weights):
    out = torch.zeros_like(weights)
    kernel = blend_kernel if x.dim() == 3 else hidden_id_kernel
    kernel[x.shape[:2]](x, weights, out, 2, x.shape[2], 8)
    return out


@triton.autotune([triton.Config({"ROWS": 16, "COLUMNS": 16, "DEPTH": 16})], key=[])
@triton.heuristics({"IS_SCALED": lambda args: args["factor"] != 1})
@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, c_ptr, factor, M, N, K, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr,
    IS_SCALED: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    depths = tl.arange(0, DEPTH)
    a_ptrs = a_ptr + rows[:, None] * K + depths[None, :]
    b_ptrs = b_ptr + depths[:, None] * N + columns[None, :]
    total = tl.zeros((ROWS, COLUMNS), dtype=tl.float32)
    for k in range(0, tl.cdiv(K, DEPTH)):
        a = tl.load(a_ptrs, (rows[:, None] < M) & (depths[None, :] < K - k * DEPTH), 0.0)
        b = tl.load(b_ptrs, (columns[None, :] < N) & (depths[:, None] < K - k * DEPTH), 0.0)
        total += tl.dot(a, b)
        a_ptrs += DEPTH
        b_ptrs += DEPTH * N
    if IS_SCALED:
        total = total * factor
    tl.store(
        c_ptr + rows[:, None] * N + columns[None, :], total, (rows[:, None] < M) & (columns[None, :] < N)
    )


def matmul(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)

    def grid(meta):
        return triton.cdiv(M, meta["ROWS"]), triton.cdiv(N, meta["COLUMNS"])

    matmul_kernel[grid](a, b, c, 0.5, M, N, K)
    return c


@triton.jit
def prefix_kernel(x_ptr, out_ptr, size, ROWS: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    total = tl.zeros([ROWS], tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * ROWS, STEP):
        seen = start + tl.arange(0, STEP)
        x = tl.load(x_ptr + seen, seen < size, 0.0)
        total += tl.sum(tl.where(seen[None, :] <= rows[:, None], x[None, :], 0.0), 1)
    tl.store(out_ptr + rows, total, rows < size)


def prefix(x):
    out, size, BLOCK = torch.empty_like(x), len(x), 16
    prefix_kernel[(triton.cdiv(size, BLOCK),)](x, out, size, BLOCK, BLOCK)
    return out


@triton.jit
def attend_kernel(q_ptr, kv_ptr, out_ptr, size, STEP: tl.constexpr):
    rows, dims = tl.program_id(0) * 16 + tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
    q = tl.load(q_ptr + rows * 16 + dims, rows < size, 0.0)
    top, weight, out = tl.full([16], -1e30, tl.float32), tl.zeros([16], tl.float32), tl.zeros_like(q)
    for start in range(0, size, STEP):
        seen = start + tl.arange(0, STEP)
        kv = tl.load(kv_ptr + seen[:, None] * 16 + dims, seen[:, None] < size, 0.0)
        scores = tl.where(seen[None, :] <= rows, tl.dot(q, kv.T, input_precision="ieee"), -1e30)
        new_top = tl.maximum(top, tl.max(scores, 1))
        terms, shrink = tl.exp(scores - new_top[:, None]), tl.math.exp(top - new_top)
        out = out * shrink[:, None] + tl.dot(terms, kv, input_precision="ieee")
        top, weight = new_top, weight * shrink + tl.sum(terms, 1)
    tl.store(out_ptr + rows * 16 + dims, out / weight[:, None], rows < size)


def attend(q, kv):
    out = torch.empty_like(q)
    attend_kernel[(triton.cdiv(len(q), 16),)](q, kv, out, len(q), 32)
    return out


@triton.jit
def scaled_kernel(a_ptr, as_ptr, b_ptr, bs_ptr, c_ptr, M, K, DEPTH: tl.constexpr):
    rows, columns = tl.program_id(0) * 64 + tl.arange(0, 64), tl.arange(0, 32)
    total = tl.zeros((64, 32), dtype=tl.float32)
    for k in range(0, K, DEPTH):
        depths, groups = k + tl.arange(0, DEPTH)[None, :], k // 32 + tl.arange(0, DEPTH // 32)[None, :]
        a = tl.load(a_ptr + rows[:, None] * K + depths, rows[:, None] < M, 0.0)
        a_scale = tl.load(as_ptr + rows[:, None] * (K // 32) + groups, rows[:, None] < M, 0)
        b = tl.load(b_ptr + columns[:, None] * K + depths)
        b_scale = tl.load(bs_ptr + columns[:, None] * (K // 32) + groups)
        total += tl.dot_scaled(a, a_scale, "e4m3", b.T, b_scale, "e4m3")
    tl.store(c_ptr + rows[:, None] * 32 + columns[None, :], total, rows[:, None] < M)


def scaled(a, a_scales, b, b_scales):
    M, K = a.shape
    c = torch.empty((M, 32), device=a.device)
    scaled_kernel[(triton.cdiv(M, 64),)](a, a_scales, b, b_scales, c, M, K, DEPTH=128)
    return c


@triton.jit
def blocked_kernel(a_ptr, as_ptr, b_ptr, bs_ptr, c_ptr, M, N, K, block, COLUMNS: tl.constexpr):
    rows = tl.program_id(0) * 16 + tl.arange(0, 16)
    first = tl.program_id(1) * COLUMNS
    columns = (tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)) % N
    scale_ptrs = bs_ptr + columns // block * (K // 16)
    summed = tl.zeros((16, COLUMNS), dtype=tl.float32)
    for turn in range(K // 16):
        depths = turn * 16 + tl.arange(0, 16)
        a = tl.load(a_ptr + rows[:, None] * K + depths[None, :], rows[:, None] < M, 0.0)
        b = tl.load(b_ptr + columns[None, :] * K + depths[:, None])
        of_rows = tl.load(as_ptr + rows * (K // 16) + turn, rows < M, 0.0)
        of_columns = tl.load(scale_ptrs + turn)
        summed += tl.dot(a, b) * of_rows[:, None] * of_columns[None, :]
    stored = first + tl.arange(0, COLUMNS)[None, :]
    tl.store(c_ptr + rows[:, None] * N + stored, summed, (rows[:, None] < M) & (stored < N))


def blocked(a, a_scales, b, b_scales, block):
    (M, K), N = a.shape, len(b)
    c = torch.empty((M, N), device=a.device)
    grid = lambda meta: (triton.cdiv(M, 16), triton.cdiv(N, meta["COLUMNS"]))  # noqa: E731
    blocked_kernel[grid](a, a_scales, b, b_scales, c, M, N, K, block, COLUMNS=32)
    return c


@triton.jit
def routed_kernel(x_ptr, owner_ptr, out_ptr, N, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    block = tl.program_id(0)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    at = (block * ROWS + tl.arange(0, ROWS))[:, None] * N + columns
    tl.store(out_ptr + at, tl.load(x_ptr + at, columns < N) * tl.load(owner_ptr + block), columns < N)


def routed(x, owners, config):
    out, N = torch.empty_like(x), x.shape[1]
    routed_kernel[(len(owners), triton.cdiv(N, config["COLUMNS"]))](x, owners, out, N, **config)
    return out


@triton.jit
def hidden_id_kernel(x_ptr):
    tl.store(x_ptr + own_row(), 1.0 + tl.program_id(0))


def hidden_id(x):
    hidden_id_kernel[(len(x),)](x)


@triton.jit
def locking_kernel(x_ptr, turn_ptr):
    while tl.atomic_cas(turn_ptr, tl.program_id(0), -1) != tl.program_id(0):
        pass
    tl.store(x_ptr + tl.program_id(0), 1.0)
    tl.atomic_xchg(turn_ptr, tl.program_id(0) + 1)


def locking(x):
    locking_kernel[(len(x),)](x, torch.zeros(1, dtype=torch.int32, device=x.device))
