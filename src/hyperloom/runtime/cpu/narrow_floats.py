"""Makes Triton's interpreter compute on bf16, fp8 and fp4, which it holds as raw integers."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter as stock

NARROW = {
    "bf16": torch.bfloat16,
    "fp8e4nv": torch.float8_e4m3fn,
    "fp8e5": torch.float8_e5m2,
    "fp8e4b8": torch.float8_e4m3fnuz,
    "fp8e5b16": torch.float8_e5m2fnuz,
}
ARITHMETIC = (
    "binary_op",
    "unary_op",
    "create_fneg",
    "create_fma",
    "create_clampf",
    "create_rsqrt",
    "create_erf",
)
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)


def correct_narrow_floats() -> None:
    builder = stock.InterpreterBuilder
    for name in ARITHMETIC:
        if hasattr(builder, name):
            setattr(builder, name, _in_float32(getattr(builder, name)))
    cast, dot, atomic = builder.cast_impl, builder.create_dot, builder.create_atomic_rmw

    def cast_impl(self: Any, value: Any, to: Any) -> Any:
        return (
            _convert(value, to.scalar)
            if _is_narrow(value) or to.scalar.name in NARROW
            else cast(self, value, to)
        )

    def create_atomic_rmw(self: Any, operation: Any, pointer: Any, value: Any, *rest: Any) -> Any:
        if not _is_narrow(value):
            return atomic(self, operation, pointer, value, *rest)
        if "FADD" not in str(operation):
            raise NotImplementedError(f"the interpreter has only atomic adds on {value.dtype}")
        return _add_in_memory(pointer, value, rest[0])

    builder.cast_impl, builder.create_atomic_rmw = cast_impl, create_atomic_rmw
    builder.create_fp_to_fp = lambda self, value, to, rounding: _convert(value, to.scalar, rounding)
    builder.create_dot = lambda self, a, b, *rest: dot(self, widen(a), widen(b), *rest)
    builder.get_bf16 = lambda self, number: _narrow(np.array([number]), tl.bfloat16)
    stock.ReduceScanOpInterface.apply = _reducing_in_float32(stock.ReduceScanOpInterface.apply)
    if not hasattr(builder, "create_dot_scaled"):
        _add_dot_scaled()


def _is_narrow(value: Any) -> bool:
    return isinstance(value, stock.TensorHandle) and value.dtype.scalar.name in NARROW


@functools.cache
def _values_by_bits(name: str) -> Any:
    dtype = NARROW[name]
    bits = torch.arange(256**dtype.itemsize).to(torch.int16 if dtype.itemsize == 2 else torch.uint8)
    return bits.view(dtype).float().numpy()


def widen(value: Any) -> Any:
    if not _is_narrow(value):
        return value
    return stock.TensorHandle(np.asarray(_values_by_bits(value.dtype.scalar.name)[value.data]), tl.float32)


def _narrow(numbers: Any, to: Any, toward_zero: bool = False) -> Any:
    dtype = NARROW[to.name]
    exact = torch.from_numpy(np.array(numbers, np.float32))
    if dtype.itemsize == 1:
        exact = exact.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max)  # GPUs saturate.
    rounded = exact.to(dtype)
    bits = rounded.view(torch.int16 if dtype.itemsize == 2 else torch.uint8)
    if toward_zero:
        bits = bits - (rounded.float().abs() > exact.abs()).to(bits.dtype)
    return stock.TensorHandle(bits.numpy().view(stock._get_np_dtype(to)), to)


def _convert(value: Any, to: Any, rounding: Any = None) -> Any:
    numbers, toward_zero = widen(value).data, "RTZ" in str(rounding)
    if to.name in NARROW:
        return _narrow(numbers, to, toward_zero)
    if to.is_fp8() or widen(value).dtype.scalar.is_fp8():
        raise NotImplementedError(f"the interpreter cannot convert {value.dtype} to {to}")
    converted = numbers.astype(stock._get_np_dtype(to))
    if toward_zero:
        converted = np.where(abs(converted) > abs(numbers), np.nextafter(converted, converted * 0), converted)
    return stock.TensorHandle(converted, to)


def _in_float32(operation: Callable[..., Any]) -> Callable[..., Any]:
    def corrected(self: Any, first: Any, *rest: Any) -> Any:
        if not _is_narrow(first):
            return operation(self, first, *rest)
        result = operation(self, widen(first), *map(widen, rest))
        return result if result.data.dtype == bool else _narrow(result.data, first.dtype.scalar)

    return corrected


def retyped(tensor: Any, handle: Any) -> Any:
    return tl.tensor(
        handle, tl.block_type(handle.dtype, tensor.shape) if tensor.type.is_block() else handle.dtype
    )


def _reducing_in_float32(apply: Callable[..., Any]) -> Callable[..., Any]:
    def corrected(self: Any, inputs: Any) -> Any:
        if not isinstance(inputs, tuple) or not any(_is_narrow(each.handle) for each in inputs):
            return apply(self, inputs)
        results = apply(self, tuple(retyped(each, widen(each.handle)) for each in inputs))
        return tuple(
            retyped(result, _narrow(result.handle.data, source.dtype))
            if _is_narrow(source.handle)
            else result
            for source, result in zip(inputs, results, strict=True)
        )

    return corrected


def _add_in_memory(pointer: Any, value: Any, mask: Any) -> Any:
    """One element at a time, since several may share an address."""
    kind, before = value.dtype.scalar, np.zeros_like(value.data)
    for place in map(tuple, np.argwhere(mask.data)):
        cell = ctypes.c_uint16.from_address(int(pointer.data[place]))
        before[place] = cell.value
        cell.value = int(
            _narrow(
                _values_by_bits(kind.name)[[cell.value, value.data[place]]].sum(keepdims=True), kind
            ).data[0]
        )
    return stock.TensorHandle(before, kind)


def _dequantised(values: Any, scales: Any, number_format: Any, along_k: bool) -> Any:
    """Takes and returns an operand with K as its last axis."""
    if "E2M1" in str(number_format):
        if not along_k:
            raise NotImplementedError("the interpreter cannot unpack e2m1 along M or N")
        numbers = E2M1[
            np.stack([values.data & 15, values.data >> 4], -1).reshape(*values.data.shape[:-1], -1)
        ]
    else:
        numbers = widen(values).data.astype(np.float32)
    if scales is None:
        return numbers
    factors = widen(scales).data if _is_narrow(scales) else np.exp2(scales.data.astype(np.float32) - 127)
    return numbers * np.repeat(factors, numbers.shape[-1] // factors.shape[-1], -1)


def _add_dot_scaled() -> None:
    def create_dot_scaled(self: Any, *operands: Any) -> Any:
        a, a_scales, a_format, b, b_scales, b_format, _, a_along_k, b_along_k, total = operands
        left = _dequantised(a, a_scales, a_format, a_along_k)
        right = _dequantised(
            stock.TensorHandle(b.data.swapaxes(-1, -2), b.dtype), b_scales, b_format, b_along_k
        )
        return stock.TensorHandle(left @ right.swapaxes(-1, -2) + total.data, tl.float32)

    semantic = type(stock.interpreter_semantic)
    dot_scaled = semantic.dot_scaled

    def with_constant_formats(self: Any, *operands: Any) -> Any:
        return dot_scaled(self, *(tl.constexpr(each) if isinstance(each, str) else each for each in operands))

    stock.InterpreterBuilder.create_dot_scaled = create_dot_scaled
    semantic.dot_scaled = with_constant_formats
