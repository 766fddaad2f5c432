"""Which calls of ATen's operators a chain may hold. No tensor's values are read here."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hyperloom.runtime.fusion.graph import LONGEST_STEP, WIDEST_REDUCTION

ON_FLOATS = """
    addcdiv addcmul ceil cos div elu erf exp exp2 expm1 floor gelu hardsigmoid hardswish hardtanh isnan
    leaky_relu log log1p log2 mish pow reciprocal round rsqrt sigmoid silu sin softplus sqrt tanh trunc
"""
ON_NUMBERS = "abs add clamp clamp_max clamp_min maximum minimum neg relu rsub sign sub"
COMPARISONS = "eq ge gt le lt ne"
LOGICAL = "logical_and logical_not logical_or logical_xor"
ON_ANY = f"{COMPARISONS} {LOGICAL} bitwise_and bitwise_not bitwise_or bitwise_xor masked_fill mul where"
KINDS = {
    "view": """
        _reshape_alias _unsafe_view alias detach expand permute select slice split split_with_sizes squeeze
        t transpose unbind unsafe_split unsqueeze view view_as_complex view_as_real
    """,
    "empty": "empty empty_like empty_strided new_empty new_empty_strided",
    "fill": """
        fill full full_like new_full new_ones new_zeros ones ones_like scalar_tensor zero zeros zeros_like
    """,
    "copy": "_to_copy clone copy repeat",
    "join": "cat stack",
    "pointwise": f"{ON_FLOATS} {ON_NUMBERS} {ON_ANY}",
    "reduction": """
        _fused_rms_norm _log_softmax _safe_softmax _softmax amax amin linalg_vector_norm max mean min
        native_layer_norm std sum var var_mean
    """,
}
FLOATS = {torch.float32, torch.bfloat16, torch.float16}
INTEGERS = {torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64}
FP8 = {torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz}
DTYPES = FLOATS | INTEGERS | FP8 | {torch.bool}
_KIND_OF = {name: kind for kind, names in KINDS.items() for name in names.split()}
_RESULTS = dict.fromkeys(ON_FLOATS.split(), FLOATS) | dict.fromkeys(ON_NUMBERS.split(), FLOATS | INTEGERS)
_OTHER_OVERLOADS = {"view.dtype", "round.decimals", "round_.decimals", "max.other", "min.other"}


@dataclass(frozen=True)
class Rule:
    name: str
    """Without the underscore of the form that works in place."""
    kind: str | None
    is_in_place: bool
    defaults: dict[str, Any]
    """Of all parameters, in order."""

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return {**self.defaults, **dict(zip(self.defaults, args, strict=False)), **kwargs}


@functools.cache
def rule_of(operator: Any) -> Rule:
    schema = getattr(operator, "_schema", None)
    if schema is None:
        return Rule(str(operator), None, False, {})
    space, _, spelling = schema.name.partition("::")
    name = spelling.removesuffix("_")
    kind = _KIND_OF.get(name) if space == "aten" else None
    if (
        any(each.is_out for each in schema.arguments)
        or f"{spelling}.{schema.overload_name}" in _OTHER_OVERLOADS
        or (kind == "view" and name != spelling)
    ):
        kind = None
    return Rule(name, kind, name != spelling, {each.name: each.default_value for each in schema.arguments})


def obstacle(operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None, result: Any) -> str | None:
    """Why a chain cannot hold this call, or None if it can."""
    rule = rule_of(operator)
    if rule.kind is None:
        return str(operator._schema.name if hasattr(operator, "_schema") else operator)
    values = (*args, *(kwargs or {}).values(), result)
    if rule.kind == "join":
        values = (*joined(rule.bind(args, kwargs or {})), result)
    if rule.name in ("slice", "split_with_sizes"):  # An empty part is what a `cat` may skip.
        values = values[:-1]
    takes_complex = rule.kind == "view" or is_complex_product(rule, values)
    reason = _of_values(values, DTYPES | {torch.complex64} if takes_complex else DTYPES)
    if not reason and rule.kind in _CHECKS:
        reason = _CHECKS[rule.kind](rule, rule.bind(args, kwargs or {}), result)
    if not reason and rule.is_in_place and written_columns(result) is None:
        reason = "into a part of a tensor that is not some columns of each row"
    return f"{operator._schema.name} {reason}" if reason else None


def joined(arguments: dict[str, Any]) -> list[Any]:
    """Without the empty ones: a new cache, or the columns past a rotation that takes them all."""
    return [each for each in arguments["tensors"] if each.numel()]


def is_complex_product(rule: Rule, values: Sequence[Any]) -> bool:
    is_product = rule.name == "mul" and not rule.is_in_place
    return is_product and all(getattr(each, "dtype", None) == torch.complex64 for each in values)


def is_view(operator: Any, args: Sequence[Any], result: Any) -> bool:
    """Whether the call launches no kernel."""
    rule = rule_of(operator)
    if rule.kind in ("view", "empty"):
        return True
    if rule.is_in_place:
        return torch.Tag.inplace_view in operator.tags
    # The schema of a cast or a reshape says that it may return a view.
    if not getattr(operator, "is_view", False):
        return False
    if not isinstance(result, torch.Tensor) or result.layout != torch.strided:
        return True
    return bool(torch._C._is_alias_of(result, args[0]))


@dataclass(frozen=True)
class Columns:
    """The same columns of every row, where a storage is cut into rows of `pitch` elements."""

    pitch: int
    axis: int | None
    """The one that runs along a row. None if there is one column."""


def written_columns(target: Any) -> Columns | None:
    """A pitch of 1 means the whole storage."""
    pitch = target.untyped_storage().nbytes() // target.element_size()
    axes = sorted((axis for axis, size in enumerate(target.shape) if size > 1), key=target.stride)
    while axes and target.shape[axes[-1]] * target.stride(axes[-1]) == pitch:
        pitch = target.stride(axes.pop())
    if not axes:
        return Columns(pitch, None)
    step = target.stride(axes[0])
    if len(axes) > 1 or not 0 < step <= LONGEST_STEP or pitch % step:
        return None
    return Columns(pitch, axes[0])


def _of_values(values: Sequence[Any], dtypes: set[Any]) -> str | None:
    for value in values:
        if isinstance(value, torch.Tensor):
            if value.dtype not in dtypes:
                return f"on {str(value.dtype).removeprefix('torch.')}"
            if value.layout != torch.strided or value.is_nested:
                return "on a sparse or nested tensor"
            if not value.numel():
                return "on an empty tensor"
        elif isinstance(value, list | tuple):
            if reason := _of_values(value, dtypes):
                return reason
        elif isinstance(value, complex) or (isinstance(value, float) and math.isnan(value)):
            return f"with the constant {value}"
    return None


def _of_pointwise(rule: Rule, arguments: dict[str, Any], result: Any) -> str | None:
    if arguments.get("rounding_mode"):
        return "with a rounding mode"
    if any(isinstance(each, torch.Tensor) and each.dtype in FP8 for each in arguments.values()):
        return "on fp8"
    dtype = arguments["self"].dtype if rule.name == "isnan" else result.dtype
    if rule.name in _RESULTS and dtype not in _RESULTS[rule.name]:
        return f"on {str(dtype).removeprefix('torch.')}"
    return None


def _of_copy(rule: Rule, arguments: dict[str, Any], result: Any) -> str | None:
    return "to another device" if arguments.get("src", arguments["self"]).device != result.device else None


def _of_join(rule: Rule, arguments: dict[str, Any], result: Any) -> str | None:
    return "of more than 8 tensors" if len(arguments["tensors"]) > 8 else None


def _of_reduction(rule: Rule, arguments: dict[str, Any], result: Any) -> str | None:
    source = next(iter(arguments.values()))
    axes = arguments.get("dim")
    if "normalized_shape" in arguments:
        axes = range(-len(arguments["normalized_shape"]), 0)
    axes = [axes] if isinstance(axes, int) else list(axes or range(source.ndim))
    if not source.ndim or axes not in ([-1], [source.ndim - 1]):
        return "over another axis than the last"
    if source.shape[-1] > WIDEST_REDUCTION:
        return f"over more than {WIDEST_REDUCTION} elements"
    if source.dtype not in FLOATS or (arguments.get("dtype") or source.dtype) not in FLOATS:
        return "on other numbers than floats"
    if arguments.get("ord", 2) not in (1, 2, math.inf):
        return f"of order {arguments['ord']}"
    return None


_CHECKS = {"pointwise": _of_pointwise, "copy": _of_copy, "join": _of_join, "reduction": _of_reduction}
