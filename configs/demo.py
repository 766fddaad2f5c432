"""The `demo` preset: a transformer's feed-forward block, in Triton kernels with their usual first configs.

Usage: demo.py full|shapes|small. With `shapes` no kernel runs, so nothing is initialised.
"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, c_ptr, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        a = tl.load(a_ptr + rows * K + depth[None, :], (rows < M) & (depth[None, :] < K), 0.0)
        b = tl.load(b_ptr + depth[:, None] * N + columns, (depth[:, None] < K) & (columns < N), 0.0)
        total = tl.dot(a, b, total)
    tl.store(c_ptr + rows * N + columns, total.to(c_ptr.dtype.element_ty), (rows < M) & (columns < N))


def matmul(a, b):
    M, K = a.shape
    N = b.shape[1]
    c = torch.empty((M, N), dtype=a.dtype, device=a.device)
    BLOCK_M, BLOCK_N, BLOCK_K = 64, 64, 32
    grid = (triton.cdiv(M, BLOCK_M), triton.cdiv(N, BLOCK_N))
    matmul_kernel[grid](a, b, c, M, N, K, BLOCK_M=BLOCK_M, BLOCK_N=BLOCK_N, BLOCK_K=BLOCK_K)
    return c


@triton.jit
def rms_norm_kernel(x_ptr, weight_ptr, out_ptr, width, eps, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * width + columns
    x = tl.load(x_ptr + offsets, columns < width, 0.0).to(tl.float32)
    weight = tl.load(weight_ptr + columns, columns < width)
    scale = tl.rsqrt(tl.sum(x * x) / width + eps)
    tl.store(out_ptr + offsets, (x * scale * weight).to(out_ptr.dtype.element_ty), columns < width)


def rms_norm(x, weight, eps=1e-6):
    tokens, width = x.shape
    out = torch.empty_like(x)
    rms_norm_kernel[(tokens,)](x, weight, out, width, eps, BLOCK=triton.next_power_of_2(width))
    return out


@triton.jit
def swiglu_kernel(gate_ptr, up_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gate = tl.load(gate_ptr + offsets, offsets < size).to(tl.float32)
    up = tl.load(up_ptr + offsets, offsets < size)
    tl.store(out_ptr + offsets, (gate * tl.sigmoid(gate) * up).to(out_ptr.dtype.element_ty), offsets < size)


def swiglu(gate, up):
    out = torch.empty_like(gate)
    size = gate.numel()
    swiglu_kernel[(triton.cdiv(size, 1024),)](gate, up, out, size, BLOCK=1024)
    return out


def probabilities(logits, cap=30.0, temperature=0.7):
    """A chain of plain torch operators, each of which is a kernel of its own."""
    capped = cap * torch.tanh(logits.float() / cap)
    return torch.softmax(capped / temperature, dim=-1)


def main(size):
    hidden, inner, steps = (96, 160, [70]) if size == "small" else (2048, 5632, [2048] + [32] * 8)
    layers = 1 if size == "small" else 24

    def random(*shape, scale=1.0):
        values = torch.empty(shape, dtype=torch.bfloat16, device="cuda")
        return values if size == "shapes" else values.normal_(std=scale)

    torch.manual_seed(0)
    norm = random(hidden)
    gate, up = (random(hidden, inner, scale=hidden**-0.5) for _ in range(2))
    down = random(inner, hidden, scale=inner**-0.5)
    for tokens in steps:
        x = random(tokens, hidden)
        for _ in range(layers):
            x = rms_norm(x, norm)
            x = matmul(swiglu(matmul(x, gate), matmul(x, up)), down)
        probabilities(x[-8:])


if __name__ == "__main__":
    main(sys.argv[1])
