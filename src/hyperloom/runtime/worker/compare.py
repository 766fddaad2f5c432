"""Compares what a variant returned and wrote with what the original did."""

import enum
import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from types import MappingProxyType
from typing import Any

import numpy as np
import torch
import triton.language as tl

from hyperloom.runtime.values import parts_of
from hyperloom.runtime.worker.buffers import bytes_of

TOLERANCE = MappingProxyType(
    {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 2**-8, torch.bfloat16: 2**-6}
)
"""As a fraction of an element's size plus its row's RMS: room for a reordered sum, and no more."""
SPREAD_FACTOR = 4
LENIENCY, LENIENT_SHARE = 16, 0.01
"""Extreme inputs magnify honest rounding. There the tolerance is this much wider, and this share may miss."""
TAIL, TAIL_SHARE, TAIL_FROM = 4, 1e-4, 1000
"""Rounding to 16 bits has a tail, where large terms cancel. Of many elements, a few may be this far out."""
PART_ELEMENTS = 1 << 25
TILE = 16
EQUATABLE = (
    *(numbers.Number, str, bytes, bytearray, type(None), type(...), range, slice, PurePath, np.dtype),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, tl.dtype),
)


class UncomparableError(Exception):
    """A result holds something of which the judge cannot tell whether it is right."""


@dataclass(frozen=True)
class Leeway:
    is_lenient: bool = False
    rounds_to: Any = None
    """A 16-bit type through which the original itself passes its values, whatever it stores them as."""

    def tolerance(self, dtype: Any) -> float:
        return max(TOLERANCE.get(dtype, TOLERANCE[torch.float32]), TOLERANCE.get(self.rounds_to, 0) / 2)

    def stragglers(self, dtype: Any, elements: int) -> int:
        is_narrow = dtype.itemsize == 2 or (dtype.itemsize > 2 and self.rounds_to is not None)
        return math.ceil(TAIL_SHARE * elements) if is_narrow and elements >= TAIL_FROM else 0


USUAL = Leeway()


def mismatch(expected: Any, again: Any, actual: Any, where: str, leeway: Leeway = USUAL) -> str | None:
    """Describes the first difference. `again` is a second run of the original, which shows its own spread."""
    for place, want, repeat, got in _matched(expected, again, actual, where, ()):
        if _kind(want) != _kind(got):
            return f"{place} is {_kind(got)}, where the original's is {_kind(want)}"
        if found := _leaf_mismatch(want, repeat, got, place, leeway):
            return found
    return None


def is_identical(expected: Any, actual: Any) -> bool:
    """Bit for bit, for values that have no `mismatch`."""
    for _, want, _, got in _matched(expected, expected, actual, "", ()):
        if isinstance(want, torch.Tensor):
            if want is not got and not torch.equal(bytes_of(want), bytes_of(got)):
                return False
        elif _is_numeric(want) and np.asarray(want).tobytes() != np.asarray(got).tobytes():
            return False
    return True


def _matched(
    expected: Any, again: Any, actual: Any, where: str, seen: tuple[int, ...]
) -> Iterator[tuple[str, Any, Any, Any]]:
    """The leaves side by side, and any container whose parts do not pair up."""
    wanted = parts_of(expected)
    if wanted is None or _kind(expected) != _kind(actual):
        yield where, expected, again, actual
    elif id(expected) not in seen:
        repeated, got = parts_of(again) or {}, parts_of(actual) or {}
        for name, part in wanted.items():
            yield from _matched(
                part, repeated.get(name, part), got[name], where + name, (*seen, id(expected))
            )


def _leaf_mismatch(expected: Any, again: Any, actual: Any, where: str, leeway: Leeway) -> str | None:
    if isinstance(expected, torch.Tensor):
        if expected.layout != torch.strided or expected.is_nested or expected.is_quantized:
            raise UncomparableError(
                f"{where} is a sparse, nested or quantised tensor, which cannot be compared"
            )
        if (want := _strides(expected)) != (got := _strides(actual)):
            return f"{where} has the strides {got}, where the original's has {want}"
        return _tensor_mismatch(expected, again, actual, where, leeway)
    if _is_numeric(expected):
        tensors = (torch.from_numpy(np.array(each, ndmin=1)) for each in (expected, again, actual))
        want, repeat, got = (each.float() if type(expected) is float else each for each in tensors)
        return _tensor_mismatch(want, repeat, got, where, leeway)
    if isinstance(expected, enum.Enum):  # Each side has loaded a class of its own.
        expected, actual = expected.name, actual.name
    items = expected if isinstance(expected, set | frozenset) else [expected]
    if not all(isinstance(item, EQUATABLE) for item in items):
        raise UncomparableError(f"{where} is {_kind(expected)}, which cannot be compared")
    return None if expected == actual else f"{where} is {actual!r}, where the original's is {expected!r}"


def _is_numeric(value: Any) -> bool:
    is_array = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufc"
    return is_array or type(value) in (float, complex)


def _strides(tensor: Any) -> list[int]:
    """An axis of one element may have any."""
    pairs = zip(tensor.shape, tensor.stride(), strict=True)
    return [stride for size, stride in pairs if size > 1 and tensor.numel()]


def has_signal(tensor: Any) -> bool:
    return any(bool((_numbers(part).nan_to_num() != 0).any()) for part in _parts(tensor))


def what_would_pass(expected: Any, again: Any, leeway: Leeway = USUAL) -> str | None:
    """Checks the check, on an output that has a signal."""
    if not _tensor_mismatch(expected, again, torch.zeros_like(expected), "", leeway):
        return "zeros"
    want, repeat = (_numbers(list(_parts(each))[-1]) for each in (expected, again))
    if not want.is_floating_point():
        return None
    spoiled, tile = want.clone(), want[-1, -TILE:]
    # Noise of the output's usual size, as a wrong tile has. Zeroing would not show where the tile is zero.
    spoiled[-1, -TILE:] = (
        tile.nan_to_num(0, 0, 0)
        + _ordinary(want, expected.dtype).square().mean().sqrt()
        + tile.abs().nan_to_num(0, 0, 0)
    )
    is_caught = _outside_tolerance(want, repeat, spoiled, expected.dtype, leeway).any()
    return None if is_caught or not has_signal(want) else "a spoiled last tile"


def _kind(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        return f"a {type(value).__name__} {value.dtype} {list(value.shape)} on {value.device.type}"
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} {list(value.shape)}"
    parts, name = parts_of(value), type(value).__name__
    if isinstance(value, list | tuple):
        return f"a {name} of {len(parts or ())}"
    return f"a {name}" if parts is None else f"a {name} with {', '.join(sorted(parts)) or 'nothing'}"


def _parts(tensor: Any) -> Iterator[Any]:
    """Blocks of rows, so that comparing a large pool needs little memory."""
    if tensor.numel():
        width = tensor.shape[-1] if tensor.dim() > 1 and tensor.shape[-1] >= TILE else tensor.numel()
        if width <= PART_ELEMENTS:
            yield from tensor.reshape(-1, width).split(PART_ELEMENTS // width)
        else:
            yield from tensor.reshape(1, -1).split(PART_ELEMENTS, 1)


def _numbers(part: Any) -> Any:
    if part.is_complex():
        return torch.view_as_real(part).flatten(-2)
    if "x2" in str(part.dtype):
        return part.view(torch.uint8)
    return part.float() if part.is_floating_point() and part.dtype != torch.float64 else part


def _tensor_mismatch(expected: Any, again: Any, actual: Any, where: str, leeway: Leeway) -> str | None:
    dtype = expected.dtype
    if not (dtype.is_floating_point or dtype.is_complex) and not torch.equal(expected, again):
        return _varying_integers_mismatch(expected.long(), again.long(), actual.long(), where)
    count, seen, first, drift = 0, 0, "", 0.0
    for parts in zip(_parts(expected), _parts(again), _parts(actual), strict=True):
        want, repeat, got = map(_numbers, parts)
        bad = want != got
        if want.is_floating_point() and bad.any():
            bad = _outside_tolerance(want, repeat, got, dtype, leeway)
            drift = max(drift, 0 if leeway.is_lenient else _drift(want, repeat, got, dtype, leeway))
        if found := int(bad.sum()):
            is_excused = (
                leeway.is_lenient and found <= LENIENT_SHARE * bad.numel() and got[bad].isfinite().all()
            )
            count += 0 if is_excused else found
            place = int(bad.flatten().to(torch.uint8).argmax())
            flat = (seen + place) // (2 if dtype.is_complex else 1)
            index = [int(each) for each in np.unravel_index(flat, expected.shape)]  # torch's imports sympy.
            values = got.flatten()[place].item(), want.flatten()[place].item()
            first = first or f"at {index} it is {values[0]:.6g}, not {values[1]:.6g}"
        seen += want.numel()
    if count:
        return f"{where} differs in {count} of {seen} elements; {first}"
    return f"{where} is off by {drift:.2%} of its RMS throughout" if drift else None


def _varying_integers_mismatch(expected: Any, again: Any, actual: Any, where: str) -> str | None:
    """Atomics hand out places in any order, so the same values in another order are as right."""
    want, repeat, got = (each.flatten().sort().values for each in (expected, again, actual))
    count = int(((got - want).abs() > SPREAD_FACTOR * (repeat - want).abs().max()).sum())
    return f"{where} differs in {count} of {len(want)} elements, in any order" if count else None


def _ordinary(want: Any, dtype: Any) -> Any:
    """Sizes without infinities, and without fill values such as -1e30 that would swamp an RMS."""
    size = want.abs().double()
    return size.where(size < min(1e18, torch.finfo(dtype).max * 0.9), 0)


def _outside_tolerance(want: Any, repeat: Any, got: Any, dtype: Any, leeway: Leeway) -> Any:
    finite = want.isfinite()
    size = want.abs().where(finite, 0)
    if dtype.itemsize == 1:  # One step of an 8-bit float.
        allowed = torch.finfo(dtype).eps * size.clamp(min=torch.finfo(dtype).tiny)
    else:
        rms = _ordinary(want, dtype).square().mean(-1, keepdim=True).sqrt().to(size.dtype)
        subnormal = torch.finfo(dtype).tiny * (torch.finfo(dtype).eps if dtype == torch.float16 else 1)
        allowed = leeway.tolerance(dtype) * (size + rms) + subnormal
    spread = (want - repeat).abs().nan_to_num(0, 0, 0).max()
    excess = (got - want).abs() - SPREAD_FACTOR * spread
    if leeway.is_lenient:
        return ~(excess <= LENIENCY * allowed) & finite & (size < torch.finfo(dtype).max / 2)
    bad = ~(excess <= allowed).where(finite, (got == want) | (got.isnan() & want.isnan()))
    if (most := leeway.stragglers(dtype, bad.numel())) and 0 < int(bad.sum()) <= most:
        return bad & ~(finite & (excess <= TAIL * allowed))
    return bad


def _drift(want: Any, repeat: Any, got: Any, dtype: Any, leeway: Leeway) -> float:
    """The relative RMS error, if it is too much for rounding. A small bias passes element by element."""
    size = _ordinary(want, dtype)

    def rms(values: Any) -> float:
        return float(values.double().where(size > 0, 0).nan_to_num(0, 0, 0).square().mean().sqrt())

    error, scale = rms(got - want), rms(size)
    allowed = (leeway.tolerance(dtype) if dtype in TOLERANCE else 1) / 2 * scale + SPREAD_FACTOR * rms(
        repeat - want
    )
    is_subnormal = scale < torch.finfo(dtype).tiny
    return error / scale if want.numel() >= TILE and error > allowed and not is_subnormal else 0.0
