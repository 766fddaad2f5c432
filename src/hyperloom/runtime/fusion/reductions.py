"""ATen's operators that reduce the last axis, in terms of four that a graph has.

As on a GPU, each works in fp32, and the caller rounds its results once. A kernel takes its names from here.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

Arguments = dict[str, Any]


def expand(name: str, arguments: Arguments) -> tuple[Any, ...]:
    """The results, in which the last axis is kept."""
    source = next(iter(arguments.values()))
    return _FORMS[name](source.to(arguments.get("dtype") or source.dtype).float(), arguments)


def _affine(normed: Any, arguments: Arguments) -> Any:
    weight, bias = arguments["weight"], arguments.get("bias")
    if bias is None:
        return normed if weight is None else normed * weight.float()
    return normed + bias.float() if weight is None else torch.addcmul(bias.float(), normed, weight.float())


def _layer_norm(x: Any, arguments: Arguments) -> tuple[Any, ...]:
    mean = x.mean(-1, keepdim=True)
    centred = x - mean
    variance = (centred * centred).mean(-1, keepdim=True)
    rstd = torch.rsqrt(variance + arguments["eps"])
    return _affine(centred * rstd, arguments), mean, rstd


def _rms_norm(x: Any, arguments: Arguments) -> tuple[Any, ...]:
    eps = torch.finfo(torch.float32).eps if arguments["eps"] is None else arguments["eps"]
    mean_square = (x * x).mean(-1, keepdim=True)
    rstd = torch.rsqrt(mean_square + eps)
    return _affine(x * rstd, arguments), rstd


def _var_mean(x: Any, arguments: Arguments) -> tuple[Any, ...]:
    correction = arguments.get("correction", arguments.get("unbiased"))
    mean = x.mean(-1, keepdim=True)
    centred = x - mean
    freedom = max(0, x.shape[-1] - (1 if correction is None else correction))
    return (centred * centred).sum(-1, keepdim=True) / freedom, mean


def _softmax(x: Any, arguments: Arguments) -> tuple[Any, ...]:
    peak = x.amax(-1, keepdim=True)
    weights = torch.exp(x - peak)
    return weights / weights.sum(-1, keepdim=True), peak


def _safe_softmax(x: Any, arguments: Arguments) -> tuple[Any, ...]:
    shares, peak = _softmax(x, arguments)
    return (shares.masked_fill(peak == -math.inf, 0.0),)


def _log_softmax(x: Any, arguments: Arguments) -> tuple[Any, ...]:
    shifted = x - x.amax(-1, keepdim=True)
    return (shifted - shifted.exp().sum(-1, keepdim=True).log(),)


def _norm(x: Any, arguments: Arguments) -> tuple[Any, ...]:
    if arguments["ord"] == 2:
        return ((x * x).sum(-1, keepdim=True).sqrt(),)
    return (x.abs().sum(-1, keepdim=True) if arguments["ord"] == 1 else x.abs().amax(-1, keepdim=True),)


def _with_place(x: Any, extreme: Any) -> tuple[Any, ...]:
    places = torch.arange(x.shape[-1], dtype=torch.int32, device=x.device)
    return extreme, places.masked_fill((x != extreme) & (x == x), x.shape[-1]).amin(-1, keepdim=True)


_FORMS: dict[str, Callable[[Any, Arguments], tuple[Any, ...]]] = {
    "sum": lambda x, _: (x.sum(-1, keepdim=True),),
    "mean": lambda x, _: (x.mean(-1, keepdim=True),),
    "amax": lambda x, _: (x.amax(-1, keepdim=True),),
    "amin": lambda x, _: (x.amin(-1, keepdim=True),),
    "max": lambda x, _: _with_place(x, x.amax(-1, keepdim=True)),
    "min": lambda x, _: _with_place(x, x.amin(-1, keepdim=True)),
    "var": _var_mean,
    "var_mean": _var_mean,
    "std": lambda x, arguments: (_var_mean(x, arguments)[0].sqrt(),),
    "linalg_vector_norm": _norm,
    "native_layer_norm": _layer_norm,
    "_fused_rms_norm": _rms_norm,
    "_softmax": _softmax,
    "_safe_softmax": _safe_softmax,
    "_log_softmax": _log_softmax,
}
