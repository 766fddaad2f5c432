"""The two products of low-rank adapters, in a batch whose sequences each have their own."""

from functools import partial

import torch
from shipping.case import SGLANG_OPS, WARPS_AND_STAGES, Case, Space
from shipping.data import integers, normal, starts, uniform
from shipping.sizes import Lengths
from triton import cdiv

RANK, QKV = 16, 3


def batch_arguments(lengths):
    batch = len(lengths)
    return {
        "use_cuda_graph": False,
        "bs": batch,
        "num_segments": batch,
        "seg_indptr": starts(lengths),
        "weight_indices": integers(torch.randperm(batch)),
        "lora_ranks": integers([RANK] * batch),
        "scalings": uniform(0.5, 2, batch),
        "max_len": max(lengths),
        "seg_lens": integers(lengths),
    }


def wrap_batch(load, plain):
    record = load(SGLANG_OPS.parents[1] / "srt/lora/utils.py", "LoRABatchInfo")
    others = {name: value for name, value in plain.items() if name not in record.__annotations__}
    return others | {"batch_info": record(**{name: plain[name] for name in plain.keys() - others})}


def shrink_arguments(lengths, hidden):
    weights = normal(len(lengths), QKV * RANK, hidden) * hidden**-0.5
    return {
        "x": normal(sum(lengths), hidden),
        "weights": weights,
        "stack_num": QKV,
        **batch_arguments(lengths),
    }


def expand_arguments(lengths, hidden):
    return {
        "x": normal(sum(lengths), RANK),
        "weights": normal(len(lengths), hidden, RANK) * RANK**-0.5,
        "base_output": normal(sum(lengths), hidden),
        **batch_arguments(lengths),
    }


def tiles(lengths, columns, values):
    def grid(meta):
        return cdiv(max(lengths), meta["BLOCK_S"]) * cdiv(columns, meta["BLOCK_N"]), len(lengths)

    return Space({"BLOCK_S": (16, 32, 64, 128), **values, **WARPS_AND_STAGES}, grid=grid)


def lora_shrink(lengths, hidden):
    tokens, columns = sum(lengths), QKV * RANK
    return Case(
        name="lora_shrink",
        file=SGLANG_OPS / "lora/dense/sgemm_lora_a.py",
        launcher="sgemm_lora_a_fwd",
        kernel="_sgemm_lora_a_kernel",
        full=partial(shrink_arguments, lengths, hidden),
        small=partial(shrink_arguments, (37, 20), 320),
        varies=Lengths(passes_longest=True),
        width="hidden",
        wrap=wrap_batch,
        least_bytes=2 * (tokens * (hidden + columns) + len(lengths) * columns * hidden),
        flops=2 * tokens * columns * hidden,
        space=tiles(lengths, columns, {"BLOCK_N": (16, 32, 64), "BLOCK_K": (64, 128, 256)}),
    )


def lora_expand(lengths, hidden):
    tokens = sum(lengths)
    return Case(
        name="lora_expand",
        file=SGLANG_OPS / "lora/dense/sgemm_lora_b.py",
        launcher="sgemm_lora_b_fwd",
        kernel="_sgemm_lora_b_kernel",
        full=partial(expand_arguments, lengths, hidden),
        small=partial(expand_arguments, (37, 20), 320),
        varies=Lengths(passes_longest=True),
        width="hidden",
        writes=("base_output",),
        wrap=wrap_batch,
        least_bytes=2 * (tokens * (2 * hidden + RANK) + len(lengths) * RANK * hidden),
        flops=2 * tokens * RANK * hidden,
        space=tiles(lengths, hidden, {"BLOCK_N": (64, 128, 256, 512)}),
    )


# Llama-3-8B on eight prompts: before its QKV projection, and after its output projection.
CASES = [lora_shrink(range(576, 1600, 128), hidden=4096), lora_expand(range(576, 1600, 128), hidden=4096)]
