"""From logits to probabilities, to log-probabilities, and to the likeliest tokens."""

from functools import partial

import torch
from shipping.case import AITER_OPS, SGLANG_OPS, VLLM, WARPS_AND_STAGES, Case, Space
from shipping.data import normal, uniform
from shipping.sizes import Count
from triton import cdiv


def softmax_arguments(rows, vocabulary):
    return {
        "logits": 3 * normal(rows, vocabulary, dtype=torch.float32),
        "temperatures": uniform(0.6, 1.2, rows, 1),
    }


def sampling_softmax(rows, vocabulary):
    """The hot kernel is the second of the launcher's two passes."""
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


def logprob_arguments(rows, wanted, vocabulary):
    return {
        "logits": 3 * normal(rows, vocabulary, dtype=torch.float32),
        "token_ids": torch.randint(vocabulary, (rows, wanted), device="cuda"),
    }


def token_logprobs(rows, wanted, vocabulary):
    return Case(
        name="token_logprobs",
        file=VLLM / "v1/worker/gpu/sample/logprob.py",
        launcher="compute_token_logprobs",
        kernel="_topk_log_softmax_kernel",
        full=partial(logprob_arguments, rows, wanted, vocabulary),
        small=partial(logprob_arguments, 3, wanted, 5000),
        varies=Count("rows"),
        width="vocabulary",
        least_bytes=rows * (4 * vocabulary + 12 * wanted),
        flops=4 * rows * vocabulary,
        dtype=torch.float32,
        space=Space(
            {"BLOCK_SIZE": (1024, 2048, 4096, 8192, 16384, 32768), "num_warps": (4, 8, 16, 32)},
            is_sensible=lambda config: 4 <= config["BLOCK_SIZE"] // (32 * config["num_warps"]) <= 64,
        ),
    )


def top_k_arguments(rows, k, vocabulary):
    return {"x": 3 * normal(rows, vocabulary, dtype=torch.float32), "k": k}


def top_k(rows, k, vocabulary):
    return Case(
        name="top_k",
        file=AITER_OPS / "topk.py",
        launcher="topk",
        kernel="topk_stage1_kernel",
        full=partial(top_k_arguments, rows, k, vocabulary),
        small=partial(top_k_arguments, 3, 4, 3000),
        varies=Count("rows"),
        width="vocabulary",
        least_bytes=rows * (4 * vocabulary + 12 * k),
        flops=rows * vocabulary,
        dtype=torch.float32,
        space=Space(WARPS_AND_STAGES),  # The chunk sizes the buffers of the second stage.
    )


CASES = [
    sampling_softmax(rows=128, vocabulary=151936),  # Qwen3
    token_logprobs(rows=128, wanted=6, vocabulary=151936),
    top_k(rows=128, k=8, vocabulary=128256),  # Llama 3
]
