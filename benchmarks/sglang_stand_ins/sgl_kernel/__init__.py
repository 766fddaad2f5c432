"""SGLang's compiled operators in plain torch, as far as a bf16 Qwen3-MoE needs them."""

import one_rank  # noqa: F401
import torch
from absent import stand_in
from torch.nn.functional import rms_norm

stand_in(__name__, ["utils", "kvcacheio", "quantization"])


def is_arch_support_pdl():
    return torch.cuda.get_device_capability() >= (9, 0)


def rmsnorm(x, weight, eps):
    return rms_norm(x, weight.shape, weight, eps)


def fused_add_rmsnorm(x, residual, weight, eps):
    residual += x
    x.copy_(rmsnorm(residual, weight, eps))


def moe_align_block_size(chosen, buckets, block, slots, block_experts, padded_count, *_):
    """Bucket 0 is for the expert -1, which is on another rank."""
    bucket, pair = (chosen.flatten() + 1).sort(stable=True)
    counts = bucket.new_zeros(buckets).index_add_(0, bucket, torch.ones_like(bucket))
    padding = -counts % block
    padding_before, ends = padding.cumsum(0) - padding, (counts + padding).cumsum(0)
    slots.fill_(len(pair))
    slots[torch.arange(len(pair), device=pair.device) + padding_before[bucket]] = pair.int()
    starts = block * torch.arange(len(block_experts), device=pair.device)
    block_experts.copy_(torch.bucketize(starts, ends[:-1], right=True) - 1)
    padded_count.copy_(ends[-1])


def moe_sum_reduce(products, out, scale):
    torch.sum(products, dim=1, out=out)
    if scale not in (None, 1):
        out *= scale


def weak_ref_tensor(tensor):
    """A strong one only keeps graphs from sharing their memory, of which 4 layers need little."""
    return tensor.detach()
