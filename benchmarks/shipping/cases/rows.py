"""Kernels in which a program takes one row, or one group of a row."""

from functools import partial

from shipping.case import LIGER_OPS, SGLANG_OPS, WARPS_ONLY, Case
from shipping.data import normal
from shipping.sizes import Count

QUANT_GROUP = 128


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


CASES = [group_quant(4096, 7168), token_quant(4096, 7168), swiglu(4096, 14336), rms_norm(8192, 4096)]
