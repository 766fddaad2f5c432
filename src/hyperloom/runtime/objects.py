"""Functions, classes and whole objects among a call's arguments, as what `values.flatten` stores.

A definition is stored by its place, and an object as a dict of its class and all its attributes.
"""

import os
import sys
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

import torch

from hyperloom.runtime.kernels import function_of, is_jit
from hyperloom.runtime.values import Reference, UnstorableError, is_plain_object, parts_of
from hyperloom.runtime.wire import OBJECT

MOST_PARTS = 512
"""Of one argument. A guard looks at each of them on every call."""
DEEPEST = 12


def is_definition(value: Any) -> bool:
    return isinstance(value, type | FunctionType) or _kernel_function(value) is not None


def described(value: Any) -> Any:
    room = iter(range(MOST_PARTS))

    def describe(part: Any, depth: int) -> Any:
        kind = type(part)
        if kind in (list, tuple):
            return kind(describe(item, depth) for item in part)
        if kind is dict:
            return {key: describe(item, depth) for key, item in part.items()}
        if depth and (depth > DEEPEST or next(room, None) is None):
            raise UnstorableError(f"an argument of type {type(value).__name__} holds too much")
        if is_definition(part):
            return _reference(part)
        if isinstance(part, tuple) and hasattr(part, "_fields"):
            attributes = dict(zip(part._fields, part, strict=True))
        elif is_plain_object(part) and not isinstance(part, torch.nn.Module) and _has_no_slots(part):
            attributes = vars(part)
        else:
            return part
        return {OBJECT: _reference(kind), **describe(dict(attributes), depth + 1)}

    return describe(value, 0)


class Objects:
    """Those of one call. `resolve` gives a definition as the callee's own file would import it."""

    def __init__(self, resolve: Callable[[Reference], Any]) -> None:
        self._resolve = resolve
        self._made: list[tuple[Any, dict[str, Any]]] = []

    def made(self, value: Any) -> Any:
        """The reverse of `described`."""
        if type(value) is Reference:
            return self._resolve(value)
        if type(value) in (list, tuple):
            return type(value)(map(self.made, value))
        if type(value) is not dict:
            return value
        parts = {key: self.made(item) for key, item in value.items()}
        if OBJECT not in parts:
            return parts
        kind = parts.pop(OBJECT)
        if issubclass(kind, tuple):
            return tuple.__new__(kind, parts.values())
        made = object.__new__(kind)
        vars(made).update(parts)
        self._made.append((made, parts_of(made) or {}))
        return made

    def written(self) -> Iterator[tuple[str, Any]]:
        """What the call has left on them."""
        for number, (made, before) in enumerate(self._made, 1):
            after = parts_of(made) or {}
            for name in before | after:
                if not _is_same(before.get(name), after.get(name)):
                    yield f"{type(made).__name__} {number}{name}", after.get(name)


def _is_same(one: Any, other: Any) -> bool:
    if isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor):
        views = [(each.data_ptr(), each.dtype, each.shape, each.stride()) for each in (one, other)]
        return views[0] == views[1]
    return one is other


def _has_no_slots(value: Any) -> bool:
    return hasattr(value, "__dict__") and len(parts_of(value) or ()) == len(vars(value))


def _kernel_function(value: Any) -> Any:
    if is_jit(value):
        return function_of(value)
    attributes = getattr(value, "__dict__", {})
    return _kernel_function(attributes.get("fn")) if "arg_names" in attributes else None


def _reference(value: Any) -> Reference:
    named = _kernel_function(value) or value
    home = sys.modules.get(named.__module__)
    path = getattr(home, "__file__", None) or ""
    if not path.endswith(".py") or vars(home).get(named.__name__) is not value:
        raise UnstorableError(f"it is given `{named.__name__}`, which no file defines at its top level")
    return Reference(os.path.realpath(path), named.__module__, named.__name__)
