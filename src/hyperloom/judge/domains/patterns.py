"""A call's arguments as patterns, whose sizes can be read and set by their place."""

import ast
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hyperloom.parsing.python import Function, function_at, parse
from hyperloom.patches.diff import PatchError, read_text
from hyperloom.records.domain import Domain, Pattern, Size
from hyperloom.runtime.loading.syntax import saved_tensors_of
from hyperloom.runtime.wire import ATTRIBUTES, SAVED_TENSORS, Case, Scalar, is_expanded

Slot = tuple[int, int | None]
"""A leaf's place, and an axis. The strides follow the axes, and an integer has none."""
INDICES = ("int32", "int64")


def call_of(case: Case, on_gpu: bool, arguments: Any = None) -> Pattern:
    """Of the recorded arguments, or of others in their place. Without a GPU, all count as on it."""
    pattern = functools.partial(_pattern, is_chain=bool(case.callee.chain))
    recorded = pattern(case.arguments, lambda storage: not on_gpu or case.storages[storage].on_gpu)
    if arguments is None:
        return recorded
    places = iter([leaf.on_gpu for leaf in leaves(recorded) if leaf.kind == "tensor"])
    return pattern(arguments, lambda storage: next(places))


def exact_domain(case: Case, on_gpu: bool) -> Domain:
    return Domain(arguments=by_parameter(case, call_of(case, on_gpu)))


def by_parameter(case: Case, call: Pattern) -> dict[str, Pattern]:
    positional = list(call.items[0].items)
    keywords = {str(pair.items[0].value): pair.items[1] for pair in call.items[1].items}
    if case.callee.chain:
        return dict(zip(case.callee.chain.parameters, positional, strict=True))
    if case.callee.kind == "native":
        return {f"argument {number}": each for number, each in enumerate(positional, 1)} | keywords
    if case.callee.kind == "launch":
        launch = case.launch
        given = {name: _plain(value) for name, value in launch.autotuned.items()}
        given |= dict(zip(launch.parameters, positional, strict=False)) | keywords
        derived = {name for each in launch.wrappers if each.kind == "heuristics" for name in each.supplies}
        return {name: given.get(name, _plain(None)) for name in launch.parameters if name not in derived}
    function = function_of(case)
    signature = function.args
    names = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    found = dict(part for pair in zip(names, positional, strict=False) for part in _read_of(*pair, function))
    if signature.vararg:
        found[signature.vararg.arg] = Pattern(kind="sequence", items=tuple(positional[len(names) :]))
    found |= {each.arg: keywords[each.arg] for each in signature.kwonlyargs}
    if signature.kwarg:
        rest = [pair for pair in call.items[1].items if pair.items[0].value not in found]
        found[signature.kwarg.arg] = Pattern(kind="dict", items=tuple(rest))
    return found


def _read_of(name: str, argument: Pattern, function: Function) -> Iterator[tuple[str, Pattern]]:
    """The argument, or the attributes of an object, each under the Python with which a guard asks for it."""
    if argument.kind != "dict" or [pair.items[0].value for pair in argument.items] != [ATTRIBUTES]:
        yield name, argument
        return
    for key, value in (pair.items for pair in argument.items[0].items[1].items):
        text = name
        for attribute in str(key.value).split("."):
            text = f'getattr({text}, "{attribute}", None)'
        unpacking = saved_tensors_of(function) if key.value == SAVED_TENSORS else None
        yield ast.unparse(unpacking.targets[0]) if unpacking else text, value


def function_of(case: Case) -> Function:
    """For a callee that is a function."""
    callee = case.callee
    if function := function_at(parse(read_text(Path(callee.path))), callee.name, case.site.line):
        return function
    raise PatchError(f"{callee.path} does not define {callee.name}")


def leaves(pattern: Pattern) -> list[Pattern]:
    """In the order of the runtime's `leaves_of`."""
    if pattern.kind == "dict":
        return [leaf for pair in pattern.items for leaf in leaves(pair.items[1])]
    return (
        [leaf for item in pattern.items for leaf in leaves(item)] if pattern.kind == "sequence" else [pattern]
    )


def sizes_of(call: Pattern) -> dict[Slot, int]:
    """Of a call without variables."""
    return {slot: size.factor for slot, size in _by_slot(leaves(call)).items()}


def with_sizes(call: Pattern, sizes: Mapping[Slot, Size]) -> Pattern:
    places = iter(range(len(leaves(call))))

    def rebuilt(pattern: Pattern) -> Pattern:
        if pattern.kind == "dict":
            pairs = [
                pair.model_copy(update={"items": (pair.items[0], rebuilt(pair.items[1]))})
                for pair in pattern.items
            ]
            return pattern.model_copy(update={"items": tuple(pairs)})
        if pattern.kind == "sequence":
            return pattern.model_copy(update={"items": tuple(map(rebuilt, pattern.items))})
        place, rank = next(places), len(pattern.shape)
        if rank and not pattern.strides and (place, rank) in sizes:
            shape, strides = ([sizes[place, start + axis] for axis in range(rank)] for start in (0, rank))
            given = None if _is_dense(shape, strides) else tuple(strides)
            return pattern.model_copy(update={"shape": tuple(shape), "strides": given})
        new = tuple(sizes.get((place, axis), size) for axis, size in _sizes(pattern))
        if pattern.kind == "size":
            return pattern.model_copy(update={"size": new[0]})
        return pattern.model_copy(update={"shape": new[:rank], "strides": pattern.strides and new[rank:]})

    return rebuilt(call)


def admits(domain: Domain, arguments: Mapping[str, Pattern]) -> bool:
    """`arguments` have no variables."""
    wanted, actual = (
        Pattern(kind="sequence", items=tuple(each.values())) for each in (domain.arguments, arguments)
    )
    expected, sizes = _by_slot(leaves(wanted)), sizes_of(actual)
    if sizes.keys() != expected.keys() or with_sizes(actual, expected) != wanted:
        return False
    bound = {
        size.variables[0]: sizes[slot]
        for slot, size in expected.items()
        if len(size.variables) == 1 and size == Size(variables=size.variables)
    }
    return all(bound[name] in span.values for name, span in domain.sizes.items()) and all(
        sizes[slot] in size.within.values if size.within else sizes[slot] == size.at(bound)
        for slot, size in expected.items()
    )


def sizes_in(domain: Domain) -> dict[Slot, Size]:
    """With the strides of contiguous tensors too."""
    return _by_slot(
        leaf if leaf.strides else leaf.model_copy(update={"strides": _dense_strides(leaf.shape)})
        for leaf in leaves_of_domain(domain)
    )


def leaves_of_domain(domain: Domain) -> list[Pattern]:
    return [leaf for each in domain.arguments.values() for leaf in leaves(each)]


def is_index(leaf: Pattern) -> bool:
    return leaf.kind == "tensor" and leaf.value in INDICES


def shape_of(leaf: Pattern) -> list[int]:
    return [size.factor for size in leaf.shape]


def widths_of(case: Case) -> tuple[int, ...]:
    """The last axes of the kernel's matrices. They belong to the model, whatever the number of tokens."""
    tensors = case.launch.tensors.values()
    return tuple(each.shape[-1] for each in tensors if len(each.shape) > 1 and each.dtype not in INDICES)


def bucket(size: int) -> range:
    """The sizes up to the next power of two, from past the one before."""
    top = 1 << max(size - 1, 0).bit_length()
    return range(top // 2 + 1, top + 1)


def _by_slot(found: Iterable[Pattern]) -> dict[Slot, Size]:
    return {(place, axis): size for place, leaf in enumerate(found) for axis, size in _sizes(leaf)}


def _sizes(leaf: Pattern) -> Iterator[tuple[int | None, Size]]:
    if leaf.size:
        yield None, leaf.size
    yield from enumerate((*leaf.shape, *(leaf.strides or ())))


def _plain(value: Scalar) -> Pattern:
    return (
        Pattern(kind="size", size=Size(factor=value))
        if type(value) is int
        else Pattern(kind="plain", value=value)
    )


def _pattern(node: Any, is_on_gpu: Callable[[int], bool], is_chain: bool = False) -> Pattern:
    """Only a chain's guard tells a tuple from a list, and ignores the stride of an axis of one element."""
    if isinstance(node, list | tuple):
        return Pattern(kind="sequence", items=tuple(_pattern(item, is_on_gpu, is_chain) for item in node))
    if not isinstance(node, dict):
        return _plain(node)
    [(kind, content)] = node.items()
    if kind == "tensor":
        storage, dtype, shape, strides, _ = content
        is_dense = _is_contiguous(shape, strides) and (is_chain or not is_expanded(strides))
        return Pattern(
            kind="tensor",
            value=dtype,
            shape=tuple(Size(factor=size) for size in shape),
            strides=None if is_dense else tuple(Size(factor=step) for step in strides),
            on_gpu=is_on_gpu(storage),
        )
    if kind == "dict":
        return _pattern(content, is_on_gpu, is_chain).model_copy(update={"kind": "dict"})
    if kind in ("tuple", "size"):
        return _pattern(content, is_on_gpu, is_chain).model_copy(update={"value": kind if is_chain else None})
    if kind in ("float", "dtype"):
        return Pattern(kind=kind, value=content)
    if kind == "constexpr":
        return Pattern(kind="text", value=kind)  # No look-up finds this, so such a call gets no patch.
    if kind == "reference":
        return Pattern(kind="definition", value=content[-1])
    return Pattern(kind="text", value=content[-1] if kind == "enum" else content)


def _dense_strides(shape: Sequence[Size]) -> tuple[Size, ...]:
    return tuple(
        Size(
            factor=math.prod(size.factor for size in shape[axis + 1 :]),
            variables=tuple(sorted(name for size in shape[axis + 1 :] for name in size.variables)),
        )
        for axis in range(len(shape))
    )


def _is_dense(shape: Sequence[Size], strides: Sequence[Size]) -> bool:
    return Size(factor=0) in shape or all(
        size == Size() or a == b for size, a, b in zip(shape, strides, _dense_strides(shape), strict=True)
    )


def _is_contiguous(shape: Sequence[int], strides: Sequence[int]) -> bool:
    dense = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return 0 in shape or all(size == 1 or a == b for size, a, b in zip(shape, strides, dense, strict=True))
