"""Dataclasses to JSON and back, for a Python that may lack pydantic."""

import dataclasses
import functools
import json
import types
import typing
from typing import Any, TypeVar

T = TypeVar("T")
_hints = functools.cache(typing.get_type_hints)


def dumps(record: Any) -> str:
    return json.dumps(record, default=dataclasses.asdict)


def loads(kind: type[T], text: str | bytes) -> T:
    return build(kind, json.loads(text))


def build(kind: type[T], value: Any) -> T:
    return typing.cast(T, _build(kind, value))


def _build(kind: Any, value: Any) -> Any:
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if value is None:
        return None
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: _build(_hints(kind)[name], item) for name, item in value.items()})
    if origin is tuple:
        return tuple(_build(inner[0], item) for item in value)
    if origin is dict:
        return {key: _build(inner[1], item) for key, item in value.items()}
    if origin in (types.UnionType, typing.Union):
        return _build(inner[0], value)
    return value
