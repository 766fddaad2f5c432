"""GEMMs on weights of 4 and 8 bits, dense and by expert."""

from functools import partial

import torch
import triton.language as tl
from shipping.case import VLLM_LAYERS, Case, Space, fills_registers
from shipping.data import FP8, choose_experts, normal, random_bytes, sort_routes, uniform, zeros
from shipping.sizes import Count
from triton import cdiv

GROUP = 128
AWQ_SPLITS = 8
MOE_CONFIG = {"BLOCK_SIZE_M": 64, "GROUP_SIZE_M": 1, "SPLIT_K": 1}
"""vLLM's default for more than 40 tokens. The launcher adds the other two tiles."""
TILES = {
    "BLOCK_SIZE_N": (32, 64, 128, 256),
    "BLOCK_SIZE_K": (32, 64, GROUP),
    "num_warps": (2, 4, 8),
    "num_stages": (2, 3, 4),
}


def awq_arguments(m, n, k):
    return {
        "input": normal(m, k, dtype=torch.float16),
        "qweight": random_bytes(k, n // 2).view(torch.int32),
        "scales": uniform(0.002, 0.01, k // GROUP, n).half(),
        "qzeros": random_bytes(k // GROUP, n // 2).view(torch.int32),
        "split_k_iters": AWQ_SPLITS,
    }


def awq_gemm(m, n, k):
    return Case(
        name="awq_gemm",
        file=VLLM_LAYERS / "quantization/awq_triton.py",
        launcher="awq_gemm_triton",
        kernel="awq_gemm_kernel",
        full=partial(awq_arguments, m, n, k),
        small=partial(awq_arguments, 13, 64, 512),
        varies=Count("m"),
        width="k",
        least_bytes=n * k // 2 + 5 * n * k // (2 * GROUP) + 2 * m * (n + k),
        flops=2 * m * n * k,
        space=Space(TILES | {"BLOCK_SIZE_M": (16, 32)}),
    )


def int8_arguments(m, n, k):
    return {
        "input": random_bytes(m, k).view(torch.int8),
        "weight": random_bytes(n, k).view(torch.int8).T,
        "scale_a": uniform(0.01, 0.02, m, 1),
        "scale_b": uniform(0.0001, 0.0002, n, 1),
        "out_dtype": torch.bfloat16,
    }


def int8_gemm(m, n, k):
    sides = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K", "BLOCK_SIZE_SCALE_A", "BLOCK_SIZE_SCALE_B")
    return Case(
        name="int8_gemm",
        file=VLLM_LAYERS / "quantization/compressed_tensors/triton_scaled_mm.py",
        launcher="triton_scaled_mm",
        kernel="scaled_mm_kernel",
        full=partial(int8_arguments, m, n, k),
        small=partial(int8_arguments, 70, 200, 384),
        varies=Count("m"),
        width="k",
        least_bytes=(m + n) * (k + 4) + 2 * m * n,
        flops=2 * m * n * k,
        dtype=FP8,  # Matrix cores take 8-bit integers at the same rate.
        space=Space(
            dict.fromkeys(sides, (64, 128, 256)) | {"num_warps": (4, 8), "num_stages": (2, 3, 4, 5)},
            is_sensible=lambda config: (
                config["BLOCK_SIZE_SCALE_A"] == config["BLOCK_SIZE_M"]
                and config["BLOCK_SIZE_SCALE_B"] == config["BLOCK_SIZE_N"]
                and fills_registers(config, config["BLOCK_SIZE_M"] * config["BLOCK_SIZE_N"])
            ),
        ),
    )


def moe_arguments(tokens, top_k, experts, n, k):
    return {
        "A": normal(tokens, k),
        "B": random_bytes(experts, n, k // 2),
        "C": zeros(tokens, top_k, n),
        "B_scale": uniform(0.002, 0.01, experts, n, cdiv(k, GROUP)).bfloat16(),
        "B_zp": None,
        "topk_weights": uniform(0, 1, tokens, top_k),
        **sort_routes(choose_experts(tokens, experts, top_k), experts, MOE_CONFIG["BLOCK_SIZE_M"]),
        "mul_routed_weight": False,
        "top_k": top_k,
        "config": dict(MOE_CONFIG),
        "compute_type": tl.bfloat16,
        "use_int8_w8a16": False,
        "use_int4_w4a16": True,
        "block_shape": [0, GROUP],
    }


def int4_moe(tokens, top_k, experts, n, k):
    return Case(
        name="int4_moe",
        file=VLLM_LAYERS / "fused_moe/fused_moe.py",
        launcher="invoke_fused_moe_wna16_triton_kernel",
        kernel="fused_moe_kernel_gptq_awq",
        full=partial(moe_arguments, tokens, top_k, experts, n, k),
        small=partial(moe_arguments, 13, 2, 3, 128, 256),
        varies=Count("tokens"),
        width="k",
        writes=("C",),
        least_bytes=experts * n * (k // 2 + 2 * k // GROUP) + 2 * tokens * (k + top_k * n),
        flops=2 * tokens * top_k * n * k,
        space=Space(TILES | {"GROUP_SIZE_M": (1, 8)}),
    )


CASES = [
    awq_gemm(m=32, n=28672, k=4096),  # Llama-3-8B's gate and up projection
    int8_gemm(m=2048, n=4096, k=14336),  # Its down projection
    int4_moe(tokens=512, top_k=8, experts=128, n=1536, k=2048),  # Qwen3-30B-A3B
]
