"""Scalar integer arithmetic of the IR, on values that may not be known."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from hyperloom.runtime.ir import Operation


@dataclass(frozen=True)
class Open:
    """Depends on a program id or a loop counter, which has to take each of its values to settle it."""

    variable: str


Value = int | Open | None
"""None for what only running the kernel could tell."""


def _quotient(left: int, right: int) -> int:
    """Rounds towards zero, unlike Python."""
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


_SIGNED: dict[str, Callable[..., int]] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "divsi": _quotient,
    "remsi": lambda left, right: left - right * _quotient(left, right),
    "ceildivsi": lambda left, right: -(-left // right),
    "minsi": min,
    "maxsi": max,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": lambda left, right: left << min(right, 64),
    "shrsi": operator.rshift,
    "extsi": int,
    "trunci": int,
    "bitcast": int,
    "select": lambda condition, left, right: left if condition else right,
    "eq": operator.eq,
    "ne": operator.ne,
    **{f"s{name}": getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}
_UNSIGNED: dict[str, Callable[..., int]] = {
    "divui": operator.floordiv,
    "remui": operator.mod,
    "minui": min,
    "maxui": max,
    "shrui": operator.rshift,
    "extui": int,
    **{f"u{name}": getattr(operator, name) for name in ("lt", "le", "gt", "ge")},
}
_WIDTHS = {"i1": 1, "i8": 8, "i16": 16, "i32": 32, "i64": 64}
Rule = Callable[[Mapping[str, Value]], Value]


def rule_for(operation: Operation) -> Rule | None:
    """How to compute an operation's result from the values so far, if it is a scalar integer."""
    dialect, _, name = operation.name.partition(".")
    words = operation.text.partition(" loc(")[0].replace(",", " ").split()
    if dialect != "arith" or not words:
        return None
    if name == "constant" and words[0] in ("true", "false"):
        return lambda values: int(words[0] == "true")
    if words[-1] not in _WIDTHS:
        return None
    if name == "constant":
        constant = int(words[0])
        return lambda values: constant
    width, name = (1, words[0]) if name == "cmpi" else (_WIDTHS[words[-1]], name)
    function, operands = _SIGNED.get(name) or _UNSIGNED.get(name), operation.operands
    if function is None:
        return None

    def rule(values: Mapping[str, Value]) -> Value:
        given = [values.get(each) for each in operands]
        numbers = [each for each in given if isinstance(each, int)]
        if len(numbers) < len(given):
            return None if None in given else next(each for each in given if isinstance(each, Open))
        if name in _UNSIGNED and min(numbers) < 0:
            return None
        try:
            result = int(function(*numbers))
        except (ZeroDivisionError, ValueError):
            return None
        half = 1 << width - 1
        return result & 1 if width == 1 else (result + half) % (2 * half) - half

    return rule
