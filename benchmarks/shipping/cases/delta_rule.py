"""The whole gated delta rule of flash-linear-attention, on a prompt and in a decode step."""

from functools import partial

import torch
from shipping.case import FLA_OPS, WARPS_AND_STAGES, Case, Space
from shipping.data import normal, uniform
from shipping.sizes import Count
from triton import cdiv

CHUNK = 64


def delta_arguments(batch, tokens, heads, dim):
    return {
        "q": torch.nn.functional.normalize(normal(batch, tokens, heads, dim), dim=-1),
        "k": torch.nn.functional.normalize(normal(batch, tokens, heads, dim), dim=-1),
        "v": normal(batch, tokens, heads, dim),
        "g": uniform(-0.1, 0, batch, tokens, heads),
        "beta": uniform(0, 1, batch, tokens, heads).bfloat16(),
        "initial_state": normal(batch, heads, dim, dim, dtype=torch.float32),
        "output_final_state": True,
    }


def delta_bytes(batch, tokens, heads, dim):
    """Of the arguments and results alone, and not of what one kernel leaves for the next."""
    return batch * heads * (tokens * (8 * dim + 6) + 8 * dim * dim)


def delta_chunked(tokens, heads, dim):
    return Case(
        name="delta_chunked",
        file=FLA_OPS / "gated_delta_rule/chunk.py",
        launcher="chunk_gated_delta_rule",
        kernel="chunk_gated_delta_rule_fwd_kernel_h_blockdim64",
        full=partial(delta_arguments, 1, tokens, heads, dim),
        small=partial(delta_arguments, 1, 70, 2, 64),
        varies=Count("tokens"),
        width="heads",
        least_bytes=delta_bytes(1, tokens, heads, dim),
        # Three products with the state, and five with a triangle of the chunk.
        flops=tokens * heads * dim * (6 * dim + 5 * CHUNK),
        space=None,
    )


def delta_recurrent(batch, heads, dim):
    return Case(
        name="delta_recurrent",
        file=FLA_OPS / "gated_delta_rule/fused_recurrent.py",
        launcher="fused_recurrent_gated_delta_rule",
        kernel="fused_recurrent_gated_delta_rule_fwd_kernel",
        full=partial(delta_arguments, batch, 1, heads, dim),
        small=partial(delta_arguments, 3, 1, 2, 64),
        varies=Count("batch"),
        width="heads",
        least_bytes=delta_bytes(batch, 1, heads, dim),
        flops=7 * batch * heads * dim * dim,
        space=Space(
            {"BV": (8, 16, 32, 64, 128), **WARPS_AND_STAGES},
            grid=lambda meta: (cdiv(dim, meta["BV"]) * batch * heads,),
        ),
    )


# The value heads of Qwen3-Next-80B-A3B.
CASES = [delta_chunked(tokens=4096, heads=32, dim=128), delta_recurrent(batch=64, heads=32, dim=128)]
