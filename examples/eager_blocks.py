"""Transformer blocks in plain torch, with chains of small operators between their matrix products.

Usage: eager_blocks.py [small]. Without a GPU, give `small`, so that the interpreter can keep up.
"""

import sys

import torch
from torch import nn
from torch.nn import functional


class RMSNorm(nn.Module):
    def __init__(self, width, eps=1e-6):
        super().__init__()
        self.weight, self.eps = nn.Parameter(1 + 0.1 * torch.randn(width)), eps

    def forward(self, x):
        wide = x.float()
        scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.eps)
        return self.weight * (wide * scale).to(x.dtype)


def rotated(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.first_norm, self.second_norm = heads, RMSNorm(width), RMSNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.gate, self.up = nn.Linear(width, 3 * width), nn.Linear(width, 3 * width)
        self.down = nn.Linear(3 * width, width)

    def forward(self, x, cos, sin):
        q, k, v = self.qkv(self.first_norm(x)).unflatten(-1, (3, self.heads, -1)).unbind(2)
        q = rotated(q, cos, sin).transpose(1, 2)
        k = rotated(k, cos, sin).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(q, k, v.transpose(1, 2), is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        normed = self.second_norm(x)
        update = self.down(functional.silu(self.gate(normed)) * self.up(normed))
        return x + update


class Model(nn.Module):
    def __init__(self, width, heads, layers):
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.register_buffer("angles", torch.randn(4096, 1, width // heads // 2))

    def forward(self, x):
        cos, sin = self.angles.cos(), self.angles.sin()
        for block in self.blocks:
            x = block(x, cos[: x.shape[1]], sin[: x.shape[1]])
        return x


def main(is_small):
    batch, tokens, width, heads = (2, 12, 64, 2) if is_small else (8, 1024, 4096, 32)
    torch.manual_seed(0)
    with torch.device("cpu" if is_small else "cuda"):
        model, x = Model(width, heads, layers=2), torch.randn(batch, tokens, width)
    model, x = model.to("cuda", torch.bfloat16), x.to("cuda", torch.bfloat16)
    with torch.no_grad():
        for _ in range(3 if is_small else 10):
            model(x)
    torch.cuda.synchronize()


if __name__ == "__main__":
    main("small" in sys.argv)
