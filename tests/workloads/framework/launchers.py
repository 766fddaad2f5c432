import torch
import triton
import triton.language as tl

from .nested import by_standard_bound
from .tables import by_bound, by_count


@triton.jit
def double(x, out, M, N, BLOCK_M: tl.constexpr):
    rows, columns = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None], tl.arange(0, 32)[None, :]
    inside = (rows < M) & (columns < N)
    tl.store(out + rows * N + columns, 2 * tl.load(x + rows * N + columns, inside), inside)


def nearest(x):
    (M, N), out = x.shape, torch.empty_like(x)
    configs = by_count("dense", N)
    if configs:
        config = configs[min(configs, key=lambda count: abs(count - M))]
    else:
        config = {"BLOCK_M": 16, "num_warps": 4}
    double[(triton.cdiv(M, config["BLOCK_M"]),)](x, out, M, N, **config)
    return out


def nearest_or_by_size(x):
    (M, N), out = x.shape, torch.empty_like(x)
    configs = by_count("sized", N)
    if configs:
        config = configs[min(configs, key=lambda count: abs(count - M))]
    else:
        config = {"BLOCK_M": 16 if M < 64 else 64, "num_warps": 4}
    double[(triton.cdiv(M, config["BLOCK_M"]),)](x, out, M, N, **config)
    return out


def bounded(x):
    (M, N), out = x.shape, torch.empty_like(x)
    config = by_bound(M, N)
    double[(triton.cdiv(M, config["BLOCK_M"]),)](x, out, M, N, **config)
    return out


def nested(x):
    (M, N), out = x.shape, torch.empty_like(x)
    config = by_standard_bound("NESTED", M, N)
    double[(triton.cdiv(M, config["BLOCK_M"]),)](x, out, M, N, **config)
    return out


def given(x, config):
    (M, N), out = x.shape, torch.empty_like(x)
    double[(triton.cdiv(M, config["BLOCK_M"]),)](x, out, M, N, **config)
    return out


def experts(x):
    return given(x, by_count("experts", x.shape[1])[1])
