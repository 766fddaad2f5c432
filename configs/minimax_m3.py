"""The `MiniMax-M3-MXFP8` preset: SGLang's launchers of that model's three hot kernels, on random weights.

Usage: minimax_m3.py full|shapes|small SGLANG_PACKAGE. With `shapes` no kernel runs, so payloads stay
uninitialised.
"""

import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from hyperloom.runtime import load


class Rank(NamedTuple):
    """The model's sizes for one of eight tensor-parallel ranks, and the traffic that it is given."""

    layers: int = 60
    hidden: int = 6144
    heads: int = 8
    head_dim: int = 128
    experts: int = 128
    top_k: int = 4
    intermediate: int = 384
    top_blocks: int = 16
    prefill_tokens: int = 4096
    cached_tokens: int = 4096
    decode_tokens: int = 64
    decode_steps: int = 16


# Ragged where the kernels mask, and wide enough for a doubled BLOCK_K where they do not.
SMALL = Rank(1, 512, 2, 128, 3, 2, 256, 2, 13, 260, 0, 0)
SCALE_GROUP, MOE_BLOCK, KV_BLOCK = 32, 64, 128
SIZE, OPS = sys.argv[1], Path(sys.argv[2]) / "kernels/ops"
RANK = SMALL if SIZE == "small" else Rank()


def normal(*shape, dtype=torch.bfloat16):
    if SIZE == "shapes":
        return torch.empty(shape, dtype=dtype, device="cuda")
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda").to(dtype)


def mxfp8(*shape):
    """E4M3 values, and an E8M0 scale for every 32 of them."""
    scales = torch.empty(*shape[:-1], shape[-1] // SCALE_GROUP, dtype=torch.uint8, device="cuda")
    return normal(*shape, dtype=torch.float8_e4m3fn), scales if SIZE == "shapes" else scales.random_(122, 126)


def integers(values):
    return torch.as_tensor(values).to("cuda", torch.int32)


def linear_calls(steps):
    file = OPS / "gemm/mxfp8_amd_gfx95.py"
    linear = load(
        file if file.exists() else OPS / "quantization/mxfp8_amd_gfx95.py", "_run_mxfp8_linear_kernel"
    )
    attention = RANK.heads * RANK.head_dim
    projections = [
        (attention + 2 * RANK.head_dim, RANK.hidden),  # Q, and one head each of K and V
        (RANK.hidden, attention),
        (2 * RANK.intermediate, RANK.hidden),  # the shared expert
        (RANK.hidden, RANK.intermediate),
    ]
    weights = [mxfp8(n, k) for n, k in projections[: 1 if SIZE == "small" else None]]
    return {
        tokens: [
            partial(linear, *mxfp8(tokens, w.shape[1]), w, scales, torch.bfloat16) for w, scales in weights
        ]
        for tokens in steps
    }


def route(tokens):
    """Sorts routes by expert, and pads each expert's to whole blocks with an id past the last route."""
    routes = tokens * RANK.top_k
    chosen = torch.rand(tokens, RANK.experts).topk(RANK.top_k).indices.flatten()
    ids, owners = [], []
    for expert in range(RANK.experts):
        own = (chosen == expert).nonzero().flatten().tolist()
        own += [routes] * (-len(own) % MOE_BLOCK)
        ids += own
        owners += [expert] * (len(own) // MOE_BLOCK)
    blocks = -(-(routes + RANK.experts * (MOE_BLOCK - 1)) // MOE_BLOCK)
    return {
        "sorted_token_ids": integers(ids + [routes] * (blocks * MOE_BLOCK - len(ids))),
        "expert_ids": integers(owners + [-1] * (blocks - len(owners))),
        "num_tokens_post_padded": integers([len(ids)]),
        "num_valid_tokens": routes,
        "top_k": RANK.top_k,
        "block_m": MOE_BLOCK,
    }


def moe_calls(steps):
    gemm = load(OPS / "moe/mxfp8_moe_amd_gfx95.py", "_grouped_gemm_mxfp8")
    gate_up = mxfp8(RANK.experts, 2 * RANK.intermediate, RANK.hidden)
    down = mxfp8(RANK.experts, RANK.hidden, RANK.intermediate)
    calls = {}
    for tokens in steps:
        routed, routes = partial(gemm, **route(tokens)), tokens * RANK.top_k
        weights = torch.rand(routes, device="cuda")
        calls[tokens] = [
            partial(
                routed, *mxfp8(tokens, RANK.hidden), *gate_up, out_dtype=torch.bfloat16, a_div=RANK.top_k
            ),
            partial(
                routed,
                *mxfp8(routes, RANK.intermediate),
                *down,
                out_dtype=torch.float32,
                a_div=1,
                mul_weight_by=weights,
            ),
        ]
    return calls


def attention_call():
    """One chunk of a prompt. Each token attends to its own block and to a random choice of earlier ones."""
    attend = load(
        OPS / "attention/minimax_sparse/prefill/topk_sparse.py", "flash_prefill_with_gqa_share_sparse"
    )
    tokens, length = RANK.prefill_tokens, RANK.cached_tokens + RANK.prefill_tokens
    own = torch.arange(RANK.cached_tokens, length)[:, None] // KV_BLOCK
    blocks = torch.arange(-(-length // KV_BLOCK))
    scores = torch.rand(tokens, len(blocks)) + (blocks == own) - 2.0 * (blocks > own)
    return partial(
        attend,
        q=normal(tokens, RANK.heads, RANK.head_dim),
        k_cache=normal(length, 1, RANK.head_dim),
        v_cache=normal(length, 1, RANK.head_dim),
        sink=None,
        req_to_token=integers(torch.randperm(length)[None]),
        slot_ids=integers([0]),
        topk_idx=integers(scores.topk(RANK.top_blocks).indices.sort().values[None]),
        block_size_q=1,
        block_size_k=KV_BLOCK,
        cu_seqlens=integers([0, tokens]),
        seq_lens=integers([length]),
        prefix_lens=integers([RANK.cached_tokens]),
        max_seqlen_q=tokens,
        cu_seqblocks_q=integers([0, tokens]),
        max_seqblock_q=tokens,
    )


def main():
    torch.manual_seed(0)
    steps = [RANK.prefill_tokens] + [RANK.decode_tokens] * RANK.decode_steps
    linear, moe = linear_calls(sorted(set(steps))), moe_calls(sorted(set(steps)))
    linear[RANK.prefill_tokens].append(attention_call())
    for tokens in steps:
        for call in (linear[tokens] + moe[tokens]) * RANK.layers:
            call()


if __name__ == "__main__":
    main()
