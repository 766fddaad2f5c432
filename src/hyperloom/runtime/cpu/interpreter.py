"""Corrects Triton's interpreter, which holds bf16 and fp8 as raw integers and then computes on those.

`self_test` guards this use of its private API: if a Triton release defeats the corrections, nothing counts
as checked.
"""

import ast
import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.runtime import interpreter as stock
from triton.runtime.jit import KernelInterface

from hyperloom.runtime.cpu import externs, hazards
from hyperloom.runtime.cpu.shortcuts import take_shortcuts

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


def correct() -> None:
    take_shortcuts()
    builder = stock.InterpreterBuilder
    for name in ARITHMETIC:
        if hasattr(builder, name):
            setattr(builder, name, _in_float32(getattr(builder, name)))
    builder.binary_op = _with_one_bit_truths(builder.binary_op)
    builder.create_assume = lambda self, condition: hazards.assume(condition)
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
    builder.create_dot = lambda self, a, b, *rest: dot(self, _widen(a), _widen(b), *rest)
    builder.get_bf16 = lambda self, number: _narrow(np.array([number]), tl.bfloat16)
    stock.ReduceScanOpInterface.apply = _reducing_in_float32(stock.ReduceScanOpInterface.apply)
    if not hasattr(stock.InterpretedFunction, "run"):
        _launch_through_run()
    _allow_runtime_loop_bounds()
    _pass_floats_as_tensors()
    _allow_aliases()
    _let_loop_counters_convert()
    tl.constexpr.__rmod__ = lambda self, other: tl.constexpr(other) % self  # Triton 3.6 lacks it.
    _show_hazards()
    externs.supply(_lifted)
    if not hasattr(builder, "create_dot_scaled"):
        _add_dot_scaled()


@functools.cache
def self_test() -> str | None:
    """Says what is wrong, if the corrected interpreter still disagrees with torch."""
    values = torch.linspace(-7, 7, 64)
    narrow = values.bfloat16()
    builder = stock.InterpreterBuilder()
    held = builder.create_fp_trunc(stock.TensorHandle(values.numpy(), tl.float32), tl.bfloat16)
    square = builder.create_fp_ext(builder.create_fmul(held, held), tl.float32)
    if np.array_equal(square.data, (narrow * narrow).float().numpy()):
        return None
    return "this Triton's interpreter computes bf16 wrongly, and Hyperloom's corrections no longer fit it"


def _is_narrow(value: Any) -> bool:
    return isinstance(value, stock.TensorHandle) and value.dtype.scalar.name in NARROW


@functools.cache
def _values_by_bits(name: str) -> Any:
    dtype = NARROW[name]
    bits = torch.arange(256**dtype.itemsize).to(torch.int16 if dtype.itemsize == 2 else torch.uint8)
    return bits.view(dtype).float().numpy()


def _widen(value: Any) -> Any:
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
    numbers, toward_zero = _widen(value).data, "RTZ" in str(rounding)
    if to.name in NARROW:
        return _narrow(numbers, to, toward_zero)
    if to.is_fp8() or _widen(value).dtype.scalar.is_fp8():
        raise NotImplementedError(f"the interpreter cannot convert {value.dtype} to {to}")
    converted = numbers.astype(stock._get_np_dtype(to))
    if toward_zero:
        converted = np.where(abs(converted) > abs(numbers), np.nextafter(converted, converted * 0), converted)
    return stock.TensorHandle(converted, to)


def _in_float32(operation: Callable[..., Any]) -> Callable[..., Any]:
    def corrected(self: Any, first: Any, *rest: Any) -> Any:
        if not _is_narrow(first):
            return operation(self, first, *rest)
        result = operation(self, _widen(first), *map(_widen, rest))
        return result if result.data.dtype == bool else _narrow(result.data, first.dtype.scalar)

    return corrected


def _with_one_bit_truths(operation: Callable[..., Any]) -> Callable[..., Any]:
    """A comparison keeps its operands' type. Broadcast, it then turns into numbers, and is no mask."""

    def corrected(*arguments: Any) -> Any:
        result = operation(*arguments)
        return stock.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    return corrected


def _retyped(tensor: Any, handle: Any) -> Any:
    return tl.tensor(
        handle, tl.block_type(handle.dtype, tensor.shape) if tensor.type.is_block() else handle.dtype
    )


def _reducing_in_float32(apply: Callable[..., Any]) -> Callable[..., Any]:
    def corrected(self: Any, inputs: Any) -> Any:
        if not isinstance(inputs, tuple) or not any(_is_narrow(each.handle) for each in inputs):
            return apply(self, inputs)
        results = apply(self, tuple(_retyped(each, _widen(each.handle)) for each in inputs))
        return tuple(
            _retyped(result, _narrow(result.handle.data, source.dtype))
            if _is_narrow(source.handle)
            else result
            for source, result in zip(inputs, results, strict=True)
        )

    return corrected


def _launch_through_run() -> None:
    """As the compiler's kernels do, where the hook is. Triton 3.4 gives each kernel a `run` of its own."""
    kind, define = stock.InterpretedFunction, stock.InterpretedFunction.__init__

    def define_without_run(self: Any, *args: Any, **kwargs: Any) -> None:
        define(self, *args, **kwargs)
        del self.run

    def run(self: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> None:
        if not warmup:
            stock.GridExecutor(self.rewrite(), self.arg_names, grid)(*args, **kwargs)

    kind.__init__, kind.run, kind.__getitem__ = define_without_run, run, KernelInterface.__getitem__


def _allow_runtime_loop_bounds() -> None:
    """Up to 3.6, Triton calls `int` on a one-element array, which numpy refuses from 2.4 on."""
    patch = stock._patch_lang_tensor

    def patch_tensor(tensor: Any, *scope: Any) -> None:
        patch(tensor, *scope)
        set_attribute = scope[0].set_attr if scope else setattr  # Before 3.6, nothing is put back.
        set_attribute(tensor, "__index__", lambda self: int(self.handle.data.item()))

    stock._patch_lang_tensor = patch_tensor


def _pass_floats_as_tensors() -> None:
    """As the compiler does, so that they have a `.to`, and round as float32."""
    convert = stock._implicit_cvt

    def converted(value: Any) -> Any:
        if isinstance(value, float):
            return tl.tensor(stock.TensorHandle(np.array([value], np.float32), tl.float32), tl.float32)
        return convert(value)

    stock._implicit_cvt = converted


def _let_loop_counters_convert() -> None:
    """They are Python's integers here, and tensors for the compiler, so kernels call their `.to`."""

    def visit_module(self: Any, module: ast.Module) -> Any:
        for node in list(ast.walk(module)):
            if isinstance(node, ast.Attribute) and node.attr == "to":
                convert = ast.Attribute(ast.Name("interpreter_semantic", ast.Load()), "to_tensor", ast.Load())
                node.value = ast.Call(convert, [node.value, ast.Constant(False)], [])
        return self.generic_visit(module)

    stock.ASTTransformer.visit_Module = visit_module


def _allow_aliases() -> None:
    """The interpreter swaps the attributes of `tl`, and so misses a file's own `exp = tl.exp`."""
    patch = stock._patch_lang

    def forward(name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: getattr(tl, name)(*args, **kwargs)

    def patch_with_aliases(function: Any) -> Any:
        scope = function.__globals__
        if not function.__module__.startswith("triton."):
            for name in scope.keys() & function.__code__.co_names:
                if inspect.isfunction(value := scope[name]) and tl.core.is_builtin(value):
                    scope[name] = forward(value.__name__) if hasattr(tl, value.__name__) else value
        return patch(function)

    stock._patch_lang = patch_with_aliases


def _show_hazards() -> None:
    builder = stock.InterpreterBuilder
    load, store, set_index = builder.create_masked_load, builder.create_masked_store, builder.set_grid_idx

    def live(values: Any, pointers: Any, mask: Any) -> Any:
        shape = pointers.data.shape
        data, chosen = (
            each.data if each.data.shape == shape else np.broadcast_to(each.data, shape)
            for each in (values, mask)
        )
        return data[chosen.astype(bool)]

    def set_grid_idx(self: Any, *index: int) -> None:
        if watch := hazards.active():
            if not any(index):
                watch.begin_launch()
            watch.begin_program()
            if watch.is_reversed:
                index = tuple(size - 1 - place for size, place in zip(self.grid_dim, index, strict=True))
        set_index(self, *index)

    def create_masked_load(self: Any, pointers: Any, mask: Any, *rest: Any, **hints: Any) -> Any:
        if watch := hazards.active():
            watch.load(live(pointers, pointers, mask))
        return load(self, pointers, mask, *rest, **hints)

    def create_masked_store(
        self: Any, pointers: Any, values: Any, mask: Any, *rest: Any, **hints: Any
    ) -> Any:
        if watch := hazards.active():
            watch.store(live(pointers, pointers, mask), live(values, pointers, mask))
        return store(self, pointers, values, mask, *rest, **hints)

    def synchronising(atomic: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*operands: Any) -> Any:
            if watch := hazards.active():
                watch.may_hold_lock = True
            return atomic(*operands)

        return noted

    builder.set_grid_idx = set_grid_idx
    builder.create_masked_load, builder.create_masked_store = create_masked_load, create_masked_store
    for name in [name for name in vars(builder) if name.startswith("create_atomic_")]:
        setattr(builder, name, synchronising(getattr(builder, name)))


def _lifted(function: Callable[..., Any]) -> Callable[..., Any]:
    def on_tensors(*operands: Any) -> Any:
        tensors = [stock.interpreter_semantic.to_tensor(each) for each in operands]
        result = function(*(torch.from_numpy(np.array(_widen(each.handle).data)) for each in tensors)).numpy()
        widest = max(tensors, key=lambda each: each.handle.data.size)
        kind = tl.int1 if result.dtype == bool else _widen(tensors[0].handle).dtype.scalar
        return _retyped(widest, stock.TensorHandle(result.astype(stock._get_np_dtype(kind)), kind))

    return on_tensors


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
        numbers = _widen(values).data.astype(np.float32)
    if scales is None:
        return numbers
    factors = _widen(scales).data if _is_narrow(scales) else np.exp2(scales.data.astype(np.float32) - 127)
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
