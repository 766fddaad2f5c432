"""The first GEMM of a mixture of experts. The row tile is no knob: the routes are padded to it."""

from functools import partial

import torch
import triton.language as tl
from shipping.case import SGLANG_OPS, Case, Space, fills_registers
from shipping.data import (
    FP8,
    choose_experts,
    integers,
    mxfp8,
    mxfp8_bytes,
    normal,
    sort_routes,
    uniform,
    zeros,
)
from shipping.sizes import Count
from triton import cdiv

ROUTE_BLOCK = 64
FUSED_MOE_CONFIG = {
    "BLOCK_SIZE_M": ROUTE_BLOCK,
    "BLOCK_SIZE_N": 128,
    "BLOCK_SIZE_K": 64,
    "GROUP_SIZE_M": 1,
    "num_warps": 4,
    "num_stages": 3,
}
"""The launcher takes its config from its caller. SGLang's H100 table gives this for the case's shape."""


def grouped_arguments(tokens, top_k, experts, n, k):
    (a, a_scale), (w, w_scale) = mxfp8(tokens, k), mxfp8(experts, n, k)
    return {
        "a_q": a,
        "a_scale": a_scale,
        "w": w,
        "w_scale": w_scale,
        **sort_routes(choose_experts(tokens, experts, top_k), experts, ROUTE_BLOCK),
        "num_valid_tokens": tokens * top_k,
        "top_k": top_k,
        "block_m": ROUTE_BLOCK,
        "out_dtype": torch.bfloat16,
        "a_div": top_k,
    }


def mxfp8_grouped(tokens, top_k, experts, n, k):
    return Case(
        name="mxfp8_grouped",
        file=SGLANG_OPS / "moe/mxfp8_moe_amd_gfx95.py",
        launcher="_grouped_gemm_mxfp8",
        kernel="_mxfp8_grouped_gemm_kernel",
        full=partial(grouped_arguments, tokens, top_k, experts, n, k),
        small=partial(grouped_arguments, 13, 2, 3, 200, 512),
        varies=Count("tokens"),
        width="k",
        least_bytes=mxfp8_bytes((tokens + experts * n) * k) + 2 * tokens * top_k * n,
        flops=2 * tokens * top_k * n * k,
        dtype=FP8,
        space=Space(
            {
                "BLOCK_N": (32, 64, 128, 256),
                "BLOCK_K": (32, 64, 128, 256),
                "num_warps": (4, 8),
                "num_stages": (2, 3, 4),
            },
            grid=lambda meta: (len(meta["expert_ids_ptr"]), cdiv(meta["N"], meta["BLOCK_N"])),
        ),
        baseline=1.87,
    )


def fused_arguments(tokens, top_k, experts, n, k):
    chosen = choose_experts(tokens, experts, top_k)
    return {
        "A": normal(tokens, k),
        "B": normal(experts, n, k),
        "C": zeros(tokens * top_k, n),
        "topk_weights": uniform(0, 1, tokens, top_k),
        "topk_ids": integers(chosen),
        **sort_routes(chosen, experts, ROUTE_BLOCK),
        "top_k": top_k,
        "config": dict(FUSED_MOE_CONFIG),
        "compute_type": tl.bfloat16,
        **dict.fromkeys(["bias", "A_scale", "B_scale", "B_zp"]),
        **dict.fromkeys(["use_fp8_w8a8", "use_int8_w8a8", "use_int8_w8a16", "use_int4_w4a16"], False),
        "mul_routed_weight": False,
        "per_channel_quant": False,
    }


def fused_moe(tokens, top_k, experts, n, k):
    return Case(
        name="fused_moe",
        file=SGLANG_OPS / "moe/fused_moe_triton_kernels.py",
        launcher="invoke_fused_moe_kernel",
        kernel="fused_moe_kernel",
        full=partial(fused_arguments, tokens, top_k, experts, n, k),
        small=partial(fused_arguments, 13, 2, 3, 200, 256),
        varies=Count("tokens"),
        width="k",
        writes=("C",),
        least_bytes=2 * ((tokens + experts * n) * k + tokens * top_k * n),
        flops=2 * tokens * top_k * n * k,
        space=Space(
            {
                "BLOCK_SIZE_N": (32, 64, 128, 256),
                "BLOCK_SIZE_K": (32, 64, 128, 256),
                "GROUP_SIZE_M": (1, 16, 64),
                "num_warps": (4, 8),
                "num_stages": (2, 3, 4, 5),
            },
            is_sensible=lambda config: fills_registers(config, ROUTE_BLOCK * config["BLOCK_SIZE_N"]),
        ),
    )


CASES = [
    mxfp8_grouped(tokens=256, top_k=4, experts=32, n=1536, k=6144),
    fused_moe(tokens=1024, top_k=8, experts=128, n=1536, k=2048),  # Qwen3-30B-A3B
]
