"""The product of two complex tensors, by which some models rotate, in terms of real operators."""

import functools
from typing import Any

import torch


def multiply(left: Any, right: Any, fuses_cos: bool) -> Any:
    """As pairs of floats. `addcmul` rounds once, as the fused multiply-add in ATen's GPU kernel does."""
    (real, imaginary), (cos, sin) = (torch.view_as_real(each).unbind(-1) for each in (left, right))
    out_real = torch.addcmul(-(imaginary * sin), real, cos)
    if fuses_cos:
        out_imaginary = torch.addcmul(real * sin, imaginary, cos)
    else:
        out_imaginary = torch.addcmul(imaginary * cos, real, sin)
    return torch.stack([out_real, out_imaginary], -1)


@functools.cache
def fuses_cos(device: Any) -> bool:
    """Which product of the imaginary part goes unrounded was left to torch's compiler, so builds differ."""
    # Its square is 1 + 2^-12 + 2^-26, and rounding drops the last term.
    number = 1 + 2**-13
    left = torch.full((64,), complex(-number, number), dtype=torch.complex64, device=device)
    return bool((left * torch.full_like(left, complex(number, number))).imag[0] > 0)
