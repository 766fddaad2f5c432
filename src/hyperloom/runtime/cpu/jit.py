"""Under the interpreter, makes kernels behave as libraries expect of a `JITFunction`."""

from types import FunctionType
from typing import Any

import triton
from triton.runtime.errors import InterpreterError
from triton.runtime.interpreter import InterpretedFunction

from hyperloom.runtime.kernels import as_tensor, closure_of, function_of


def interpret_every_kernel() -> None:
    _pass_for_compiled()
    _keep_closures()
    _take_any_pointer()
    triton.JITFunction.run = _run_interpreted


def _pass_for_compiled() -> None:
    """Libraries assert the class, and read its signature and text."""

    def borrowed(kernel: Any, name: str) -> Any:
        if name.startswith("_hyperloom") or "fn" not in vars(kernel):
            raise AttributeError(name)
        if "_hyperloom_twin" not in vars(kernel):
            kernel._hyperloom_twin = triton.JITFunction(kernel.fn, **kernel.rewriter.kwargs)
        return getattr(kernel._hyperloom_twin, name)

    members = {"__class__": property(lambda _: triton.JITFunction), "__getattr__": borrowed}
    passing = type(InterpretedFunction.__name__, (InterpretedFunction,), members)
    InterpretedFunction.__new__ = lambda *args, **kwargs: object.__new__(passing)


def _keep_closures() -> None:
    """The interpreter defines a kernel anew among its globals, without the variables of its factory."""
    rewrite = InterpretedFunction.rewrite

    def rewrite_with_closure(kernel: Any) -> Any:
        function = kernel.fn
        if function.__closure__ and kernel.rewriter.fn is function:
            scope = function.__globals__ | closure_of(function)
            kernel.rewriter.fn = FunctionType(function.__code__, scope, closure=function.__closure__)
        return rewrite(kernel)

    InterpretedFunction.rewrite = rewrite_with_closure


def _take_any_pointer() -> None:
    run = InterpretedFunction.run

    def pointer(value: Any) -> Any:
        tensor = as_tensor(value)
        return value if tensor is value else triton.reinterpret(tensor, value.dtype)

    def run_on_tensors(kernel: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return run(kernel, *map(pointer, args), **{name: pointer(each) for name, each in kwargs.items()})
        except InterpreterError:
            raise
        except Exception as error:  # It lacks what the compiler has, also outside of a kernel's body.
            raise InterpreterError(repr(error)) from error

    InterpretedFunction.run = run_on_tensors


def _run_interpreted(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    """For one that `triton.jit` did not make."""
    if kernel.is_gluon() and not warmup:
        raise InterpreterError("it is written in Gluon")
    if "_hyperloom_interpreted" not in vars(kernel):
        kernel._hyperloom_interpreted = InterpretedFunction(function_of(kernel))
    return kernel._hyperloom_interpreted.run(*args, grid=grid, warmup=warmup, **kwargs)
