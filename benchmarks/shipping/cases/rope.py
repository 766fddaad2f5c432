"""RoPE in place, multimodal and on pairs, and joining a head's rotated part to the rest."""

from functools import partial

import torch
from shipping.case import AITER_OPS, LIGER_OPS, SGLANG_OPS, WARPS_ONLY, Case
from shipping.data import integers, normal, uniform
from shipping.sizes import Count

DIM, LATENT_ROPE_DIM = 128, 64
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
    """SGLang's plain RoPE is a CUDA kernel, and this is its Triton one."""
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


def pair_arguments(tokens, heads, kv_heads):
    angles = uniform(0, 2 * torch.pi, tokens, DIM // 2)
    return {
        "q": normal(1, tokens, heads, DIM),
        "k": normal(1, tokens, kv_heads, DIM),
        "freqs_cis": torch.complex(angles.cos(), angles.sin()),
    }


def rope_pairs(tokens, heads, kv_heads):
    elements = tokens * (heads + kv_heads) * DIM
    return Case(
        name="rope_pairs",
        file=LIGER_OPS / "llama4_rope.py",
        launcher="llama4_rope_forward",
        kernel="_llama4_rope_kernel",
        full=partial(pair_arguments, tokens, heads, kv_heads),
        small=partial(pair_arguments, 13, 3, 1),
        varies=Count("tokens"),
        width="heads",
        writes=("q", "k"),
        least_bytes=4 * (elements + tokens * DIM),
        flops=3 * elements,
        space=WARPS_ONLY,
    )


def concat_arguments(tokens, heads, rank):
    return {
        "q1": normal(tokens, heads, rank),
        "q2": normal(tokens, heads, LATENT_ROPE_DIM),
        "k1": normal(tokens, 1, rank),
        "k2": normal(tokens, 1, LATENT_ROPE_DIM),
    }


def qk_concat(tokens, heads, rank):
    return Case(
        name="qk_concat",
        file=AITER_OPS / "fused_qk_concat.py",
        launcher="fused_qk_cat",
        kernel="_qk_cat_kernel",
        full=partial(concat_arguments, tokens, heads, rank),
        small=partial(concat_arguments, 7, 2, 128),
        varies=Count("tokens"),
        width="rank",
        least_bytes=4 * tokens * (heads + 1) * (rank + LATENT_ROPE_DIM),
        flops=0,
        space=WARPS_ONLY,
    )


CASES = [
    rope(tokens=8192, heads=28, kv_heads=4),  # Qwen2.5-VL-7B
    rope_pairs(tokens=4096, heads=40, kv_heads=8),  # Llama 4 Scout
    qk_concat(tokens=4096, heads=16, rank=512),  # DeepSeek-V3 on one of eight ranks
]
