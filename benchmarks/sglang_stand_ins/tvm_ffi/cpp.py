"""Whatever SGLang's JIT asks to have built, it gets this module."""

import sys

import torch
from torch.nn.functional import rms_norm, silu


def load_inline(*args, **kwargs):
    return sys.modules[__name__]


load = load_inline


def qknorm(queries, keys, query_weight, key_weight, eps):
    for heads, weight in ((queries, query_weight), (keys, key_weight)):
        heads.copy_(rms_norm(heads, weight.shape, weight, eps))


def run_rope(queries, keys, angles, positions):
    """Of the halves of a whole head, as in Qwen3."""
    cos, sin = angles[positions, None].to(queries.dtype).chunk(2, dim=-1)
    for heads in (queries, keys):
        low, high = heads.chunk(2, dim=-1)
        turned_low = torch.addcmul(low * cos, high, sin, value=-1)
        torch.addcmul(high * cos, low, sin, out=high)
        low.copy_(turned_low)


def store_cache(keys, values, key_cache, value_cache, slots, *_):
    key_cache[slots], value_cache[slots] = keys, values


def run_rope_store(queries, keys, values, key_cache, value_cache, angles, positions, slots):
    run_rope(queries, keys, angles, positions)
    store_cache(keys.flatten(1), values.flatten(1), key_cache, value_cache, slots)


def run_activation(x, out, name):
    assert name == "silu", f"{name} has no stand-in"
    width = out.shape[-1]
    torch.mul(silu(x[:, :width]), x[:, width:], out=out)


def clamp_position(out, lengths):
    torch.clamp(lengths - 1, min=0, out=out)
