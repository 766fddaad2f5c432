"""A package's eager layers: some that can be fused, and some that only seem to."""

import torch
from torch import nn

from .options import has_offset

CALLS = []


class Norm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight, self.eps = nn.Parameter(torch.rand(width) + 0.5), 1e-5

    def forward(self, x):
        wide = x.float()
        wide = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.eps)
        return (wide * (self.weight + 1 if has_offset() else self.weight)).to(x.dtype)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear, self.norm = nn.Linear(width, width), Norm(width)

    def forward(self, x, gate):
        x = x + gate[:, None] * self.linear(x)
        normed = self.norm(x)
        return x, normed


def clipped(x):
    """Another function of its values once it is long."""
    x = x * 3 + 1
    if x.shape[0] > 100:
        x = x.clamp(max=1.5)
    return x * x


class Cache:
    def __init__(self):
        self.keys = torch.tensor([])

    def update(self, keys):
        self.keys = torch.cat([self.keys, keys * 2 + 1], dim=-2)


def noted(x):
    CALLS.append(x.shape)
    return x.tanh()


def counted(x):
    return noted(x * 3 + 1) * x
