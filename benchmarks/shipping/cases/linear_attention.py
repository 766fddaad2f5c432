"""The output step of the chunked gated delta rule. The chunk is no knob: the states are stored by it."""

from functools import partial
from itertools import accumulate

import torch
from shipping.case import SGLANG_OPS, Case, Space
from shipping.data import integers, normal, uniform
from shipping.sizes import Lengths
from triton import cdiv

CHUNK, DIM = 64, 128


def chunk_arguments(lengths, key_heads, heads):
    tokens = sum(lengths)
    chunks = [(row, index) for row, length in enumerate(lengths) for index in range(cdiv(length, CHUNK))]
    sizes = [min(CHUNK, lengths[row] - index * CHUNK) for row, index in chunks]
    log_decays = uniform(-0.1, 0, tokens, heads)
    return {
        "q": normal(1, tokens, key_heads, DIM),
        "k": normal(1, tokens, key_heads, DIM) * DIM**-0.5,
        "v": normal(1, tokens, heads, DIM),
        "h": normal(1, len(chunks), heads, DIM, DIM),
        "g": torch.cat([part.cumsum(0) for part in log_decays.split(sizes)])[None],
        "cu_seqlens": integers([0, *accumulate(lengths)]),
        "chunk_size": CHUNK,
        "chunk_indices": integers(chunks),
    }


def chunk_output(lengths, key_heads, heads):
    tokens, chunks = sum(lengths), sum(cdiv(length, CHUNK) for length in lengths)
    return Case(
        name="chunk_output",
        file=SGLANG_OPS / "attention/fla/chunk_o.py",
        launcher="chunk_fwd_o",
        kernel="chunk_fwd_kernel_o",
        full=partial(chunk_arguments, lengths, key_heads, heads),
        small=partial(chunk_arguments, (70, 13), 1, 2),
        varies=Lengths(),
        width="heads",
        least_bytes=4 * tokens * ((key_heads + heads) * DIM + heads) + 2 * chunks * heads * DIM * DIM,
        flops=2 * tokens * heads * DIM * (DIM + CHUNK + 1),
        space=Space(
            {"BK": (32, 64, 128), "BV": (32, 64, 128), "num_warps": (2, 4, 8), "num_stages": (1, 2, 3, 4)}
        ),
    )


# Qwen3-Next-80B-A3B, on a batch of 8,192 prompt tokens.
CASES = [chunk_output(lengths=(3000, 2200, 1800, 1192), key_heads=16, heads=32)]
