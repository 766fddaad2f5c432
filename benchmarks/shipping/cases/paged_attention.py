"""Softmax attention over a cache of keys and values that is kept in pages."""

from functools import partial

import torch
import triton.language as tl
from shipping.case import AITER_OPS, SGLANG_OPS, VLLM, WARPS_AND_STAGES, Case, Space, fills_registers
from shipping.data import integers, normal, page_table, starts, zeros
from shipping.sizes import Lengths
from triton import cdiv

PAGE = 16
SEGMENTS, LEAST_PROGRAMS = 16, 128
"""vLLM splits a decode into so many segments, if it would have no more than so many programs."""
TILES = {
    "BLOCK_M": (32, 64, 128, 256),
    "BLOCK_N": (32, 64, 128),
    "num_warps": (4, 8),
    "num_stages": (1, 2, 3),
}


def attention_work(queries, keys, heads, kv_heads, dim):
    """Each sequence's queries are its last tokens."""
    pairs = sum(new * (2 * total - new + 1) // 2 for new, total in zip(queries, keys, strict=True))
    return {
        "least_bytes": 4 * (sum(queries) * heads + sum(keys) * kv_heads) * dim,
        "flops": 4 * pairs * heads * dim,
    }


def unified_arguments(lengths, is_decode, heads, kv_heads, dim):
    queries, threshold = [1] * len(lengths) if is_decode else lengths, LEAST_PROGRAMS // kv_heads
    pages, table = page_table(lengths, PAGE)
    return {
        "q": normal(sum(queries), heads, dim),
        "k": normal(pages, PAGE, kv_heads, dim),
        "v": normal(pages, PAGE, kv_heads, dim),
        "out": zeros(sum(queries), heads, dim),
        "cu_seqlens_q": starts(queries),
        "max_seqlen_q": max(queries),
        "seqused_k": integers(lengths),
        "max_seqlen_k": max(lengths),
        "softmax_scale": dim**-0.5,
        "causal": True,
        "window_size": (-1, -1),
        "block_table": table,
        "softcap": 0,
        **dict.fromkeys(["q_descale", "k_descale", "v_descale"]),
        "seq_threshold_3D": threshold,
        "num_par_softmax_segments": SEGMENTS,
        "softmax_segm_output": zeros(threshold, heads, SEGMENTS, dim, dtype=torch.float32),
        "softmax_segm_max": zeros(threshold, heads, SEGMENTS, dtype=torch.float32),
        "softmax_segm_expsum": zeros(threshold, heads, SEGMENTS, dtype=torch.float32),
    }


def unified(name, kernel, space, lengths, is_decode, heads=32, kv_heads=8, dim=128):
    return Case(
        name=name,
        file=VLLM / "v1/attention/ops/triton_unified_attention.py",
        launcher="unified_attention",
        kernel=kernel,
        full=partial(unified_arguments, lengths, is_decode, heads, kv_heads, dim),
        small=partial(unified_arguments, (37, 70), is_decode, 4, 1, 64),
        varies=Lengths(passes_longest=True),
        width="dim",
        writes=("out",),
        scratch=("softmax_segm_output", "softmax_segm_max", "softmax_segm_expsum"),
        **attention_work([1] * len(lengths) if is_decode else lengths, lengths, heads, kv_heads, dim),
        space=space,
    )


UNIFIED_PREFILL = Space(
    {"BLOCK_M": (16, 32, 64, 128), "BLOCK_Q": (4, 8, 16, 32), "TILE_SIZE": (32, 64, 128), **WARPS_AND_STAGES},
    grid=lambda meta: (
        len(meta["query_ptr"]) // meta["BLOCK_Q"] + meta["num_seqs"],
        meta["key_cache_ptr"].shape[2],
    ),
    is_sensible=lambda config: (
        config["BLOCK_M"] == 4 * config["BLOCK_Q"] and fills_registers(config, config["BLOCK_M"] * 128)
    ),
)
"""For four heads of 128 to a KV head."""


def prefix_arguments(lengths, cached, heads, kv_heads, dim):
    tokens, totals = sum(lengths), [cached + length for length in lengths]
    pages, table = page_table(totals, PAGE)
    return {
        "q": normal(tokens, heads, dim),
        "k": normal(tokens, kv_heads, dim),
        "v": normal(tokens, kv_heads, dim),
        "o": zeros(tokens, heads, dim),
        "kv_cache_dtype": "auto",
        "k_cache": normal(pages, kv_heads, dim // 8, PAGE, 8),
        "v_cache": normal(pages, kv_heads, dim, PAGE),
        "b_loc": table,
        "b_start_loc": starts(lengths),
        "b_seq_len": integers(totals),
        "max_seq_len": max(totals),
        "max_input_len": max(lengths),
        "k_scale": torch.ones((), device="cuda"),
        "v_scale": torch.ones((), device="cuda"),
    }


def prefix_prefill(lengths, cached, heads, kv_heads, dim):
    return Case(
        name="prefix_prefill",
        file=VLLM / "v1/attention/ops/prefix_prefill.py",
        launcher="context_attention_fwd",
        kernel="_fwd_kernel",
        full=partial(prefix_arguments, lengths, cached, heads, kv_heads, dim),
        small=partial(prefix_arguments, (37, 150), 48, 2, 1, 64),
        varies=Lengths(passes_longest=True),
        width="dim",
        writes=("o",),
        **attention_work(lengths, [cached + length for length in lengths], heads, kv_heads, dim),
        space=Space(
            TILES | {"num_unroll_cache": (1, 2, 4)},
            is_sensible=lambda config: fills_registers(config, config["BLOCK_M"] * dim),
        ),
    )


def extend_arguments(lengths, cached, heads, kv_heads, dim):
    tokens, slots = sum(lengths), cached * len(lengths)
    return {
        "q_extend": normal(tokens, heads, dim),
        "k_extend": normal(tokens, kv_heads, dim),
        "v_extend": normal(tokens, kv_heads, dim),
        "o_extend": zeros(tokens, heads, dim),
        "k_buffer": normal(slots, kv_heads, dim),
        "v_buffer": normal(slots, kv_heads, dim),
        "qo_indptr": starts(lengths),
        "kv_indptr": starts([cached] * len(lengths)),
        "kv_indices": integers(torch.randperm(slots), torch.int64),
        "custom_mask": None,
        "is_causal": True,
        "mask_indptr": None,
        "max_len_extend": max(lengths),
        "k_scale": 1.0,
        "v_scale": 1.0,
        "sinks": normal(heads),
    }


def extend_attention(lengths, cached, heads, kv_heads, dim):
    return Case(
        name="extend_attention",
        file=SGLANG_OPS / "attention/extend_attention.py",
        launcher="extend_attention_fwd",
        kernel="_fwd_kernel",
        full=partial(extend_arguments, lengths, cached, heads, kv_heads, dim),
        small=partial(extend_arguments, (37, 150), 70, 2, 1, 64),
        varies=Lengths(passes_longest=True),
        width="dim",
        writes=("o_extend",),
        **attention_work(lengths, [cached + length for length in lengths], heads, kv_heads, dim),
        space=Space(
            TILES | {"BLOCK_N_PREFIX": (32, 64, 128)},
            grid=lambda meta: (len(lengths), heads, cdiv(max(lengths), meta["BLOCK_M"])),
            is_sensible=lambda config: fills_registers(config, config["BLOCK_M"] * dim),
        ),
    )


def paged_decode_arguments(lengths, heads, kv_heads, dim):
    pages, table = page_table(lengths, PAGE)
    return {
        "output": zeros(len(lengths), heads, dim),
        "query": normal(len(lengths), heads, dim),
        "key_cache": normal(pages, kv_heads, PAGE, dim),
        "value_cache": normal(pages, kv_heads, PAGE, dim),
        "seq_lens": integers(lengths),
        "block_tables": table,
        "attn_scale": dim**-0.5,
        "max_seq_len": max(lengths),
        "compute_type": tl.bfloat16,
        "k_scale": torch.ones(1),  # The launcher reads these on the host.
        "v_scale": torch.ones(1),
    }


def paged_decode(lengths, heads, kv_heads, dim):
    return Case(
        name="paged_decode",
        file=AITER_OPS / "pa_decode.py",
        launcher="paged_attention_decode",
        kernel="_paged_attn_decode_v2_w_dot_kernel",
        full=partial(paged_decode_arguments, lengths, heads, kv_heads, dim),
        small=partial(paged_decode_arguments, (37, 1100), 4, 1, 64),
        varies=Lengths(passes_longest=True),
        width="dim",
        writes=("output",),
        **attention_work([1] * len(lengths), lengths, heads, kv_heads, dim),
        space=Space(WARPS_AND_STAGES),
    )


CASES = [
    # Llama-3-8B. Two launches share the decode's tile, so autotune cannot vary it.
    unified("unified_prefill", "kernel_unified_attention_2d", UNIFIED_PREFILL, (2048, 2048), False),
    unified(
        "unified_decode", "kernel_unified_attention_3d", Space(WARPS_AND_STAGES), range(2000, 6000, 250), True
    ),
    prefix_prefill(lengths=(512, 384, 640, 512), cached=2048, heads=28, kv_heads=4, dim=128),  # Qwen2.5-7B
    extend_attention(lengths=(1024, 768, 1280, 1024), cached=1024, heads=64, kv_heads=8, dim=64),  # gpt-oss
    # Llama-3-70B on one of four ranks.
    paged_decode(lengths=range(4000, 12000, 500), heads=16, kv_heads=2, dim=128),
]
