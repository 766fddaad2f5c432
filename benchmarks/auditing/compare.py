"""Whether the patched side's values agree with the shipped side's."""

import torch

SAME_WIDTH = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
TOLERANCES = {torch.bfloat16: 2**-6, torch.float16: 2**-9, torch.float32: 1e-4, torch.float64: 1e-10}
"""Of a value and of its row's typical size: a reordered sum errs by its terms, which may cancel."""
SHORTEST_ROW = 16
"""A shorter one says too little about the typical size."""
MOST_TIES = 0.05
"""The share of quantised values that may round the other way."""


def difference(shipped, patched, name):
    """None if they agree."""
    if type(shipped) is not type(patched):
        return f"{name} is a {type(patched).__name__}, not a {type(shipped).__name__}"
    if isinstance(shipped, torch.Tensor):
        return _tensor_difference(shipped, patched, name)
    if isinstance(shipped, list | tuple):
        shipped, patched = dict(enumerate(shipped)), dict(enumerate(patched))
    if not isinstance(shipped, dict):
        return None if shipped == patched else f"{name} is {patched!r}, not {shipped!r}"
    if shipped.keys() != patched.keys():
        return f"{name} has other items"
    differences = (difference(shipped[key], patched[key], f"{name}[{key!r}]") for key in shipped)
    return next(filter(None, differences), None)


def _tensor_difference(shipped, patched, name):
    if _layout(shipped) != _layout(patched):
        return f"{name} is {_layout(patched)}, not {_layout(shipped)}"
    bits = SAME_WIDTH[shipped.element_size()]
    differs = shipped.view(bits) != patched.view(bits)
    if not differs.any():
        return None
    if shipped.dtype in TOLERANCES:
        # All bits set: the shipped code left this element of `torch.empty` unwritten.
        wrong = differs & (shipped.view(bits) != -1) & ~_is_close(shipped, patched)
    elif shipped.element_size() == 1 and shipped.dtype != torch.bool:
        steps = (_step(shipped) - _step(patched)).abs()
        are_ties = (steps > 0).sum() <= max(1, MOST_TIES * shipped.numel())
        wrong = steps > (1 if are_ties else 0)
    else:
        wrong = differs
    if not wrong.any():
        return None
    first = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{int(wrong.sum())} of {wrong.numel()} values of {name} differ; "
        f"at {list(first)}, {patched[first].item():.6g} for {shipped[first].item():.6g}"
    )


def _layout(tensor):
    strides = [stride for stride, length in zip(tensor.stride(), tensor.shape, strict=True) if length > 1]
    return f"{tensor.dtype} {list(tensor.shape)} with strides {strides} on {tensor.device}"


def _is_close(shipped, patched):
    tolerance = TOLERANCES[shipped.dtype]
    wide = torch.promote_types(shipped.dtype, torch.float32)
    shipped, patched = shipped.to(wide), patched.to(wide)
    squares = shipped.nan_to_num(0, 0, 0).square()
    has_rows = shipped.dim() > 1 and shipped.shape[-1] >= SHORTEST_ROW
    typical = (squares.mean(-1, keepdim=True) if has_rows else squares.mean()).sqrt()
    is_near = (shipped - patched).abs() <= tolerance * (shipped.abs() + typical)
    return (is_near & shipped.isfinite()) | (shipped == patched) | (shipped.isnan() & patched.isnan())


def _step(quantised):
    """Each value's place among those that its type can hold."""
    if not quantised.is_floating_point():
        return quantised.to(torch.int16)
    bits = quantised.view(torch.uint8).to(torch.int16)
    return torch.where(bits >= 0x80, 0x80 - bits, bits)
