"""Multimodal RoPE, in place. SGLang's plain RoPE is a CUDA kernel, and this is its Triton one."""

from functools import partial

import torch
from shipping.case import SGLANG_OPS, WARPS_ONLY, Case
from shipping.data import integers, normal
from shipping.sizes import Count

DIM = 128
SECTIONS = (16, 24, 24)
"""How many frequencies go to time, height and width."""
IMAGE_WIDTH = 32


def rope_arguments(tokens, heads, kv_heads):
    """A prompt of text, then the patches of one image."""
    text, patches = torch.arange(tokens // 2), torch.arange(tokens - tokens // 2)
    image = len(text) + torch.stack([0 * patches, patches // IMAGE_WIDTH, patches % IMAGE_WIDTH])
    angles = torch.outer(torch.arange(tokens), 1e6 ** -(torch.arange(0, DIM, 2) / DIM))
    return {
        "q": normal(tokens, heads * DIM),
        "k": normal(tokens, kv_heads * DIM),
        "cos_sin_cache": torch.cat([angles.cos(), angles.sin()], 1).to("cuda", torch.bfloat16),
        "positions": integers(torch.cat([text.expand(3, -1), image], 1), torch.int64),
        "mrope_section": list(SECTIONS),
        "head_size": DIM,
        "rotary_dim": DIM,
        "mrope_interleaved": False,
        "mrope_interleaved_glm": False,
        "is_neox_style": True,
        "axis_map": None,
    }


def rope(tokens, heads, kv_heads):
    elements = tokens * (heads + kv_heads) * DIM
    return Case(
        name="rope",
        file=SGLANG_OPS / "attention/rotary_triton.py",
        launcher="triton_mrope_fused",
        kernel="_triton_mrope_forward_fused",
        full=partial(rope_arguments, tokens, heads, kv_heads),
        small=partial(rope_arguments, 13, 3, 1),
        varies=Count("tokens"),
        width="heads",
        writes=("q", "k"),
        least_bytes=4 * elements + tokens // 2 * 2 * DIM + tokens * 3 * 8,
        flops=3 * elements,
        space=WARPS_ONLY,
    )


CASES = [rope(tokens=8192, heads=28, kv_heads=4)]  # Qwen2.5-VL-7B
