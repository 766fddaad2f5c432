"""Random inputs in the layouts that the launchers expect."""

from itertools import accumulate

import torch
from triton import cdiv

FP8 = torch.float8_e4m3fn
MX_GROUP = 32


def normal(*shape, dtype=torch.bfloat16):
    drawn = torch.bfloat16 if dtype == FP8 else dtype
    return torch.randn(shape, dtype=drawn, device="cuda").to(dtype)


def uniform(low, high, *shape):
    return torch.empty(shape, device="cuda").uniform_(low, high)


def zeros(*shape, dtype=torch.bfloat16):
    return torch.zeros(shape, dtype=dtype, device="cuda")


def integers(values, dtype=torch.int32):
    return torch.as_tensor(values).to("cuda", dtype)


def random_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, dtype=torch.uint8, device="cuda")


def starts(lengths):
    """Of each sequence in a packed batch, and the end of the last."""
    return integers([0, *accumulate(lengths)])


def page_table(lengths, page):
    """How many pages the sequences fill, and which are each one's. They lie scattered over the cache."""
    counts = [cdiv(length, page) for length in lengths]
    rows = torch.randperm(sum(counts)).split(counts)
    return sum(counts), integers(torch.nn.utils.rnn.pad_sequence(rows, batch_first=True))


def mxfp8(*shape):
    """E4M3 values, and an E8M0 scale for each group of them."""
    scales = mx_scales(*shape)
    return normal(*shape, dtype=FP8), scales


def mx_scales(*shape):
    return random_bytes(*shape[:-1], shape[-1] // MX_GROUP, low=122, high=126)


def mxfp8_bytes(elements):
    return elements + elements // MX_GROUP


def choose_experts(tokens, experts, top_k):
    return torch.rand(tokens, experts).topk(top_k).indices


def sort_routes(chosen, experts, block):
    """Routes by expert. Each expert's are padded to whole blocks with an id past the last route."""
    routes, ids, owners = chosen.numel(), [], []
    for expert in range(experts):
        own = (chosen.flatten() == expert).nonzero().flatten().tolist()
        blocks = cdiv(len(own), block)
        ids += own + [routes] * (blocks * block - len(own))
        owners += [expert] * blocks
    # A server sizes these for the worst routing, so the grid has idle programs at its end.
    spare = cdiv(routes + experts * (block - 1), block) - len(owners)
    return {
        "sorted_token_ids": integers(ids + [routes] * (spare * block)),
        "expert_ids": integers(owners + [-1] * spare),
        "num_tokens_post_padded": integers([len(ids)]),
    }
