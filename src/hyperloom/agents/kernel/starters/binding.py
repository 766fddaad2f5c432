"""An operator's arguments, as those of a Python function."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.starters.callees import Callee
from hyperloom.parsing.python import defaults_of
from hyperloom.records.triage import Argument
from hyperloom.text import counted

_DTYPES = {
    "bfloat16": ("bf16",),
    "float16": ("fp16", "f16"),
    "float32": ("fp32", "f32"),
    "float64": ("fp64",),
    "float8_e4m3fn": ("fp8", "fp8_e4m3", "e4m3"),
    "float8_e4m3fnuz": (),
    "float8_e5m2": ("bf8",),
    "float8_e5m2fnuz": (),
    "uint8": ("u8", "byte"),
    "int8": ("i8", "char"),
    "int16": (),
    "int32": (),
    "int64": (),
    "bool": (),
}
_CONTENTS = {"uint8": "scales of 1", "int16": "zeros", "int32": "zeros", "int64": "zeros"}
"""Where the kernel's work may hang on them."""
_GUESSES = (
    (r".*\b(None|Optional)\b.*", "None"),
    (r"\w*dtype: |.*: torch\.dtype", "torch.bfloat16"),
    (r"(\w+_)?eps(ilon)?: (float)?", "1e-6"),
    (r".*: float", "1.0"),
    (r".*: bool", "False"),
)
"""By `name: annotation`. An integer may be a size, which no guess is safe for."""
_NUMBER = r"-?\d+(\.\d*)?(e[-+]?\d+)?"
_VALUE = re.compile(rf"True|False|{_NUMBER}|\[{_NUMBER}(, {_NUMBER})*\]", re.ASCII)


class UnboundError(Exception):
    """Says why the arguments do not fit."""


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: str
    default: ast.expr | None
    is_positional_only: bool

    @property
    def may_be_tensor(self) -> bool:
        if self.annotation:
            return "Tensor" in self.annotation
        return ast.unparse(self.default) == "None" if self.default else self.guess is None

    @property
    def guess(self) -> str | None:
        spelled = f"{self.name}: {self.annotation}"
        return next((value for pattern, value in _GUESSES if re.fullmatch(pattern, spelled)), None)


@dataclass(frozen=True)
class Bound:
    parameter: Parameter
    value: str
    """As Python."""
    guess: str = ""


def bind(callee: Callee, arguments: Sequence[Argument]) -> list[Bound]:
    """A trace has a place for each argument. A report lists only the tensors, so their places are a guess."""
    parameters = list(_parameters(callee))
    has_places = any(each.strides or not (each.shape or each.dtype) for each in arguments)
    if has_places and _fit(parameters, arguments):
        given = zip(parameters, arguments, strict=False)
        bound = [found for parameter, argument in given if (found := _recorded(parameter, argument))]
    else:
        bound = list(_in_order(parameters, [each for each in arguments if each.shape or each.dtype]))
    known = {each.parameter: each for each in bound}
    last = max(map(parameters.index, known), default=0)
    return [
        known.get(parameter) or _unrecorded(parameter)
        for place, parameter in enumerate(parameters)
        if parameter in known or not parameter.default or (parameter.is_positional_only and place < last)
    ]


def _parameters(callee: Callee) -> Iterator[Parameter]:
    given, defaults = callee.function.args, defaults_of(callee.function)
    every = [*given.posonlyargs, *given.args, *given.kwonlyargs]
    has_context = callee.is_autograd and bool(every) and "ctx" in every[0].arg
    for each in every[has_context:]:
        annotation = ast.unparse(each.annotation).strip("'") if each.annotation else ""
        yield Parameter(
            each.arg, annotation, defaults.get(each.arg), callee.is_autograd or each in given.posonlyargs
        )


def _fit(parameters: Sequence[Parameter], arguments: Sequence[Argument]) -> bool:
    return (
        len(arguments) <= len(parameters)
        and all(each.default for each in parameters[len(arguments) :])
        and all(
            not parameter.annotation or parameter.may_be_tensor == bool(argument.dtype)
            for parameter, argument in zip(parameters, arguments, strict=False)
            if argument.dtype or argument.value
        )
    )


def _recorded(parameter: Parameter, argument: Argument) -> Bound | None:
    if argument.dtype:
        return _tensor(parameter, argument)
    if not _VALUE.fullmatch(argument.value):
        # The profiler leaves out None, strings and objects alike.
        value = _unrecorded(parameter).value if parameter.default or parameter.guess else "None"
        return Bound(parameter, value, "the trace has no value for it")
    # A dtype is recorded as its number.
    return None if parameter.guess == "torch.bfloat16" else Bound(parameter, argument.value)


def _in_order(parameters: Sequence[Parameter], tensors: Sequence[Argument]) -> Iterator[Bound]:
    takers = [each for each in parameters if each.may_be_tensor]
    optional = [each for each in takers if each.default or each.guess]
    spare = len(tensors) - (len(takers) - len(optional))
    if not 0 <= spare <= len(optional):
        wanted = len(takers) - len(optional) if spare < 0 else len(takers)
        raise UnboundError(f"it takes {counted(wanted, 'tensor')}, and the input has {len(tensors)}")
    filled = [each for each in takers if each not in optional[spare:]]
    for parameter, tensor in zip(filled, tensors, strict=True):
        yield _tensor(parameter, tensor, *(["its place, by the input's order"] if len(takers) > 1 else []))


def _unrecorded(parameter: Parameter) -> Bound:
    if isinstance(parameter.default, ast.Constant):
        return Bound(parameter, ast.unparse(parameter.default), "the input has no value for it")
    if not parameter.guess:
        raise UnboundError(f"the input has no value for its `{parameter.name}`")
    return Bound(parameter, parameter.guess, "the input has no value for it")


def _tensor(parameter: Parameter, tensor: Argument, *guesses: str) -> Bound:
    dtype = next((name for name, others in _DTYPES.items() if tensor.dtype in (name, *others)), None)
    if not dtype:
        raise UnboundError(f"the dtype of its `{parameter.name}` is {tensor.dtype or 'not given'}")
    strides = f", {tensor.strides}" if tensor.strides and len(tensor.strides) == len(tensor.shape) else ""
    contents = [f"it holds {_CONTENTS[dtype]}"] if dtype in _CONTENTS else []
    return Bound(
        parameter, f"tensor({tensor.shape}, torch.{dtype}{strides})", "; ".join([*guesses, *contents])
    )
