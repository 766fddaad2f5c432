"""Every case by name, and the groups whose means are stated apart."""

from shipping.cases import (
    attention,
    delta_rule,
    gemm,
    integer_gemm,
    linear_attention,
    lora,
    moe,
    mxfp4,
    paged_attention,
    rope,
    rows,
    sampling,
    sparse_attention,
    state_space,
)

_MODULES = (
    *(attention, paged_attention, sparse_attention, linear_attention, delta_rule, state_space),
    *(gemm, integer_gemm, moe, mxfp4, lora, rows, rope, sampling),
)
CASES = {case.name: case for module in _MODULES for case in module.CASES}

GROUPS = {
    "first": (
        *("mxfp8_prefill", "mxfp8_decode", "mxfp8_grouped", "prefill_attention", "merge_state"),
        *("group_quant_int8", "token_quant_int8", "swiglu", "rms_norm", "block_fp8_gemm"),
        *("fused_moe", "decode_attention", "rope", "chunk_output", "sampling_softmax"),
    ),
    "developed-on": (
        *("unified_prefill", "unified_decode", "state_update", "delta_chunked", "delta_recurrent"),
        *("matmul_ogs_up", "matmul_ogs_down"),
    ),
    "set-aside": (
        *("extend_attention", "sparse_mla", "chunk_scan", "awq_gemm", "mxfp4_quant"),
        *("lora_shrink", "lora_expand", "group_norm", "token_logprobs", "top_k"),
    ),
}
GROUPS["others"] = tuple(name for name in CASES if not any(name in group for group in GROUPS.values()))
