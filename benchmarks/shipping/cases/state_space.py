"""Mamba-2's convolution, its scan of a prompt, and its decode step."""

from functools import partial

import torch
from shipping.case import SGLANG_OPS, VLLM_LAYERS, WARPS_AND_STAGES, Case, Space
from shipping.data import integers, normal, starts, uniform, zeros
from shipping.sizes import Count, Lengths
from triton import cdiv

DIM, STATE, TAPS = 64, 128, 4


def update_arguments(batch, slots, heads, groups):
    """As in vLLM's layer, a head's one value of `dt`, `A`, `D` and the bias is expanded."""
    return {
        "state": normal(max(slots, batch), heads, DIM, STATE),
        "x": normal(batch, heads, DIM),
        "dt": normal(batch, heads, 1).expand(-1, -1, DIM),
        "A": uniform(-2, -0.5, heads, 1, 1).expand(-1, DIM, STATE),
        "B": normal(batch, groups, STATE),
        "C": normal(batch, groups, STATE),
        "D": normal(heads, 1).expand(-1, DIM),
        "dt_bias": normal(heads, 1).expand(-1, DIM),
        "dt_softplus": True,
        "state_batch_indices": integers(torch.randperm(max(slots, batch))[:batch]),
        "out": zeros(batch, heads, DIM),
    }


def state_update(batch, slots, heads, groups):
    return Case(
        name="state_update",
        file=VLLM_LAYERS / "mamba/ops/mamba_ssm.py",
        launcher="selective_state_update",
        kernel="_selective_scan_update_kernel",
        full=partial(update_arguments, batch, slots, heads, groups),
        small=partial(update_arguments, 3, 5, 2, 1),
        varies=Count("batch"),
        width="heads",
        writes=("state", "out"),
        least_bytes=4 * batch * (heads * DIM * (STATE + 1) + groups * STATE),
        flops=5 * batch * heads * DIM * STATE,
        space=Space({"BLOCK_SIZE_M": (4, 8, 16, 32, 64), "num_warps": (1, 2, 4, 8, 16)}),
    )


def scan_arguments(tokens, chunk, heads, groups):
    chunks = cdiv(tokens, chunk)
    steps = uniform(0.001, 0.1, heads, chunks, chunk)
    return {
        "cb": normal(chunks, groups, chunk, chunk, dtype=torch.float32),
        "x": normal(tokens, heads, DIM),
        "dt": steps,
        "dA_cumsum": -steps.cumsum(-1),
        "C": normal(tokens, groups, STATE),
        "states": normal(chunks, heads, DIM, STATE),
        "cu_chunk_seqlens": integers([*range(0, tokens, chunk), tokens]),
        "out": zeros(tokens, heads, DIM),
        "seq_idx": integers([0] * chunks),
        "D": normal(heads),
    }


def chunk_scan(tokens, chunk, heads, groups):
    states, causal_pairs = (cdiv(tokens, chunk) - 1) * heads * DIM * STATE, tokens * (chunk + 1) // 2
    return Case(
        name="chunk_scan",
        file=VLLM_LAYERS / "mamba/ops/ssd_chunk_scan.py",
        launcher="_chunk_scan_fwd",
        kernel="_chunk_scan_fwd_kernel",
        full=partial(scan_arguments, tokens, chunk, heads, groups),
        small=partial(scan_arguments, 150, 64, 2, 1),
        varies=Count("tokens"),
        width="heads",
        writes=("out",),
        least_bytes=tokens * (4 * heads * (DIM + 2) + 2 * groups * STATE)
        + 2 * states
        + 4 * groups * causal_pairs,
        flops=2 * (states * chunk + causal_pairs * heads * DIM),
        space=None,
    )


def conv_arguments(lengths, channels):
    batch = len(lengths)
    return {
        "x": normal(sum(lengths), channels).T,
        "weight": normal(channels, TAPS),
        "bias": normal(channels),
        "conv_states": normal(2 * batch, channels, TAPS - 1),
        "query_start_loc": starts(lengths),
        "seq_lens_cpu": list(lengths),
        "cache_indices": integers(torch.randperm(2 * batch)[:batch]),
        "has_initial_state": integers(torch.arange(batch) % 2, torch.bool),
    }


def causal_conv(lengths, channels):
    return Case(
        name="causal_conv",
        file=SGLANG_OPS / "mamba/causal_conv1d_triton.py",
        launcher="causal_conv1d_fn",
        kernel="_causal_conv1d_fwd_kernel",
        full=partial(conv_arguments, lengths, channels),
        small=partial(conv_arguments, (37, 20), 300),
        varies=Lengths(),
        width="channels",
        writes=("conv_states",),
        least_bytes=2 * channels * (2 * sum(lengths) + TAPS + 1 + len(lengths) * (TAPS - 1)),
        flops=(2 * TAPS + 4) * sum(lengths) * channels,
        space=Space({"BLOCK_M": (8, 16, 32, 64), "BLOCK_N": (128, 256, 512, 1024), **WARPS_AND_STAGES}),
    )


# Nemotron-H-8B
CASES = [
    state_update(batch=64, slots=256, heads=128, groups=8),
    chunk_scan(tokens=4096, chunk=128, heads=128, groups=8),
    causal_conv(lengths=(1500, 1100, 900, 596), channels=10240),
]
