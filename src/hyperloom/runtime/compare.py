"""Compares what a variant returned and wrote with what the original did."""

from collections.abc import Iterator
from typing import Any

import torch

TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 2**-8, torch.bfloat16: 2**-6}
"""As a fraction of an element's size plus its row's RMS: room for a reordered sum, and no more."""
SPREAD_FACTOR = 4
PART_ELEMENTS = 1 << 25


def mismatch(expected: Any, again: Any, actual: Any, where: str) -> str | None:
    """Describes the first difference. `again` is a second run of the original, which shows its own spread."""
    if _kind(expected) != _kind(actual):
        return f"{where} is {_kind(actual)}, where the original's is {_kind(expected)}"
    if isinstance(expected, torch.Tensor):
        return _tensor_mismatch(expected, again, actual, where)
    if isinstance(expected, dict | list | tuple):
        keys = expected if isinstance(expected, dict) else range(len(expected))
        found = (mismatch(expected[key], again[key], actual[key], f"{where}[{key!r}]") for key in keys)
        return next(filter(None, found), None)
    if isinstance(expected, float):
        return _tensor_mismatch(
            torch.tensor([expected]), torch.tensor([again]), torch.tensor([actual]), where
        )
    if isinstance(expected, int | str | torch.dtype) and expected != actual:
        return f"{where} is {actual!r}, where the original's is {expected!r}"
    return None


def has_signal(tensor: Any) -> bool:
    """False for a tensor of nothing but zeros and NaNs, on which a broken kernel agrees with a sound one."""
    return any(bool((_numbers(part).nan_to_num() != 0).any()) for part in _parts(tensor))


def _kind(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"a {type(value).__name__} {value.dtype} {list(value.shape)} on {value.device.type}"
    if isinstance(value, dict):
        return f"a dict with keys {list(value)}"
    return f"a {type(value).__name__}" + (f" of {len(value)}" if isinstance(value, list | tuple) else "")


def _parts(tensor: Any) -> Iterator[Any]:
    """Blocks of rows, so that comparing a large pool needs little memory."""
    if tensor.numel():
        width = tensor.shape[-1] if tensor.dim() > 1 and tensor.shape[-1] >= 16 else tensor.numel()
        rows = tensor.reshape(-1, width)
        yield from rows.split(max(1, PART_ELEMENTS // width))


def _numbers(part: Any) -> Any:
    if part.is_complex():
        return torch.view_as_real(part).flatten(-2)
    if "x2" in str(part.dtype):
        return part.view(torch.uint8)
    return part.float() if part.is_floating_point() and part.dtype != torch.float64 else part


def _tensor_mismatch(expected: Any, again: Any, actual: Any, where: str) -> str | None:
    count, seen, first = 0, 0, ""
    for parts in zip(_parts(expected), _parts(again), _parts(actual), strict=True):
        want, repeat, got = map(_numbers, parts)
        bad = (
            _outside_tolerance(want, repeat, got, expected.dtype) if want.is_floating_point() else want != got
        )
        if found := int(bad.sum()):
            count += found
            place = int(bad.flatten().to(torch.uint8).argmax())
            flat = (seen + place) // (2 if expected.is_complex() else 1)
            index = [int(each) for each in torch.unravel_index(torch.tensor(flat), expected.shape)]
            values = got.flatten()[place].item(), want.flatten()[place].item()
            first = first or f"at {index} it is {values[0]:.6g}, not {values[1]:.6g}"
        seen += want.numel()
    return f"{where} differs in {count} of {seen} elements; {first}" if count else None


def _outside_tolerance(want: Any, repeat: Any, got: Any, dtype: Any) -> Any:
    finite = want.isfinite()
    size = want.abs().where(finite, 0)
    if dtype.itemsize == 1:  # One step of an 8-bit float.
        allowed = torch.finfo(dtype).eps * size.clamp(min=torch.finfo(dtype).tiny)
    else:
        # Fill values such as -1e30 would swamp the RMS, and with it the check.
        ordinary = size.where(size < min(1e9, torch.finfo(dtype).max / 2), 0)
        rms = ordinary.double().square().mean(-1, keepdim=True).sqrt().to(size.dtype)
        allowed = TOLERANCE.get(dtype, TOLERANCE[torch.float32]) * (size + rms)
    spread = (want - repeat).abs().nan_to_num(0, 0, 0).max()
    close = (got - want).abs() <= allowed + SPREAD_FACTOR * spread
    return ~close.where(finite, (got == want) | (got.isnan() & want.isnan()))
