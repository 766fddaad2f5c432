"""Objects among a chain's arguments, as dicts of their class and of the attributes that the chain read."""

import contextlib
import functools
import importlib
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import torch

from hyperloom.runtime.fusion.purity import is_fixed
from hyperloom.runtime.values import UnstorableError, is_plain_object
from hyperloom.runtime.wire import CLASS, IMPORTED, IS_CALLED, LACKS

DEEPEST = 12
LONGEST = 64
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_compiled_call_impl")
_MODULE_FILE = torch.nn.modules.module.__file__
_SIMPLE = (bool, int, float, str, type(None), torch.Size, torch.dtype, torch.device)
_MISSING = object()


@dataclass
class Reads:
    """What a chain has been seen to ask of objects, by their class."""

    names: dict[type, dict[str, None]] = field(default_factory=dict)
    called: set[type] = field(default_factory=set)
    has_written: bool = False
    """To a list or a dict, on any call. The next one may write the same again, which does not show."""

    def __len__(self) -> int:
        return sum(map(len, self.names.values())) + len(self.called)

    @contextlib.contextmanager
    def watching(self, arguments: Any) -> Iterator[None]:
        originals: dict[type, Any] = {}
        containers: dict[int, tuple[Any, list[Any]]] = {}

        def follow(value: Any) -> None:
            if type(value) in (list, tuple, dict):
                if id(value) not in containers:
                    containers[id(value)] = value, _contents(value)
                    for item in _contents(value):
                        follow(item)
            elif _is_object(value) and (kind := type(value)) not in originals:
                originals[kind] = vars(kind).get("__getattribute__")
                kind.__getattribute__ = self._noting(kind, follow)

        follow(arguments)
        try:
            yield
        finally:
            for kind, original in originals.items():
                del kind.__getattribute__
                if original:
                    kind.__getattribute__ = original  # type: ignore[method-assign]
            self.has_written |= any(
                list(map(id, before)) != list(map(id, _contents(each)))
                for each, before in containers.values()
            )

    def _noting(self, kind: type, follow: Callable[[Any], None]) -> Any:
        original, thread = _look_up_of(kind), threading.get_ident()

        def noted(owner: Any, name: str) -> Any:
            if threading.get_ident() != thread:
                return original(owner, name)
            reader = sys._getframe(1)
            if reader.f_code.co_filename == _MODULE_FILE:
                if name == "forward":
                    self.called.add(type(owner))
                return original(owner, name)
            if name.startswith("__") or reader.f_globals.get("__name__", "").startswith("hyperloom."):
                return original(owner, name)
            self.names.setdefault(type(owner), {})[name] = None
            try:
                value = original(owner, name)
            except AttributeError:
                if not hasattr(type(owner), "__getattr__"):
                    raise
                value = type(owner).__getattr__(owner, name)
            follow(value)
            return value

        noted.original = original  # type: ignore[attr-defined]
        return noted

    def described(self, value: Any, depth: int = 0) -> Any:
        """Made of what `values.flatten` stores."""
        kind = type(value)
        if kind in _SIMPLE or (kind in (torch.Tensor, torch.nn.Parameter) and _has_its_values(value)):
            return value
        if depth > DEEPEST or (kind in (list, tuple, dict) and len(value) > LONGEST):
            raise UnstorableError(f"a {kind.__name__} that it reads holds too much")
        if kind in (list, tuple):
            return kind(self.described(item, depth + 1) for item in value)
        if kind is dict and all(type(key) in (str, int) for key in value):
            return {key: self.described(item, depth + 1) for key, item in value.items()}
        if kind in (FunctionType, BuiltinFunctionType, ModuleType):
            if not is_fixed(value):
                raise UnstorableError(f"it is given `{value.__name__}`, which has a state or an effect")
            return {IMPORTED: _imported_name(value)}
        if kind is functools.partial:
            parts = {"func": value.func, "args": value.args, "keywords": value.keywords}
            return {CLASS: _class_name(kind), **self.described(parts, depth + 1)}
        if not _is_object(value):
            raise UnstorableError(f"it reads a {kind.__name__}, which cannot be stored")
        return self._object(value, depth)

    def _object(self, value: Any, depth: int) -> dict[str, Any]:
        kind = type(value)
        found: dict[str, Any] = {CLASS: _class_name(kind)}
        if kind in self.called:
            if any(getattr(value, name) for name in HOOKS) or "forward" in vars(value):
                raise UnstorableError(f"it calls a {kind.__name__} that has hooks, or a forward of its own")
            found[IS_CALLED] = True
        for name in self.names.get(kind, ()):
            # A method or a property comes with the class, and what it reads is noted in turn.
            member = inspect.getattr_static(value, name, None)
            is_own = name in getattr(value, "__dict__", ()) or inspect.ismemberdescriptor(member)
            if not is_own and hasattr(member, "__get__"):
                if isinstance(_look_up_of(kind), FunctionType):
                    raise UnstorableError(f"it asks a {kind.__name__} for `{name}`, which may be any method")
                continue
            attribute = getattr(value, name, _MISSING)
            if attribute is _MISSING:
                found[LACKS] = (*found.get(LACKS, ()), name)
            else:
                found[name] = self.described(attribute, depth + 1)
        return found


def _look_up_of(kind: type) -> Any:
    """Its own `__getattribute__`, under any of ours."""
    inherited = inspect.getattr_static(kind, "__getattribute__")
    return getattr(inherited, "original", inherited)


def _contents(container: Any) -> list[Any]:
    return [*container, *(container.values() if type(container) is dict else ())]


def with_objects(value: Any, load: Callable[[str], ModuleType]) -> Any:
    """The reverse of `Reads.described`. `load` gives the module of a file that cannot be imported."""
    if type(value) in (list, tuple):
        return type(value)(with_objects(item, load) for item in value)
    if type(value) is not dict:
        return value
    if IMPORTED in value:
        module, name = value[IMPORTED]
        return getattr(importlib.import_module(module), name) if name else importlib.import_module(module)
    parts = {
        key: with_objects(item, load) for key, item in value.items() if key not in (CLASS, IS_CALLED, LACKS)
    }
    if CLASS not in value:
        return parts
    kind = _class(load, *value[CLASS])
    if kind is functools.partial:
        return kind(parts["func"], *parts["args"], **parts["keywords"])
    made = object.__new__(kind)
    if isinstance(made, torch.nn.Module):
        torch.nn.Module.__init__(made)
    for name, attribute in parts.items():
        object.__setattr__(made, name, attribute)
    return made


def _has_its_values(tensor: Any) -> bool:
    is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return not (is_wrapped or tensor.is_nested or tensor.is_meta or tensor.is_conj() or tensor.is_neg())


def _is_object(value: Any) -> bool:
    return is_plain_object(value) and not isinstance(value, type) and type(value).__module__ != "types"


def _class_name(kind: type) -> tuple[str, str, str]:
    path = getattr(sys.modules.get(kind.__module__), "__file__", None)
    if not path or "<locals>" in kind.__qualname__:
        raise UnstorableError(f"it reads a {kind.__name__}, whose class is not at the top of a file")
    return os.path.realpath(path), kind.__module__, kind.__qualname__


def _class(load: Callable[[str], ModuleType], path: str, module: str, name: str) -> Any:
    owner = None
    # A lone file may be a script, which importing would run.
    if "." in module or module in sys.stdlib_module_names:
        with contextlib.suppress(Exception):
            owner = importlib.import_module(module)
    return functools.reduce(getattr, name.split("."), owner or load(path))


def _imported_name(value: Any) -> tuple[str, str]:
    module, name = (value.__name__, "") if type(value) is ModuleType else (value.__module__, value.__name__)
    home = sys.modules.get(module or "")
    # A module of C, as `torch._C._nn` is, has no `__package__`.
    is_importable = home and (
        "." in module or getattr(home, "__package__", None) or module in sys.stdlib_module_names
    )
    if not is_importable or (name and getattr(home, name, None) is not value):
        raise UnstorableError(f"it is given `{value.__name__}`, which no package holds under that name")
    return module, name
