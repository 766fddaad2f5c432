"""Whether the Python that one call runs depends on its arguments alone, and changes nothing else.

A fused kernel runs none of that Python, so it would skip an effect, and miss a change of a global.
"""

import builtins
import contextlib
import dis
import functools
import gc
import inspect
import itertools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch

from hyperloom.runtime.values import is_plain_object
from hyperloom.runtime.wire import Scalar

TRUSTED = {"builtins", "einops", "functools", "hyperloom", "itertools", "math", "operator", "torch", "typing"}
"""The packages whose functions are taken to be pure."""
IMPURE_BUILTINS = "__import__ delattr dir eval exec globals hash id input next open print setattr type vars"
TORCH_OPERATORS = """
    torch._C._linalg torch._C._nn torch._C._special torch._ops torch.autograd.function torch.functional
    torch.nn.functional
"""
"""The homes of those that `torch` itself does not hold. Its other functions read or set some state."""
TORCH_QUESTIONS = """
    _assert _check get_default_dtype is_autocast_enabled is_compiling is_dynamo_compiling is_exporting
    is_scripting is_tensor is_tracing
"""
"""A guard leaves each of these one answer."""
MODULE_CALLS = {"__getattr__", "__init__", "_call_impl", "_wrapped_call_impl"}
"""The other methods of `nn.Module` reach its state unseen."""
TENSOR_STATE = {
    "_base",
    "_version",
    "grad",
    "grad_fn",
    "is_inference",
    "is_leaf",
    "requires_grad",
    "storage_offset",
}
ASKED_BY_TORCH = "_wrapped_number"
"""Of the tensor that it makes of a number, from C++, so that the question seems to be the caller's."""
ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
WRITES = {"STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL"}


@dataclass
class _Ran:
    globals: dict[str, Any]
    closure: dict[str, Any]
    lines: set[int] = field(default_factory=set)


class Purity:
    def __init__(self) -> None:
        self._ran: dict[CodeType, _Ran] = {}
        self._noticed: list[str] = []
        self.globals: dict[str, Scalar] = {}
        """The plain ones that it read, as `module:name`, once there is no objection. A guard tests them."""

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        def attribute(tensor: Any, name: str) -> Any:
            is_tested = name not in TENSOR_STATE and hasattr(type(tensor), name)
            if not is_tested and name != ASKED_BY_TORCH and (code := sys._getframe(1).f_code) in self._ran:
                self._noticed.append(f"`{code.co_name}` asks a tensor for `{name}`")
            return object.__getattribute__(tensor, name)

        before = sys.gettrace()
        torch.Tensor.__getattribute__ = attribute
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before)
            del torch.Tensor.__getattribute__

    def objection(self) -> str | None:
        found = (reason for code in self._ran for reason in self._objections(code))
        return next(itertools.chain(self._noticed, found), None)

    def thresholds(self) -> list[int]:
        """The numbers with which the code may compare a size."""
        numbers = [*(each for code in self._ran for each in _flat(code.co_consts)), *self.globals.values()]
        return sorted({each for each in numbers if type(each) is int and 2 < each < 2**31})

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        code, caller = frame.f_code, frame.f_back
        if not is_watched(frame):
            is_a_method = (
                frame.f_globals is vars(torch.nn.modules.module) and code.co_name not in MODULE_CALLS
            )
            if is_a_method and caller and caller.f_code in self._ran:
                self._noticed.append(f"`{caller.f_code.co_name}` calls `Module.{code.co_name}`")
            return None
        # As a config's is, for its aliases. A guard asks through it too, and so tests what it gives.
        if code.co_name == "__getattribute__" and caller and not is_watched(caller):
            return None
        for name in code.co_varnames[: code.co_argcount]:
            if isinstance(value := frame.f_locals.get(name), type) and not _is_trusted(value):
                self._noticed.append(f"`{code.co_name}` may read attributes of the class `{name}`")
        closure = {name: frame.f_locals.get(name) for name in code.co_freevars}
        self._ran.setdefault(code, _Ran(frame.f_globals, closure))
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        self._ran[frame.f_code].lines.add(frame.f_lineno)
        return self._on_line

    def _objections(self, code: CodeType) -> Iterator[str]:
        ran = self._ran[code]
        steps = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        if _has_a_mutable_default(code):
            yield f"`{code.co_name}` has a default argument that can change"
        self._pin_method(code, ran.globals)
        lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end, 2)}
        # A function that the call itself made closes over the call's own values.
        closure = {} if any(code in each.co_consts for each in self._ran) else ran.closure
        for number, step in enumerate(steps):
            name = step.argval
            if lines.get(step.offset) not in ran.lines:
                continue
            if step.opname in WRITES or (step.opname == "STORE_DEREF" and name in closure):
                yield f"`{code.co_name}` assigns to `{name}`"
            is_special = step.opname in ATTRIBUTE_LOADS and name.startswith("__") and name != "__name__"
            if step.opname == "IMPORT_NAME":
                yield f"`{code.co_name}` imports a module, whose values a guard cannot test"
            if is_special:
                yield f"`{code.co_name}` uses `{name}`, which a guard cannot test"
            if step.opname == "IS_OP":
                root = next(each for each in reversed(steps[:number]) if each.opname not in ATTRIBUTE_LOADS)
                if root.opname not in ("LOAD_CONST", "LOAD_GLOBAL"):
                    yield f"`{code.co_name}` asks whether two values are one object"
            if step.opname == "LOAD_DEREF" and name in closure:
                value = closure[name]
            elif step.opname == "LOAD_GLOBAL":
                value = ran.globals.get(name, vars(builtins).get(name, len))
            else:
                continue
            owner = None
            for later in itertools.takewhile(
                lambda each: each.opname in ATTRIBUTE_LOADS, steps[number + 1 :]
            ):
                is_own = isinstance(value, type | FunctionType) and not _is_trusted(value)
                if not is_own and not isinstance(value, ModuleType):
                    break
                owner, value, name = value, getattr(value, later.argval, None), f"{name}.{later.argval}"
            is_constant = (owner is torch or owner is math) and not callable(value)
            if is_constant or (owner is not None and _is_trusted(owner) and is_fixed(value)):
                continue
            pin = _pin(name, value) if step.opname == "LOAD_GLOBAL" and ran.globals.get("__package__") else {}
            self._note(ran.globals, pin)
            if not is_fixed(value) and (callable(value) or not pin):
                yield f"`{code.co_name}` uses `{name}`, which is not among its arguments"

    def _pin_method(self, code: CodeType, scope: dict[str, Any]) -> None:
        name = getattr(code, "co_qualname", "")
        if "." in name and scope.get("__package__"):
            with contextlib.suppress(AttributeError, KeyError):  # An inner function, or a private method.
                owner, *path = name.split(".")
                self._note(scope, _home_of(name, functools.reduce(getattr, path, scope[owner])))

    def _note(self, scope: dict[str, Any], pin: dict[str, Scalar]) -> None:
        self.globals |= {f"{scope['__name__']}:{text}": each for text, each in pin.items()}


def is_watched(frame: FrameType) -> bool:
    package = _package(frame.f_globals.get("__name__"))
    return package not in TRUSTED and package not in sys.stdlib_module_names


def _pin(name: str, value: Any) -> dict[str, Scalar]:
    """An expression that a guard can test, with its value."""
    if value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value)):
        return {name: value}
    if isinstance(value, torch.dtype):
        return {f"{name}.__repr__()": repr(value)}
    # A function under another name than its own was chosen among several.
    if inspect.isroutine(value) and name.rpartition(".")[2] != value.__name__:
        return {f"{name}.__name__": value.__name__} | _home_of(name, value)
    return _home_of(name, value)


def _home_of(name: str, value: Any) -> dict[str, Scalar]:
    """A program may replace a function with one of its own. Unlike `__module__`, no wrapper copies this."""
    if not inspect.isfunction(getattr(value, "__func__", value)) or _is_trusted(value):
        return {}
    return {f"{name}.__globals__['__name__']": value.__globals__["__name__"]}


@functools.cache
def _has_a_mutable_default(code: CodeType) -> bool:
    """A frame does not tell its function."""
    return any(
        _is_mutable(default)
        for each in gc.get_referrers(code)
        if type(each) is FunctionType
        for default in (*(each.__defaults__ or ()), *(each.__kwdefaults__ or {}).values())
    )


def _is_mutable(value: Any) -> bool:
    return isinstance(value, list | dict | set) or is_plain_object(value)


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0].lstrip("_") or "main"


def _is_trusted(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return _package(module) in TRUSTED


def is_fixed(value: Any) -> bool:
    """Whether it is code that does the same on every call, or that the watch will see."""
    # A chain inside this one is a partial too, of ours.
    if isinstance(value, functools.partial) and value.__module__ == "functools":
        return is_fixed(value.func) and not any(map(_is_mutable, (*value.args, *value.keywords.values())))
    if isinstance(value, torch.nn.Module) or not (callable(value) or isinstance(value, ModuleType)):
        return False
    home, name = getattr(value, "__module__", None) or "", getattr(value, "__name__", "")
    if _package(home) == "torch" and not isinstance(value, type | ModuleType):
        is_operator = home.startswith(tuple(TORCH_OPERATORS.split())) or hasattr(
            torch._C._VariableFunctions, name
        )
        return is_operator or name in TORCH_QUESTIONS.split()
    if _is_trusted(value):
        return not any(value is vars(builtins)[each] for each in IMPURE_BUILTINS.split())
    # The watch goes on into these.
    return (
        isinstance(value, FunctionType | type) and _package(value.__module__) not in sys.stdlib_module_names
    )


def _flat(constants: Any) -> Iterator[Any]:
    for each in constants:
        yield from _flat(each) if isinstance(each, tuple | frozenset) else [each]
