"""Softmax attention with grouped heads: prefill, decode, and the merge of two partial results."""

from functools import partial
from itertools import accumulate

import torch
from shipping.case import SGLANG_OPS, WARPS_ONLY, Case, Space, fills_registers
from shipping.data import integers, normal, zeros
from shipping.sizes import Count, Lengths
from triton import cdiv

KV_SPLITS = 8


def prefill_arguments(lengths, heads, kv_heads, dim):
    tokens = sum(lengths)
    return {
        "q": normal(tokens, heads, dim),
        "k": normal(tokens, kv_heads, dim),
        "v": normal(tokens, kv_heads, dim),
        "o": zeros(tokens, heads, dim),
        "b_start_loc": integers([0, *accumulate(lengths[:-1])]),
        "b_seq_len": integers(lengths),
        "max_input_len": max(lengths),
        "is_causal": True,
    }


def prefill_grid(meta):
    (tokens, heads, _), batch = meta["Q"].shape, len(meta["B_Seqlen"])
    return batch, heads, cdiv(tokens // batch, meta["BLOCK_M"])


def prefill_attention(batch, length, heads, kv_heads, dim):
    return Case(
        name="prefill_attention",
        file=SGLANG_OPS / "attention/prefill_attention.py",
        launcher="context_attention_fwd",
        kernel="_fwd_kernel",
        full=partial(prefill_arguments, [length] * batch, heads, kv_heads, dim),
        small=partial(prefill_arguments, [150, 150], 2, 1, 80),
        varies=Lengths(passes_longest=True),
        width="dim",
        writes=("o",),
        least_bytes=2 * batch * length * 2 * (heads + kv_heads) * dim,
        flops=2 * batch * heads * length * (length + 1) * dim,
        space=Space(
            {
                "BLOCK_M": (32, 64, 128, 256),
                "BLOCK_N": (32, 64, 128),
                "num_warps": (4, 8),
                "num_stages": (1, 2, 3, 4),
            },
            grid=prefill_grid,
            is_sensible=lambda config: fills_registers(config, config["BLOCK_M"] * dim),
        ),
        baseline=1.23,
    )


def decode_arguments(lengths, heads, kv_heads, dim):
    batch, slots = len(lengths), sum(lengths)
    return {
        "q": normal(batch, heads, dim),
        "k_buffer": normal(slots, kv_heads, dim),
        "v_buffer": normal(slots, kv_heads, dim),
        "o": zeros(batch, heads, dim),
        "kv_indptr": integers([0, *accumulate(lengths)]),
        "kv_indices": integers(torch.randperm(slots), torch.int64),
        "attn_logits": zeros(batch, heads, KV_SPLITS, dim, dtype=torch.float32),
        "attn_lse": zeros(batch, heads, KV_SPLITS, dtype=torch.float32),
        "num_kv_splits": integers([KV_SPLITS] * batch),
        "max_kv_splits": KV_SPLITS,
        "sm_scale_withk": dim**-0.5,
        "v_scale": 1.0,
    }


def decode_attention(lengths, heads, kv_heads, dim):
    return Case(
        name="decode_attention",
        file=SGLANG_OPS / "attention/decode_attention.py",
        launcher="decode_attention_fwd_grouped",
        kernel="_fwd_grouped_kernel_stage1",
        full=partial(decode_arguments, lengths, heads, kv_heads, dim),
        small=partial(decode_arguments, (37, 300), 4, 1, 64),
        varies=Lengths(),
        width="dim",
        writes=("o",),
        scratch=("attn_logits", "attn_lse"),
        least_bytes=4 * (sum(lengths) * kv_heads + len(lengths) * heads) * dim + 8 * sum(lengths),
        flops=4 * sum(lengths) * heads * dim,
        space=Space(
            {
                "BLOCK_N": (16, 32, 64, 128, 256),
                "BLOCK_H": (8, 16),  # Each holds a whole group of heads, so the grid stays.
                "num_warps": (1, 2, 4, 8),
                "num_stages": (1, 2, 3, 4),
            },
            is_sensible=lambda config: fills_registers(config, config["BLOCK_N"] * dim),
        ),
    )


def merge_arguments(tokens, heads, dim):
    return {
        "prefix_output": normal(tokens, heads, dim),
        "prefix_lse": normal(tokens, heads, dtype=torch.float32),
        "suffix_output": normal(tokens, heads, dim),
        "suffix_lse": normal(tokens, heads, dtype=torch.float32),
    }


def merge_state(tokens, heads, dim):
    return Case(
        name="merge_state",
        file=SGLANG_OPS / "attention/merge_state.py",
        launcher="merge_state_triton",
        kernel="merge_state_kernel",
        full=partial(merge_arguments, tokens, heads, dim),
        small=partial(merge_arguments, 7, 3, 80),
        varies=Count("tokens"),
        width="dim",
        least_bytes=3 * tokens * heads * (2 * dim + 4),
        flops=3 * tokens * heads * dim,
        space=WARPS_ONLY,
        baseline=1.78,
    )


CASES = [
    prefill_attention(batch=4, length=2048, heads=32, kv_heads=8, dim=128),
    merge_state(tokens=4096, heads=32, dim=128),
    # Llama-3-8B, with 32 requests of 1,000 to 3,000 tokens scattered over the cache.
    decode_attention(lengths=range(1000, 3048, 64), heads=32, kv_heads=8, dim=128),
]
