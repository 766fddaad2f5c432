"""Objects among a launcher's arguments, such as `self` and `ctx`, as the attributes that its text reads.

A guard can test those, and a stand-in can hold them. A launcher that hands an object on, or calls it, has no
such list. That object is stored whole, unless it is `self`: that method is recorded at its launch.
"""

import ast
import functools
import inspect
import tokenize
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

import torch
from triton.compiler import CompiledKernel

from hyperloom.runtime.launchers import arguments_of, can_be_called_again, needs_only_its_arguments
from hyperloom.runtime.loading.syntax import first_line_of, parse_text, saved_tensors_of
from hyperloom.runtime.objects import Objects, described, is_definition
from hyperloom.runtime.values import Reference, UnstorableError, is_plain_object, signature
from hyperloom.runtime.wire import ATTRIBUTES, SAVED_TENSORS

CONTEXT_METHODS = ("save_for_backward", "mark_dirty", "mark_non_differentiable", "set_materialize_grads")
"""Of autograd's `ctx`. What they are given counts among a call's results."""


@functools.cache
def syntax_of(code: CodeType) -> tuple[str, ast.FunctionDef] | None:
    """For a function at the top of its file, or of a class that is, with that class's name."""
    try:
        with tokenize.open(code.co_filename) as file:
            module = parse_text(file.read())
    except (OSError, SyntaxError, ValueError):
        return None
    for top in module.body:
        owner, members = (top.name, top.body) if isinstance(top, ast.ClassDef) else ("", [top])
        for node in (each for each in members if isinstance(each, ast.FunctionDef)):
            if first_line_of(node) == code.co_firstlineno:
                return owner, node
    return None


def can_be_recorded(frame: FrameType) -> bool:
    return can_be_called_again(frame) or (needs_only_its_arguments(frame) and _is_method(frame.f_code))


def _is_method(code: CodeType) -> bool:
    """One that would run the same outside its class."""
    owner = (syntax_of(code) or ("",))[0]
    private = f"_{owner.lstrip('_')}__"
    return (
        bool(owner) and not code.co_freevars and not any(name.startswith(private) for name in code.co_names)
    )


def described_arguments(frame: FrameType, by_attributes: bool) -> tuple[tuple[Any, ...], dict[str, Any]]:
    args, kwargs = arguments_of(frame)
    code = frame.f_code

    def describe(name: str, value: Any) -> Any:
        if name == "cls":
            raise UnstorableError("a class's attributes are not recorded")
        if found := syntax_of(code) if by_attributes and _is_object(value) else None:
            try:
                read = described(dict(_attributes(found[1], name, value)))
                signature(read)  # A method may be among them.
                return {ATTRIBUTES: read}
            except UnstorableError:
                if _is_context(value) or (found[0] and name == "self"):
                    raise
        return described(value)

    named = [describe(*pair) for pair in zip(code.co_varnames[: code.co_argcount], args, strict=False)]
    return (*named, *described(args[len(named) :])), described(kwargs)


def with_stand_ins(function: Callable[..., Any], resolve: Callable[[Reference], Any]) -> Callable[..., Any]:
    """What the call leaves on its objects is a part of its result."""

    def call(*args: Any, **kwargs: Any) -> Any:
        written: dict[str, Any] = {}
        objects = Objects(resolve)
        made = [
            _stand_in(each[ATTRIBUTES], f"argument {number}", written) if _is_described(each) else each
            for number, each in enumerate(objects.made(args), 1)
        ]
        result = function(*made, **objects.made(kwargs))
        written.update(objects.written())
        if isinstance(result, CompiledKernel):  # It ends in `return kernel[grid](...)`.
            result = None
        return (result, written) if written else result

    return call


def _is_described(value: Any) -> bool:
    return type(value) is dict and ATTRIBUTES in value


def _stand_in(attributes: dict[str, Any], name: str, written: dict[str, Any]) -> Any:
    class StandIn(SimpleNamespace):
        def __setattr__(self, key: str, value: Any) -> None:
            written[f"{name}.{key}"] = vars(self)[key] = value

    def noting(method: str) -> Callable[..., None]:
        return lambda *given: written.update({f"{name}.{method}": given})

    own = {method: noting(method) for method in CONTEXT_METHODS}
    for first in dict.fromkeys(path.partition(".")[0] for path in attributes):
        inner = {
            path.partition(".")[2]: each for path, each in attributes.items() if path.startswith(f"{first}.")
        }
        own[first] = _stand_in(inner, f"{name}.{first}", written) if inner else attributes[first]
    return StandIn(**own)


def _is_context(value: Any) -> bool:
    return isinstance(value, torch.autograd.function.FunctionCtx)


def _is_object(value: Any) -> bool:
    is_container = isinstance(value, dict | list | tuple)
    return _is_context(value) or (not is_container and is_plain_object(value) and not is_definition(value))


def _attributes(function: ast.FunctionDef, parameter: str, owner: Any) -> Iterator[tuple[str, Any]]:
    parents = {child: node for node in ast.walk(function) for child in ast.iter_child_nodes(node)}
    for use in (each for each in parents if isinstance(each, ast.Name) and each.id == parameter):
        node: ast.AST = use
        value, path = owner, list[str]()
        while _is_object(value):
            if not isinstance(node := parents[node], ast.Attribute):
                raise UnstorableError(f"it uses `{'.'.join([parameter, *path])}` as a whole")
            is_set = isinstance(node.ctx, ast.Store) and not isinstance(parents[node], ast.AugAssign)
            if not path and (is_set or (_is_context(value) and node.attr in CONTEXT_METHODS)):
                break
            path.append(node.attr)
            value = _read(value, path, function, node)
        else:
            yield ".".join(path), value


def _read(owner: Any, path: Sequence[str], function: ast.FunctionDef, node: ast.Attribute) -> Any:
    """Without an effect. One that is missing counts as None, as it does for the guard."""
    name = path[-1]
    if isinstance(inspect.getattr_static(owner, name, None), property | functools.cached_property):
        raise UnstorableError(f"it reads the property `{name}`")
    if name == SAVED_TENSORS and _is_context(owner):
        # Under checkpointing, these may be unpacked only once.
        has_hooks = any(getattr(each, "unpack_hook", True) for each in owner._raw_saved_tensors)
        first = saved_tensors_of(function)
        if has_hooks or not first or first.value is not node:
            raise UnstorableError("its saved tensors cannot be read twice")
    return getattr(owner, name, None)
