"""Reductions of a row that is held in several blocks."""

import functools
import math
import operator
from collections.abc import Sequence

from hyperloom.agents.kernel.backends.fuse.generate.program import Program
from hyperloom.agents.kernel.backends.fuse.generate.values import (
    FLOAT,
    Binding,
    Value,
    bitcast,
    call,
    infix,
    where,
)

REDUCTIONS = ("sum", "mean", "amax", "amin")
Part = tuple[int, Value]
"""How many columns, and their values."""


def reduce(name: str, parts: Sequence[Part], program: Program) -> Value:
    if name in ("sum", "mean"):
        value = _fold("sum", parts, 0.0, program)
        width = sum(count for count, _ in parts)
        return value if name == "sum" else value * Value(f"1 / {width}", (), FLOAT, Binding.PRODUCT)
    function = name.removeprefix("a")
    if parts[0][1].dtype != FLOAT:
        return _fold(function, parts, 2**31 - 1 if name == "amin" else -(2**31), program)
    # tl.max drops a NaN, and torch keeps it. As integers, magnitudes have the same order, with NaN on top.
    if name == "amax" and all(_is_magnitude(value) for _, value in parts):
        bits = [(count, bitcast(value, "int32")) for count, value in parts]
        return bitcast(_fold("max", bits, 0, program), FLOAT)
    nans = [(count, where(infix(value, "!=", value), value, 0.0)) for count, value in parts]
    extreme = _fold(function, parts, math.inf if name == "amin" else -math.inf, program)
    return extreme - _fold("sum", nans, 0.0, program)


def _is_magnitude(value: Value) -> bool:
    return _is_magnitude(value.arguments[0]) if value.role == "cast" else value.role == "abs"


def _fold(function: str, parts: Sequence[Part], neutral: float, program: Program) -> Value:
    """Blocks of one length are combined lane by lane first, which saves shuffles."""
    combine = operator.add if function == "sum" else functools.partial(call, f"tl.{function}imum")
    results = []
    for count in dict.fromkeys(count for count, _ in parts):
        block = functools.reduce(combine, [value for length, value in parts if length == count])
        if count > 1:
            block = program.fold(f"tl.{function}", program.pad(block, count, neutral))
        results.append(block)
    return functools.reduce(combine, results)
