"""Kernels in which a program takes one row, or one group of a row."""

from functools import partial

import torch
from shipping.case import LIGER_OPS, SGLANG_OPS, WARPS_ONLY, Case, Space
from shipping.data import FP8, integers, normal, zeros
from shipping.sizes import Count
from triton import cdiv

QUANT_GROUP = 128
NORM_GROUPS = 32


def quant_arguments(rows, columns, **options):
    return {"x": normal(rows, columns), **options}


def group_quant(rows, columns):
    return Case(
        name="group_quant_int8",
        file=SGLANG_OPS / "quantization/int8_kernel.py",
        launcher="per_token_group_quant_int8",
        kernel="_per_token_group_quant_int8",
        full=partial(quant_arguments, rows, columns, group_size=QUANT_GROUP),
        small=partial(quant_arguments, 7, 3 * QUANT_GROUP, group_size=QUANT_GROUP),
        varies=Count("rows"),
        width="columns",
        least_bytes=rows * (3 * columns + 4 * columns // QUANT_GROUP),
        flops=3 * rows * columns,
        space=WARPS_ONLY,
        baseline=2.85,
    )


def token_quant(rows, columns):
    return Case(
        name="token_quant_int8",
        file=SGLANG_OPS / "quantization/int8_kernel.py",
        launcher="per_token_quant_int8",
        kernel="_per_token_quant_int8",
        full=partial(quant_arguments, rows, columns),
        small=partial(quant_arguments, 7, 300),
        varies=Count("rows"),
        width="columns",
        least_bytes=rows * (3 * columns + 4),
        flops=3 * rows * columns,
        space=WARPS_ONLY,
        baseline=1.00,
    )


def swiglu_arguments(rows, columns):
    return {"a": normal(rows, columns), "b": normal(rows, columns)}


def swiglu(rows, columns):
    return Case(
        name="swiglu",
        file=LIGER_OPS / "swiglu.py",
        launcher="swiglu_forward",
        kernel="_swiglu_forward_kernel",
        full=partial(swiglu_arguments, rows, columns),
        small=partial(swiglu_arguments, 7, 300),
        varies=Count("rows"),
        width="columns",
        least_bytes=6 * rows * columns,
        flops=5 * rows * columns,
        space=WARPS_ONLY,
        baseline=1.00,
    )


def rms_norm_arguments(rows, columns):
    return {
        "X": normal(rows, columns),
        "W": normal(columns),
        "eps": 1e-6,
        "offset": 0.0,
        "casting_mode": "llama",
        "row_mode": None,
    }


def rms_norm(rows, columns):
    return Case(
        name="rms_norm",
        file=LIGER_OPS / "rms_norm.py",
        launcher="rms_norm_forward",
        kernel="_rms_norm_forward_kernel",
        full=partial(rms_norm_arguments, rows, columns),
        small=partial(rms_norm_arguments, 7, 300),
        varies=Count("rows"),
        width="columns",
        least_bytes=4 * rows * (columns + 1) + 2 * columns,
        flops=4 * rows * columns,
        space=WARPS_ONLY,
        baseline=1.00,
    )


def group_norm_arguments(batch, channels, side):
    return {
        "X": normal(batch, channels, side, side),
        "num_channels": channels,
        "num_groups": NORM_GROUPS,
        "W": normal(channels),
        "B": normal(channels),
        "eps": 1e-5,
    }


def group_norm(batch, channels, side):
    return Case(
        name="group_norm",
        file=LIGER_OPS / "group_norm.py",
        launcher="group_norm_forward",
        kernel="_group_norm_forward_kernel",
        full=partial(group_norm_arguments, batch, channels, side),
        small=partial(group_norm_arguments, 2, 64, 5),
        varies=Count("batch"),
        width="channels",
        least_bytes=4 * channels * (batch * side * side + 1),
        flops=7 * batch * channels * side * side,
        space=Space({"BLOCK_SIZE": (1024, 2048, 4096, 8192, 16384), "num_warps": (4, 8, 16, 32)}),
    )


def rows_by_expert(capacity, experts):
    """From half of an expert's rows to nearly all."""
    return [capacity * (experts + expert) // (2 * experts) for expert in range(experts)]


def masked_arguments(capacity, experts, columns):
    return {
        "input": normal(experts, capacity, 2 * columns),
        "output": zeros(experts, capacity, columns, dtype=FP8),
        "output_scale": zeros(experts, capacity, columns // QUANT_GROUP, dtype=torch.float32),
        "quant_group_size": QUANT_GROUP,
        "masked_m": integers(rows_by_expert(capacity, experts)),
    }


def expert_swiglu_quant(capacity, experts, columns):
    elements = sum(rows_by_expert(capacity, experts)) * columns
    return Case(
        name="expert_swiglu_quant",
        file=SGLANG_OPS / "moe/ep_moe_kernels.py",
        launcher="silu_and_mul_masked_post_quant_fwd",
        kernel="_silu_and_mul_post_quant_kernel",
        full=partial(masked_arguments, capacity, experts, columns),
        small=partial(masked_arguments, 13, 4, 512),
        varies=Count("capacity"),
        width="columns",
        writes=("output", "output_scale"),
        least_bytes=5 * elements + 4 * elements // QUANT_GROUP,
        flops=8 * elements,
        space=Space(
            {"BLOCK_N": (128, 256, 512, 1024, 2048), "NUM_STAGE": (1, 2, 4, 6), "num_warps": (1, 2, 4, 8)},
            grid=lambda meta: (cdiv(columns, meta["BLOCK_N"]), 32, experts),
        ),
    )


CASES = [
    group_quant(4096, 7168),
    token_quant(4096, 7168),
    swiglu(4096, 14336),
    rms_norm(8192, 4096),
    group_norm(batch=8, channels=640, side=64),  # SDXL's UNet, on images of 1024 x 1024
    expert_swiglu_quant(capacity=1024, experts=8, columns=2048),  # DeepSeek-V3 on one of 32 ranks
]
