"""Exits with 0 if the corrected interpreter loads and stores through tensor descriptors."""

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

from hyperloom.runtime.cpu.interpreter import correct


@triton.jit
def negate_kernel(source, target):
    row = tl.program_id(0) * 8
    target.store([row, 0], -source.load([row, 0]))


correct()
x, out = torch.randn(24, 16), torch.zeros(24, 16)
negate_kernel[(3,)](*(TensorDescriptor.from_tensor(each, [8, 16]) for each in (x, out)))
assert torch.equal(out, -x)
