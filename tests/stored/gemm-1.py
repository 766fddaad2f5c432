import torch
import triton
import triton.language as tl

LEAK = tl.constexpr(0.01)


@triton.jit
def leaky(x):
    return tl.where(x > 0, x, x * LEAK)


@triton.jit
def gemm_kernel(a_ptr, b_ptr, c_ptr, M, N, K, stride_bk, stride_bn, BLOCK_M: tl.constexpr, ACT: tl.constexpr):
    rows, columns = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M), tl.arange(0, 16)
    total = tl.zeros((BLOCK_M, 16), tl.float32)
    for start in range(0, K, 16):
        steps = start + tl.arange(0, 16)
        a = tl.load(a_ptr + rows[:, None] * K + steps, rows[:, None] < M)
        total += tl.dot(a, tl.load(b_ptr + steps[:, None] * stride_bk + columns * stride_bn))
    if ACT == "leaky":
        total = leaky(total)
    tl.store(c_ptr + rows[:, None] * N + columns, total.to(c_ptr.dtype.element_ty), rows[:, None] < M)


def gemm(a, b, activation=""):
    (M, K), N = a.shape, b.shape[1]
    c = torch.empty(M, N, dtype=a.dtype, device=a.device)
    BLOCK_M = 16
    grid = (triton.cdiv(M, BLOCK_M),)
    gemm_kernel[grid](a, b, c, M, N, K, b.stride(0), b.stride(1), BLOCK_M=BLOCK_M, ACT=activation)
    return c
