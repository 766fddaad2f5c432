"""A mixture of experts in small. The caller sorts the tokens into blocks of the config's size."""

import torch
import triton
import triton.language as tl

from experts.tables import config_for


@triton.jit
def expert_kernel(x, scales, out, slots, owners, M, BLOCK_M: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.load(slots + tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    expert = tl.load(owners + tl.program_id(0))
    for start in range(0, 32, BLOCK_K):
        places = rows * 32 + start + tl.arange(0, BLOCK_K)[None, :]
        # One scale for each tile, so a tile must not span two groups of 16.
        scale = tl.load(scales + expert * 2 + start // 16)
        tl.store(out + places, scale * tl.load(x + places, rows < M), rows < M)


def launch(x, scales, slots, owners, config):
    out = torch.empty_like(x)
    expert_kernel[(len(owners),)](x, scales, out, slots, owners, len(x), **config)
    return out


def sort_tokens(ids, block):
    slots, owners = [], []
    for expert in sorted(set(ids.tolist())):
        own = [token for token, chosen in enumerate(ids.tolist()) if chosen == expert]
        slots += own + [len(ids)] * (-len(own) % block)
        owners += [expert] * triton.cdiv(len(own), block)
    return ids.new_tensor(slots), ids.new_tensor(owners)


class Experts:
    def __init__(self, scales):
        self.scales = scales

    @property
    def count(self):
        return len(self.scales)

    def apply(self, x, ids):
        config = config_for(self.count, len(x))
        return launch(x, self.scales, *sort_tokens(ids, config["BLOCK_M"]), config)
