"""From logits to probabilities. The hot kernel is the second of the launcher's two passes."""

from functools import partial

import torch
from shipping.case import SGLANG_OPS, Case, Space
from shipping.data import normal, uniform
from shipping.sizes import Count
from triton import cdiv


def softmax_arguments(rows, vocabulary):
    return {
        "logits": 3 * normal(rows, vocabulary, dtype=torch.float32),
        "temperatures": uniform(0.6, 1.2, rows, 1),
    }


def sampling_softmax(rows, vocabulary):
    return Case(
        name="sampling_softmax",
        file=SGLANG_OPS / "sampling/softmax_triton.py",
        launcher="temperature_softmax",
        kernel="_normalize_kernel",
        full=partial(softmax_arguments, rows, vocabulary),
        small=partial(softmax_arguments, 3, 5000),
        varies=Count("rows"),
        width="vocabulary",
        least_bytes=8 * rows * vocabulary,
        flops=5 * rows * vocabulary,
        dtype=torch.float32,
        space=Space(
            {"BLOCK": (512, 1024, 2048, 4096, 8192, 16384), "num_warps": (1, 2, 4, 8, 16, 32)},
            grid=lambda meta: (len(meta["logits"]), cdiv(meta["vocab_size"], meta["BLOCK"])),
            is_sensible=lambda config: 4 <= config["BLOCK"] // (32 * config["num_warps"]) <= 64,
        ),
    )


CASES = [sampling_softmax(rows=128, vocabulary=151936)]  # Qwen3
