"""The workload of `hyperloom doctor --self-test`, whose variants have gains of a known size."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def root_kernel(x_ptr, out_ptr, size, steps):
    offsets = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    x = tl.abs(tl.load(x_ptr + offsets, offsets < size, 1.0)) + 1
    guess = x
    for _ in range(steps):
        guess = 0.5 * (guess + x / guess)
    tl.store(out_ptr + offsets, guess, offsets < size)


def root(x, rounds):
    """Newton's method, long past convergence, so that fewer steps are as right."""
    out = torch.empty_like(x)
    steps = rounds
    root_kernel[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), steps)
    return out


if __name__ == "__main__":
    size, rounds = map(int, sys.argv[1:])
    for _ in range(4):
        root(torch.randn(size, device="cuda"), rounds)
