"""Whether the Python that one call runs depends on its arguments alone, and changes nothing else.

A fused kernel runs none of that Python, so it would skip an effect, and miss a change of a global.
"""

import builtins
import contextlib
import dis
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch

from hyperloom.runtime.wire import Scalar

TRUSTED = {"builtins", "einops", "functools", "hyperloom", "itertools", "math", "operator", "torch", "typing"}
"""The packages whose functions are taken to be pure."""
IMPURE_BUILTINS = {"delattr", "eval", "exec", "globals", "id", "input", "next", "open", "print", "setattr"}
WRITES = {"STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL"}


@dataclass
class _Ran:
    globals: dict[str, Any]
    closure: dict[str, Any]
    lines: set[int] = field(default_factory=set)


class Purity:
    def __init__(self) -> None:
        self._ran: dict[CodeType, _Ran] = {}
        self.globals: dict[str, Scalar] = {}
        """The plain ones that it read, as `module:name`, once there is no objection. A guard tests them."""

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        before = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before)

    def objection(self) -> str | None:
        return next((reason for code in self._ran for reason in self._objections(code)), None)

    def thresholds(self) -> list[int]:
        """The numbers with which the code may compare a size."""
        numbers = [*(each for code in self._ran for each in _flat(code.co_consts)), *self.globals.values()]
        return sorted({each for each in numbers if type(each) is int and 2 < each < 2**31})

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        package, code = _package(frame.f_globals.get("__name__")), frame.f_code
        if package in TRUSTED or package in sys.stdlib_module_names:
            return None
        closure = {name: frame.f_locals.get(name) for name in code.co_freevars}
        self._ran.setdefault(code, _Ran(frame.f_globals, closure))
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, _: Any) -> Any:
        self._ran[frame.f_code].lines.add(frame.f_lineno)
        return self._on_line

    def _objections(self, code: CodeType) -> Iterator[str]:
        ran, steps = self._ran[code], list(dis.get_instructions(code))
        lines = {offset: line for start, end, line in code.co_lines() for offset in range(start, end, 2)}
        # A function that the call itself made closes over the call's own values.
        closure = {} if any(code in each.co_consts for each in self._ran) else ran.closure
        for number, step in enumerate(steps):
            name = step.argval
            if lines.get(step.offset) not in ran.lines:
                continue
            if step.opname in WRITES or (step.opname == "STORE_DEREF" and name in closure):
                yield f"`{code.co_name}` assigns to `{name}`"
            if step.opname == "LOAD_DEREF" and name in closure:
                value = closure[name]
            elif step.opname == "LOAD_GLOBAL":
                value = ran.globals.get(name, vars(builtins).get(name, len))
            else:
                continue
            for later in steps[number + 1 :]:
                if not isinstance(value, ModuleType | type) or later.opname not in (
                    "LOAD_ATTR",
                    "LOAD_METHOD",
                ):
                    break
                if _is_trusted(value):
                    break
                value, name = getattr(value, later.argval, None), f"{name}.{later.argval}"
            is_plain = (
                value is None
                or type(value) in (bool, int, str)
                or (type(value) is float and math.isfinite(value))
            )
            if is_plain and step.opname == "LOAD_GLOBAL" and ran.globals.get("__package__"):
                self.globals[f"{ran.globals['__name__']}:{name}"] = value
            elif not _is_fixed(value):
                yield f"`{code.co_name}` uses `{name}`, which is not among its arguments"


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0].lstrip("_") or "main"


def _is_trusted(value: Any) -> bool:
    module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return _package(module) in TRUSTED


def _is_fixed(value: Any) -> bool:
    if isinstance(value, torch.dtype):
        return True
    if isinstance(value, torch.nn.Module) or not (callable(value) or isinstance(value, ModuleType)):
        return False
    if _is_trusted(value):
        return not any(value is vars(builtins)[name] for name in IMPURE_BUILTINS)
    # The watch goes on into these.
    return (
        isinstance(value, FunctionType | type) and _package(value.__module__) not in sys.stdlib_module_names
    )


def _flat(constants: Any) -> Iterator[Any]:
    for each in constants:
        yield from _flat(each) if isinstance(each, tuple | frozenset) else [each]
