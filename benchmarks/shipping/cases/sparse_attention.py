"""Softmax attention in which each query has chosen the keys that it reads."""

from functools import partial

import torch
from shipping.case import AITER_OPS, FLA_OPS, WARPS_AND_STAGES, Case, Space
from shipping.data import integers, normal, page_table, starts, zeros
from shipping.sizes import Count

PAGE, ROPE_DIM, KEY_BLOCK = 64, 64, 64


def latent_arguments(batch, length, chosen, heads, rank):
    pages, table = page_table([length] * batch, PAGE)
    tokens = integers(torch.rand(batch, length).topk(chosen).indices, torch.int64)
    return {
        "q": normal(batch, heads, rank + ROPE_DIM),
        "kv": normal(pages, PAGE, 1, rank + ROPE_DIM),
        "out": zeros(batch, heads, rank),
        "cu_seqlens_q": starts([1] * batch),
        "max_seqlen_q": 1,
        "seqused_k": integers([length] * batch),
        "max_seqlen_k": length,
        "softmax_scale": (rank + ROPE_DIM) ** -0.5,
        "topk_indices": integers(table.gather(1, tokens // PAGE) * PAGE + tokens % PAGE),
        "block_table": table,
        "kv_lora_rank": rank,
    }


def sparse_mla(batch, length, chosen, heads, rank):
    return Case(
        name="sparse_mla",
        file=AITER_OPS / "unified_attention_sparse_mla.py",
        launcher="unified_attention_sparse_mla",
        kernel="_kernel_unified_attention_sparse_mla_2d",
        full=partial(latent_arguments, batch, length, chosen, heads, rank),
        small=partial(latent_arguments, 3, 200, 100, 16, 64),
        varies=Count("batch"),
        width="rank",
        writes=("out",),
        least_bytes=batch * (chosen * (2 * (rank + ROPE_DIM) + 4) + 2 * heads * (2 * rank + ROPE_DIM)),
        flops=2 * batch * heads * chosen * (2 * rank + ROPE_DIM),
        space=Space({"TILE_SIZE": (16, 32, 64, 128), **WARPS_AND_STAGES}),
    )


def block_arguments(tokens, chosen, heads, kv_heads, dim):
    """A query takes its own block and some before it. An early one has too few, and names later ones."""
    own, blocks = torch.arange(tokens)[:, None, None] // KEY_BLOCK, torch.arange(tokens // KEY_BLOCK + chosen)
    scores = torch.rand(tokens, kv_heads, len(blocks)) + (blocks == own) - (blocks > own).float()
    return {
        "q": normal(1, tokens, heads, dim),
        "k": normal(1, tokens, kv_heads, dim),
        "v": normal(1, tokens, kv_heads, dim),
        "block_indices": integers(scores.topk(chosen).indices.sort().values[None]),
        "block_counts": chosen,
        "block_size": KEY_BLOCK,
        "scale": dim**-0.5,
    }


def block_sparse(tokens, chosen, heads, kv_heads, dim):
    pairs = sum(min(at // KEY_BLOCK, chosen - 1) * KEY_BLOCK + at % KEY_BLOCK + 1 for at in range(tokens))
    return Case(
        name="block_sparse_attention",
        file=FLA_OPS / "nsa/parallel.py",
        launcher="parallel_nsa_fwd",
        kernel="parallel_nsa_fwd_kernel",
        full=partial(block_arguments, tokens, chosen, heads, kv_heads, dim),
        small=partial(block_arguments, 140, 2, 16, 1, 32),
        varies=Count("tokens"),
        width="dim",
        least_bytes=4 * tokens * ((heads + kv_heads) * dim + kv_heads * chosen),
        flops=4 * pairs * heads * dim,
        space=None,
    )


CASES = [
    sparse_mla(batch=64, length=8192, chosen=2048, heads=16, rank=512),  # DeepSeek-V3.2 on one of eight ranks
    block_sparse(
        tokens=4096, chosen=16, heads=64, kv_heads=4, dim=128
    ),  # The heads and blocks of NSA's paper
]
