"""Corrects Triton's interpreter, where it differs from the compiler.

`self_test` guards this use of its private API: if a Triton release defeats the corrections, nothing counts
as checked.
"""

import ast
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
from hyperloom.runtime.cpu.narrow_floats import correct_narrow_floats
from hyperloom.runtime.cpu.shortcuts import take_shortcuts


def correct() -> None:
    take_shortcuts()
    builder = stock.InterpreterBuilder
    correct_narrow_floats()
    builder.binary_op = _with_one_bit_truths(builder.binary_op)
    builder.create_assume = lambda self, condition: hazards.assume(condition)
    if not hasattr(stock.InterpretedFunction, "run"):
        _launch_through_run()
    _allow_runtime_loop_bounds()
    _pass_floats_as_tensors()
    _allow_aliases()
    _let_loop_counters_convert()
    tl.constexpr.__rmod__ = lambda self, other: tl.constexpr(other) % self  # Triton 3.6 lacks it.
    _show_hazards()
    externs.supply()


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


def _with_one_bit_truths(operation: Callable[..., Any]) -> Callable[..., Any]:
    """A comparison keeps its operands' type. Broadcast, it then turns into numbers, and is no mask."""

    def corrected(*arguments: Any) -> Any:
        result = operation(*arguments)
        return stock.TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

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
