"""Dense GEMMs on 8-bit floats."""

from functools import partial

import torch
from shipping.case import SGLANG_OPS, Case, Space, fills_registers
from shipping.data import FP8, mxfp8, mxfp8_bytes, normal, uniform
from shipping.sizes import Count
from triton import cdiv

SCALE_BLOCK = 128


def mxfp8_arguments(m, n, k):
    (x, x_scale), (w, w_scale) = mxfp8(m, k), mxfp8(n, k)
    return {"x_q": x, "x_scale": x_scale, "w": w, "w_scale": w_scale, "out_dtype": torch.bfloat16}


def mxfp8_linear(name, baseline, m, n, k, *, small_m, row_tiles, column_tiles):
    return Case(
        name=name,
        file=SGLANG_OPS / "gemm/mxfp8_amd_gfx95.py",
        launcher="_run_mxfp8_linear_kernel",
        kernel="_mxfp8_linear_kernel",
        full=partial(mxfp8_arguments, m, n, k),
        small=partial(mxfp8_arguments, small_m, 200, 512),
        varies=Count("m"),
        width="k",
        least_bytes=mxfp8_bytes((m + n) * k) + 2 * m * n,
        flops=2 * m * n * k,
        dtype=FP8,
        space=Space(
            {
                "BLOCK_M": row_tiles,
                "BLOCK_N": column_tiles,
                "BLOCK_K": (32, 64, 128, 256),
                "num_warps": (4, 8),
                "num_stages": (2, 3, 4),
            },
            grid=lambda meta: (cdiv(meta["M"], meta["BLOCK_M"]), cdiv(meta["N"], meta["BLOCK_N"])),
            is_sensible=lambda config: fills_registers(config, config["BLOCK_M"] * config["BLOCK_N"]),
        ),
        baseline=baseline,
    )


def block_fp8_arguments(m, n, k):
    return {
        "A": normal(m, k, dtype=FP8),
        "B": normal(n, k, dtype=FP8),
        "As": uniform(0.05, 0.2, m, cdiv(k, SCALE_BLOCK)),
        "Bs": uniform(0.05, 0.2, cdiv(n, SCALE_BLOCK), cdiv(k, SCALE_BLOCK)),
        "block_size": [SCALE_BLOCK, SCALE_BLOCK],
        "output_dtype": torch.bfloat16,
    }


def block_fp8_gemm(m, n, k):
    return Case(
        name="block_fp8_gemm",
        file=SGLANG_OPS / "gemm/fp8_kernel.py",
        launcher="w8a8_block_fp8_matmul_triton",
        kernel="_w8a8_block_fp8_matmul",
        full=partial(block_fp8_arguments, m, n, k),
        small=partial(block_fp8_arguments, 70, 200, 384),
        varies=Count("m"),
        width="k",
        least_bytes=(m + n) * k + 4 * (m + n // SCALE_BLOCK) * k // SCALE_BLOCK + 2 * m * n,
        flops=2 * m * n * k,
        dtype=FP8,
        space=Space(
            {
                "BLOCK_SIZE_M": (64, 128, 256),
                "BLOCK_SIZE_N": (64, 128, 256),
                "BLOCK_SIZE_K": (64, SCALE_BLOCK),  # One step takes one scale.
                "GROUP_SIZE_M": (1, 8, 32),
                "num_warps": (4, 8),
                "num_stages": (2, 3, 4, 5),
            },
            is_sensible=lambda config: fills_registers(
                config, config["BLOCK_SIZE_M"] * config["BLOCK_SIZE_N"]
            ),
        ),
    )


CASES = [
    mxfp8_linear(
        "mxfp8_prefill",
        2.02,
        4096,
        6144,
        3072,
        small_m=150,
        row_tiles=(64, 128, 256),
        column_tiles=(64, 128, 256),
    ),
    mxfp8_linear(
        "mxfp8_decode", 1.13, 64, 6144, 3072, small_m=13, row_tiles=(16, 32, 64), column_tiles=(32, 64, 128)
    ),
    # DeepSeek-V3's dense gate and up projection on one of eight ranks. SGLang ships an H100 table for it.
    block_fp8_gemm(m=1024, n=4608, k=7168),
]
