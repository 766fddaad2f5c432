"""A stack of layers around a CUDA extension: `hyperloom run -- python examples/cuda_extension/layers.py`."""

from pathlib import Path

import torch
from torch.utils.cpp_extension import load

HERE = Path(__file__).parent
norm = load("example_norm", [str(HERE / "binding.cpp"), str(HERE / "norm.cu")])

hidden, residual = torch.randn(2, 8192, 2048, device="cuda")
for weight in torch.rand(24, 2048, device="cuda"):
    hidden = norm.add_rms_norm(hidden, residual, weight).tanh()
print(f"mean square: {hidden.square().mean():.4f}")
