"""Walks the values that calls take and return, and stores arguments as JSON and raw storages.

Strides, offsets and aliasing survive storing.
"""

import enum
import importlib
import types
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import triton.language as tl

from hyperloom.runtime.wire import dtype_name

WHOLE_STORAGE_BYTES = 16 << 20
"""Of a larger storage, such as a pool for all layers, only the part that the arguments view is taken."""
ALIGNMENT = 512
_HEAP_TYPE = 1 << 9


class UnstorableError(Exception):
    pass


@dataclass(frozen=True)
class Reference:
    """To a function, a kernel or a class at the top of a file."""

    path: str
    module: str
    name: str


@dataclass(frozen=True)
class Span:
    """The bytes of one storage."""

    data: Any
    payload: Any
    """The dtype of its values if they may be resampled; None for indices, lengths and masks."""
    address: int
    whole_size: int = 0
    """Of the storage."""


def parts_of(value: Any) -> dict[str, Any] | None:
    """What a container or a plain object holds, by how Python would ask for it. None for anything else."""
    if isinstance(value, Mapping):
        return {f"[{key!r}]": item for key, item in value.items()} | _attributes(value)
    if isinstance(value, list | tuple | deque):
        return {f"[{index}]": item for index, item in enumerate(value)} | _attributes(value)
    return _attributes(value) if is_plain_object(value) else None


def leaves_of(value: Any, seen: tuple[int, ...] = ()) -> Iterator[Any]:
    """`seen` holds the ids of the objects around it, to which it may point back."""
    parts = parts_of(value)
    if parts is None:
        yield value
    elif id(value) not in seen:
        for part in parts.values():
            yield from leaves_of(part, (*seen, id(value)))


def tensors_in(value: Any) -> Iterator[Any]:
    return (leaf for leaf in leaves_of(value) if isinstance(leaf, torch.Tensor))


def with_leaves(arguments: Any, leaves: Iterator[Any]) -> Any:
    """Stored arguments with others in place of their `leaves_of`."""
    if type(arguments) is dict:
        return {key: with_leaves(item, leaves) for key, item in arguments.items()}
    if isinstance(arguments, list | tuple):
        return type(arguments)([with_leaves(item, leaves) for item in arguments])
    return next(leaves)


def is_plain_tensor(value: Any) -> bool:
    """One that its shape and strides describe."""
    is_torchs = type(value) in (torch.Tensor, torch.nn.Parameter)
    return is_torchs and value.layout == torch.strided and not value.is_nested


def is_index(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.dtype in (torch.int32, torch.int64)


def signature(value: Any, coarse: bool = False) -> Hashable:
    """What makes two calls the same case. A coarse signature rounds sizes up to powers of two."""

    def size(number: int) -> int:
        return (number - 1).bit_length() if coarse else number

    def of_tensor(tensor: Any) -> Hashable:
        return tensor.dtype, tuple(map(size, tensor.shape)), tuple(map(size, tensor.stride()))

    def freeze(node: Any) -> Hashable:
        if isinstance(node, dict):
            return tuple((key, freeze(item)) for key, item in node.items())
        if isinstance(node, list):
            return tuple(map(freeze, node))
        return "float" if isinstance(node, float) else size(node) if type(node) is int else node

    return freeze(_encode(value, of_tensor))


def flatten(value: Any) -> tuple[Any, list[Span]]:
    views: dict[tuple[Any, int], list[Any]] = {}
    for tensor in tensors_in(value):
        views.setdefault(_storage_key(tensor), []).append(tensor)
    places = {key: (index, *_extent(tensors)) for index, (key, tensors) in enumerate(views.items())}

    def of_tensor(tensor: Any) -> Any:
        index, start, _ = places[_storage_key(tensor)]
        offset = tensor.storage_offset() - start // tensor.element_size() if tensor.numel() else 0
        return {
            "tensor": [index, dtype_name(tensor.dtype), list(tensor.shape), list(tensor.stride()), offset]
        }

    spans = []
    for key, tensors in views.items():
        _, start, end = places[key]
        data = torch.empty(0, dtype=torch.uint8, device=tensors[0].device)
        data.set_(tensors[0].untyped_storage(), start, (end - start,), (1,))
        dtypes = sorted((tensor.dtype for tensor in tensors), key=lambda dtype: -dtype.itemsize)
        payload = dtypes[0] if all(map(_is_payload, dtypes)) else None
        spans.append(Span(data, payload, key[1] + start, data.untyped_storage().nbytes()))
    return _encode(value, of_tensor), spans


def rebuild(node: Any, storages: Sequence[Any] | None, gpu: str) -> Any:
    """Without storages, each tensor is None."""
    if isinstance(node, list):
        return [rebuild(item, storages, gpu) for item in node]
    if not isinstance(node, dict):
        return node
    [(kind, content)] = node.items()
    if kind == "tensor":
        if storages is None:
            return None
        index, dtype, shape, stride, offset = content
        tensor = torch.empty(0, dtype=getattr(torch, dtype), device=storages[index].device)
        offset += storages[index].storage_offset() // tensor.element_size()
        return tensor.set_(storages[index].untyped_storage(), offset, shape, stride)
    builders: dict[str, Callable[[Any], Any]] = {
        "tuple": tuple,
        "size": torch.Size,
        "dict": dict,
        "float": float,
        "dtype": lambda name: getattr(torch, name),
        "device": lambda name: torch.device(gpu if name == "cuda" else name),
        "triton_dtype": tl.dtype,
        "constexpr": tl.constexpr,
        "reference": lambda names: Reference(*names),
        "enum": lambda names: getattr(importlib.import_module(names[0]), names[1])[names[2]],
    }
    return builders[kind](rebuild(content, storages, gpu))


def _encode(value: Any, of_tensor: Callable[[Any], Any]) -> Any:
    def each(items: Any) -> list[Any]:
        return [_encode(item, of_tensor) for item in items]

    kind = type(value)
    if kind is float and not abs(value) < float("inf"):
        return {"float": str(value)}
    if value is None or kind in (bool, int, float, str):
        return value
    if (kind is torch.Tensor or isinstance(value, torch.nn.Parameter)) and value.layout == torch.strided:
        return of_tensor(value)
    if kind is list:
        return each(value)
    if kind in (tuple, torch.Size):
        return {"tuple" if kind is tuple else "size": each(value)}
    if kind is dict:
        return {"dict": [each(item) for item in value.items()]}
    if kind is torch.dtype:
        return {"dtype": dtype_name(value)}
    if kind is torch.device:
        return {"device": value.type}
    if kind is tl.dtype:
        return {"triton_dtype": value.name}
    if kind is tl.constexpr:
        return {"constexpr": _encode(value.value, of_tensor)}
    if kind is Reference:
        return {"reference": [value.path, value.module, value.name]}
    if isinstance(value, enum.Enum) and kind.__module__ != "__main__" and kind.__qualname__.isidentifier():
        return {"enum": [kind.__module__, kind.__name__, value.name]}
    if kind.__module__ == "numpy" and value.ndim == 0:
        return _encode(value.item(), of_tensor)
    raise UnstorableError(f"an argument of type {kind.__name__} cannot be stored")


def is_plain_object(value: Any) -> bool:
    """Whether its attributes are all of its state, which is not so if a class written in C is behind it."""
    kind = type(value)
    if kind is object or isinstance(value, tl.dtype | tl.constexpr | enum.Enum | torch.Tensor | Reference):
        return False
    bases = [base for base in kind.__mro__ if base not in (object, types.SimpleNamespace)]
    return all(
        base.__flags__ & _HEAP_TYPE and not isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
        for base in bases
    )


def _attributes(value: Any) -> dict[str, Any]:
    slots = [
        name
        for base in type(value).__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType) and hasattr(value, name)
    ]
    return {f".{name}": getattr(value, name) for name in (*getattr(value, "__dict__", ()), *slots)}


def _is_payload(dtype: Any) -> bool:
    return bool(dtype.is_floating_point or dtype in (torch.uint8, torch.int8))


def _storage_key(tensor: Any) -> tuple[Any, int]:
    return tensor.device, tensor.untyped_storage().data_ptr()


def _extent(tensors: list[Any]) -> tuple[int, int]:
    size = tensors[0].untyped_storage().nbytes()
    if size <= WHOLE_STORAGE_BYTES:
        return 0, size
    starts, ends = [], []
    for tensor in filter(torch.numel, tensors):
        last = sum(
            (length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True)
        )
        starts.append(tensor.storage_offset() * tensor.element_size())
        ends.append(starts[-1] + (last + 1) * tensor.element_size())
    return min(starts, default=0) // ALIGNMENT * ALIGNMENT, max(ends, default=0)
