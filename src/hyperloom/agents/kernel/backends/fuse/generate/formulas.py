"""Pointwise operators, with the order of operations and the roundings of ATen's GPU kernels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from hyperloom.agents.kernel.backends.fuse.generate.values import (
    FLOAT,
    HALVES,
    Binding,
    Value,
    bitcast,
    call,
    cast,
    constant,
    infix,
    is_float,
    literal,
    negated,
    prefix,
    rounded,
    typed,
    where,
)
from hyperloom.runtime.fusion.graph import Node

KEEP_NAN = "propagate_nan=tl.PropagateNan.ALL"
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
BITWISE = {"and": "&", "or": "|", "xor": "^"}
FP8_LIMITS = {
    "float8_e4m3fn": (">", 464.0),
    "float8_e5m2": (">=", 61440.0),
    "float8_e4m3fnuz": (">=", 248.0),
    "float8_e5m2fnuz": (">=", 61440.0),
}
"""From where a value rounds to beyond the largest one."""
E5M2_INFINITY = 0x7C
"""In its place the other formats have a NaN."""
IN_LIBDEVICE = "cos erf exp exp2 expm1 log log1p log2 rsqrt sin tanh trunc"
WORDS = {"add": "sum", "sub": "diff", "rsub": "diff", "mul": "scaled", "div": "scaled", "addcmul": "affine"}


def apply(node: Node, operands: Sequence[Any]) -> Value:
    """An operand is a value, or a constant of the call."""
    if node.operator == "copy":
        return _copy(node.dtype, *operands)
    name, dtype = node.operator, node.promoted
    if name == "masked_fill":
        name, operands = "where", (operands[1], operands[2], operands[0])
    if name == "where":
        value = where(cast(operands[0], "bool"), *(_as(each, dtype) for each in operands[1:]))
    else:
        value = _compute(name, dtype, [cast(x, dtype) if isinstance(x, Value) else x for x in operands])
    if not any(value is each for each in operands):
        value.word = WORDS.get(name, name)
    return typed(cast(value if value.dtype == "bool" else cast(value, dtype), node.dtype))


def fill(number: float, dtype: str) -> Value:
    return cast(typed(constant(number, FLOAT if dtype in FP8_LIMITS else dtype)), dtype)


def _as(operand: Any, dtype: str) -> Any:
    if isinstance(operand, Value):
        return cast(operand, dtype)
    return constant(operand, dtype) if isinstance(operand, int | float) else operand


def _compute(name: str, dtype: str, operands: list[Any]) -> Value:
    wide = FLOAT if is_float(dtype) else "int32" if dtype in ("int8", "uint8", "int16") else dtype
    if name in COMPARISONS:
        left, right = (_as(_as(each, dtype), wide) for each in operands)
        return infix(left, COMPARISONS[name], right)
    if name.startswith(("logical_", "bitwise_")) or (name, dtype) == ("mul", "bool"):
        left, *rest = (_as(each, dtype) for each in operands)
        return infix(left, BITWISE.get(name.partition("_")[2], "&"), *rest) if rest else prefix("~", left)
    if name == "pow":
        return _power(dtype, *operands)
    # One sum or product of halves has the same bits as in fp32 with a rounding, and costs less.
    is_exact = all(each == rounded(each, dtype) for each in operands if isinstance(each, int | float))
    is_single = name in ("mul", "neg", "abs") or (name in ("add", "sub", "rsub") and operands[2] == 1)
    if dtype in HALVES and is_single and is_exact:
        wide = dtype
    return _FORMULAS[name](*(_as(each, wide) for each in operands))


def _copy(dtype: str, source: Any, saturates: bool = True) -> Value:
    value = source if isinstance(source, Value) else fill(source, FLOAT if dtype in FP8_LIMITS else dtype)
    if saturates or value.dtype == dtype or _bound(value) < FP8_LIMITS[dtype][1]:
        return cast(value, dtype)
    # A GPU's conversion saturates, and torch's does not.
    value = cast(value, FLOAT)
    is_beyond = infix(call("tl.abs", value), *FP8_LIMITS[dtype])
    if dtype != "float8_e5m2":  # Not by its bits, as ptxas 12.8 can lose a shift of a converted pair.
        return cast(where(is_beyond, math.nan, value), dtype)
    plain = bitcast(cast(value, dtype), "uint8")
    return bitcast(where(is_beyond, infix(infix(plain, "&", 0x80), "|", E5M2_INFINITY), plain), dtype)


def _bound(value: Value) -> float:
    """Of its magnitude, with room for the roundings since it was clamped."""
    if value.role == "cast":
        return _bound(value.arguments[0]) * (1 + 2**-8)
    if value.template.startswith("tl.clamp("):
        return max(abs(each.number or 0) for each in value.arguments[1:])
    return math.inf


def _library(name: str) -> Callable[..., Value]:
    return lambda *operands: call(f"libdevice.{name}", *operands)


def _divide(left: Value | float, right: Value) -> Value:
    if not right.number:
        return call("tl.div_rn", left, right, dtype=FLOAT)
    return left * Value(f"1 / {right.template}", (), FLOAT, Binding.PRODUCT, number=1 / right.number)


def _multiply(left: Value, right: Value) -> Value:
    """A sign moves outwards, where a sum may take it up."""
    if left.role == "neg":
        return negated(_multiply(left.arguments[0], right))
    return negated(left * right.arguments[0]) if right.role == "neg" else left * right


def _add(left: Value, right: Value, alpha: Value, sign: int = 1) -> Value:
    assert alpha.number is not None
    factor = alpha.number * sign * (-1 if right.role == "neg" else 1)
    right = right.arguments[0] if right.role == "neg" else right
    if abs(factor) == 1:
        return left + right if factor == 1 else left - right
    if is_float(alpha.dtype):
        return call("tl.fma", right, factor, left)
    return left + typed(right) * factor


def _add_scaled(base: Value, part: Value, scale: Value) -> Value:
    return base + part if scale.number == 1 else call("tl.fma", part, scale, base)


def _addcmul(base: Value, left: Value, right: Value, scale: Value) -> Value:
    return call("tl.fma", left, right, base) if scale.number == 1 else _add_scaled(base, left * right, scale)


def _extreme(function: str, left: Value, right: Value | float) -> Value:
    return call(function, left, right, options=KEEP_NAN if is_float(left.dtype) else "")


def _clamp(x: Value, low: Value | None, high: Value | None) -> Value:
    bounds = [each.number for each in (low, high) if each and each.number is not None]
    if len(bounds) == 2 and bounds[0] <= bounds[1] and is_float(x.dtype):
        return call("tl.clamp", x, *bounds, options=KEEP_NAN)
    x = _extreme("tl.maximum", x, low) if low else x
    return _extreme("tl.minimum", x, high) if high else x


def _power(dtype: str, base: Any, exponent: Any) -> Value:
    if isinstance(base, Value) and not isinstance(exponent, Value):
        if exponent in (0, 1):
            return base if exponent else constant(1, dtype)
        if exponent in (0.5, -0.5, -1):
            return _FORMULAS[{0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal"}[exponent]](cast(base, FLOAT))
        # These round after each product.
        if exponent in (2, 3):
            return base * base if exponent == 2 else base * base * base
        if exponent == -2:
            return _divide(1.0, cast(base * base, FLOAT))
    return call("libdevice.pow", *(_as(_as(each, dtype), FLOAT) for each in (base, exponent)))


def _gelu(x: Value, approximate: str) -> Value:
    if approximate == "none":
        return x * 0.5 * (1 + call("libdevice.erf", x * math.sqrt(0.5)))
    inner = math.sqrt(2 / math.pi) * call("tl.fma", x * x * x, 0.044715, x)
    return 0.5 * x * (1 + call("libdevice.tanh", inner))


def _logistic(numerator: Value | float, x: Value) -> Value:
    return _divide(numerator, 1 + call("libdevice.exp", prefix("-", x)))


def _soft(x: Value) -> Value:
    return call("libdevice.log1p", call("libdevice.exp", x))


def _softplus(x: Value, beta: Value, threshold: Value) -> Value:
    if beta.number == 1:
        return where(infix(x, ">", threshold), x, _soft(x))
    return where(infix(x * beta, ">", threshold), x, call("tl.div_rn", _soft(x * beta), beta))


def _elu(x: Value, alpha: Value, scale: Value, input_scale: Value) -> Value:
    factor = rounded(alpha.number or 0, FLOAT) * rounded(scale.number or 0, FLOAT)
    below = _times(call("libdevice.expm1", _times(x, input_scale)), literal(factor))
    return where(infix(x, ">", 0), _times(x, scale), below)


def _times(x: Value, factor: Value) -> Value:
    return x if factor.number == 1 else x * factor


def _ramp(x: Value) -> Value:
    return call("tl.clamp", x + 3, 0.0, 6.0, options=KEEP_NAN)


def _absolute(x: Value) -> Value:
    value = call("tl.abs", x)
    value.role = "abs"
    return value


_FORMULAS: dict[str, Callable[..., Value]] = {
    **{name: _library(name) for name in IN_LIBDEVICE.split()},
    "abs": _absolute,
    "add": _add,
    "addcdiv": lambda base, left, right, scale: _add_scaled(base, _divide(left, right), scale),
    "addcmul": _addcmul,
    "ceil": lambda x: call("tl.ceil", x),
    "clamp": _clamp,
    "clamp_max": lambda x, high: _clamp(x, None, high),
    "clamp_min": lambda x, low: _clamp(x, low, None),
    "div": lambda left, right, rounding=None: _divide(left, right),
    "elu": _elu,
    "floor": lambda x: call("tl.floor", x),
    "gelu": _gelu,
    "hardsigmoid": lambda x: _divide(_ramp(x), literal(6)),
    "hardswish": lambda x: _divide(x * _ramp(x), literal(6)),
    "hardtanh": _clamp,
    "isnan": lambda x: infix(x, "!=", x),
    "leaky_relu": lambda x, slope: where(infix(x, ">", 0), x, x * slope),
    "maximum": lambda left, right: _extreme("tl.maximum", left, right),
    "minimum": lambda left, right: _extreme("tl.minimum", left, right),
    "mish": lambda x: x * call("libdevice.tanh", _soft(x)),
    "mul": _multiply,
    "neg": negated,
    "reciprocal": lambda x: _divide(1.0, x),
    "relu": lambda x: _extreme("tl.maximum", x, constant(0, x.dtype)),
    "round": _library("nearbyint"),
    "rsub": lambda right, left, alpha: _add(left, right, alpha, -1),
    "sigmoid": lambda x: _logistic(1.0, x),
    "sign": lambda x: cast(infix(x, ">", 0), x.dtype) - cast(infix(x, "<", 0), x.dtype),
    "silu": lambda x: _logistic(x, x),
    "softplus": _softplus,
    "sqrt": lambda x: call("tl.sqrt_rn", x),
    "sub": lambda left, right, alpha: _add(left, right, alpha, -1),
}
