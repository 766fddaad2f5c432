"""Reads the `domain` of run.json: whether a call is inside, and which sizes a row admits."""

import ast
import enum
import itertools
import math

import torch


class MismatchError(Exception):
    """Something other than a size differs from the pattern."""


def parameters_of(row):
    """An object's attributes each have a pattern, under the expression that reads them."""
    names = (node for key in row["arguments"] for node in ast.walk(ast.parse(key)))
    return frozenset(node.id for node in names if isinstance(node, ast.Name)) - {"getattr"}


def contains(row, arguments):
    try:
        lengths = list(_lengths_of(row, arguments, is_strict=True))
    except MismatchError:
        return False
    variables = {size["variables"][0]: length for size, length in lengths if _is_variable(size)}
    if any(variables[name] not in _values(span) for name, span in row.get("sizes", {}).items()):
        return False
    return all(
        length in _values(size["within"]) if size.get("within") else length == _at(size, variables)
        for size, length in lengths
    )


def admitted(row, arguments, recorded):
    """The row's values, in order, for a size that is `recorded` in these arguments."""
    choices = [
        _choices(size, row.get("sizes", {}))
        for size, length in _lengths_of(row, arguments, is_strict=False)
        if length == recorded
    ]
    # A pinned width may equal the size by chance.
    free = [values for values in choices if values != {recorded}]
    return sorted(set.intersection(*free) or free[0]) if free else [recorded]


def _lengths_of(row, arguments, is_strict):
    for key, pattern in row["arguments"].items():
        yield from _lengths(pattern, eval(key, {"__builtins__": {"getattr": getattr}}, arguments), is_strict)


def _lengths(pattern, value, is_strict):
    """Each size of the pattern, with the number that the value has in its place."""
    kind = pattern["kind"]
    if kind == "dict" and not isinstance(value, dict):  # An object, by its class and its attributes.
        attributes = value._asdict() if isinstance(value, tuple) else getattr(value, "__dict__", {})
        value = {"__object__": type(value), **attributes}
    if not _fits(pattern, value):
        if is_strict:
            raise MismatchError
    elif kind == "size":
        yield pattern["size"], value
    elif kind == "tensor":
        yield from zip(pattern.get("shape", ()), value.shape, strict=True)
        for size, stride, length in zip(pattern.get("strides") or (), value.stride(), value.shape):  # noqa: B905
            if length > 1:
                yield size, stride
    elif kind in ("sequence", "dict"):
        items = value.items() if kind == "dict" else value
        for item_pattern, item in zip(pattern.get("items", ()), items, strict=True):
            yield from _lengths(item_pattern, item, is_strict)


def _fits(pattern, value):
    expected = pattern.get("value")
    match pattern["kind"]:
        case "tensor":
            return (
                isinstance(value, torch.Tensor)
                and _is_named(value.dtype, expected)
                and value.dim() == len(pattern.get("shape", ()))
                and value.is_cuda == pattern.get("on_gpu", True)
                and (pattern.get("strides") is not None or value.is_contiguous())
            )
        case "size":
            return type(value) is int
        case "sequence":
            return isinstance(value, list | tuple) and len(value) == len(pattern.get("items", ()))
        case "dict":
            return isinstance(value, dict) and len(value) == len(pattern.get("items", ()))
        case "plain":
            return not isinstance(value, torch.Tensor) and value == expected
        case "dtype":
            return _is_named(value, expected)
        case "text":
            return (value.name if isinstance(value, enum.Enum) else str(value)) == expected
        case "float":
            return isinstance(value, float) and value == float(expected)
        case "definition":
            return getattr(value, "__name__", None) == expected
    raise ValueError(f"the audit knows no pattern of the kind {pattern['kind']}")


def _is_named(dtype, name):
    return str(dtype).removeprefix("torch.") == name.removeprefix("torch.")


def _is_variable(size):
    arithmetic = size.get("factor", 1), size.get("divisor", 1), size.get("offset", 0)
    return not size.get("within") and len(size.get("variables", ())) == 1 and arithmetic == (1, 1, 0)


def _at(size, variables):
    product = size.get("factor", 1) * math.prod(variables[name] for name in size.get("variables", ()))
    divisor = size.get("divisor", 1)
    return (product + divisor - 1) // divisor + size.get("offset", 0)


def _values(span):
    return range(span["low"], span["high"] + 1, span.get("step", 1))


def _choices(size, spans):
    if size.get("within"):
        return set(_values(size["within"]))
    names = size.get("variables", ())
    combinations = itertools.product(*(_values(spans[name]) for name in names))
    return {_at(size, dict(zip(names, values, strict=True))) for values in combinations}
