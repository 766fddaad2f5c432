"""Runs a chain on real tensors whose free sizes are multiples of primes, and notes its graph."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from hyperloom.runtime.frames import RUNTIME_FOLDER, TORCH_FOLDER
from hyperloom.runtime.fusion import complex_product, reductions
from hyperloom.runtime.fusion.graph import Graph, Operand, Result, Sums, UnfusableError
from hyperloom.runtime.fusion.operators import (
    COMPARISONS,
    FP8,
    LOGICAL,
    Rule,
    is_complex_product,
    joined,
    obstacle,
    rule_of,
)
from hyperloom.runtime.fusion.tensors import Tensors
from hyperloom.runtime.wire import dtype_name

HOST_READS = {"tolist", "numpy", "__array__", "data_ptr", "__dlpack__"}
"""These reach no operator."""
_EXPANSIONS = (reductions.__file__, complex_product.__file__)


def trace(call: Callable[[], Any], inputs: Mapping[str, Any], primes: Mapping[str, int], sums: Sums) -> Graph:
    """`inputs` are the tensors that the call may read. `primes` has the value of each free variable."""
    tensors = Tensors(primes, sums)
    for name, tensor in inputs.items():
        if tensors.knows(tensor):
            raise UnfusableError(f"{name} shares its memory with another input")
        tensors.define(tensor, "input")
        tensors.name(tensor, name)
    with torch.no_grad(), _NoHostReads(), _Tracer(tensors), _naming_last_values(tensors):
        returned = call()
    result = _result(returned, tensors)
    return Graph(tuple(tensors.nodes), result, tuple(tensors.labels.values()), dict(sums))


@contextlib.contextmanager
def _naming_last_values(tensors: Tensors) -> Iterator[None]:
    """A name is seen at the next operator, which a function's last assignment does not have."""
    scopes: list[dict[str, Any]] = []

    def on_event(frame: FrameType, event: str, _: Any) -> None:
        if event == "return" and _has_names(frame) and frame.f_code.co_filename not in _EXPANSIONS:
            scopes.append(dict(frame.f_locals))

    before = sys.getprofile()
    sys.setprofile(on_event)
    try:
        yield
    finally:
        sys.setprofile(before)
    for scope in reversed(scopes):
        _name_all(tensors, scope)


def _has_names(frame: FrameType) -> bool:
    """The user's source does, and so do our own expansions of an operator."""
    path = frame.f_code.co_filename
    return path in _EXPANSIONS or not path.startswith((TORCH_FOLDER, RUNTIME_FOLDER))


def _name_all(tensors: Tensors, scope: Mapping[str, Any], left_out: Sequence[str] = ()) -> None:
    for name, value in list(scope.items()):
        is_known = isinstance(value, torch.Tensor) and tensors.knows(value)
        if is_known and name.isidentifier() and name not in left_out:
            tensors.name(value, name)


class _NoHostReads(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in HOST_READS:
            raise UnfusableError(f"it reads a tensor on the host, with {function.__name__}")
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.requires_grad:  # No operator is told of that.
            raise UnfusableError("it makes a tensor that needs a gradient")
        return result


class _Tracer(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self.tensors = tensors
        self.is_expanding = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """torch would import all of Dynamo for that, which takes seconds."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        rule, kwargs = rule_of(operator), kwargs or {}
        if rule.kind is None:
            # An operator on tensors that were made in inference mode arrives whole.
            with self:
                result = operator.decompose(*args, **kwargs)
            if result is not NotImplemented:
                return result
        self._take_names()
        arguments = rule.bind(args, kwargs)
        result = args[0] if rule.is_in_place else operator(*args, **kwargs)
        if self.is_expanding and rule.name in ("arange", "sum", "mean", "amax", "amin"):
            self.tensors.define(result, rule.name, [self.tensors.operand(args[0])])
        elif reason := obstacle(operator, args, kwargs, result):
            raise UnfusableError(reason)
        elif rule.kind == "view":
            self._check_view(rule.name, arguments, result)
        elif rule.kind == "reduction":
            self._expand(rule.name, arguments, result)
        elif rule.name == "repeat":
            self._repeat(arguments["self"], arguments["repeats"], result)
        elif rule.kind == "join":
            self._join(rule.name, arguments, result)
        elif is_complex_product(rule, args):
            self._multiply(args[0], args[1], result)
        else:
            self._note(rule, arguments, result)
        # A write is noted first, so that one to an input is refused before it happens.
        return operator(*args, **kwargs) if rule.is_in_place else result

    def _note(self, rule: Rule, arguments: dict[str, Any], result: Any) -> None:
        name, values, promoted = "copy", [], result.dtype
        if rule.kind == "pointwise":
            name, values = rule.name, list(arguments.values())
            promoted = _promoted(rule, arguments, result)
        elif rule.kind == "empty":
            name = "empty"
            if result.numel() * result.element_size() != result.untyped_storage().nbytes():
                raise UnfusableError("it allocates a tensor with gaps")
        elif rule.kind == "copy":
            values = [arguments.get("src", arguments["self"])]
            if rule.name == "clone" and arguments["memory_format"] not in (None, torch.preserve_format):
                self.tensors.may_share(arguments["self"], result)
        else:
            given = [arguments[key] for key in ("value", "fill_value", "s") if key in arguments]
            values = given or [1 if "ones" in rule.name else 0]
        if name == "copy" and result.dtype in FP8:
            values.append(_saturates(result.dtype))
        operands = [self.tensors.operand(each) for each in values]
        (self.tensors.write if rule.is_in_place else self.tensors.define)(result, name, operands, promoted)

    def _join(self, name: str, arguments: dict[str, Any], result: Any) -> None:
        axis = arguments["dim"] % result.ndim
        parts = [each.unsqueeze(axis) if name == "stack" else each for each in joined(arguments)]
        if len(parts) == 1:
            self.tensors.define(result, "copy", [self.tensors.operand(parts[0])])
        elif axis < result.ndim - 1 or any(self.tensors.size(each.shape[-1]).variables for each in parts):
            self.tensors.join(result, parts, axis)
        else:
            self.tensors.define(result, "cat", map(self.tensors.operand, parts))

    def _expand(self, name: str, arguments: dict[str, Any], result: Any) -> None:
        if self.tensors.size(next(iter(arguments.values())).shape[-1]).variables:
            raise UnfusableError("it reduces an axis whose length is free")
        self.is_expanding = True
        with self:
            expanded = reductions.expand(name, arguments)
        self.is_expanding = False
        for real, ours in zip(result if isinstance(result, tuple) else [result], expanded, strict=False):
            self.tensors.define(real, "copy", [Operand(self.tensors.view(ours.view(real.shape)))])

    def _repeat(self, source: Any, repeats: Sequence[int], result: Any) -> None:
        """A broadcast, with a new axis before each of the source's."""
        lengths = [*(1 for _ in repeats), *source.shape][source.ndim :]
        spread = source.view([each for length in lengths for each in (1, length)])
        tiled = result.view([each for pair in zip(repeats, lengths, strict=True) for each in pair])
        self.tensors.define(tiled, "copy", [self.tensors.operand(spread)])

    def _multiply(self, left: Any, right: Any, result: Any) -> None:
        fuses_cos = complex_product.fuses_cos(result.device)
        with self:
            pairs = complex_product.multiply(left, right, fuses_cos)
        self.tensors.define(torch.view_as_real(result), "copy", [self.tensors.operand(pairs)])

    def _check_view(self, name: str, arguments: dict[str, Any], result: Any) -> None:
        """Refuses what looks alike at all primes, but is another view at some other size."""
        source, size = arguments["self"], self.tensors.size
        self.tensors.view(source)
        if name == "squeeze" and source.ndim:
            axes = arguments.get("dim", range(source.ndim))
            is_sound = not any(
                size(source.shape[axis]).variables for axis in ([axes] if isinstance(axes, int) else axes)
            )
        elif name in ("select", "unbind"):
            is_sound = not size(source.shape[arguments["dim"]]).variables or arguments.get("index") == 0
        elif name == "slice" or "split" in name:
            free = size(source.shape[axis := arguments["dim"]]).variables
            parts = [result] if name == "slice" else result
            if self._is_cut_at_its_seam(arguments, parts):
                return
            is_sound = all(size(each.shape[axis]).variables == free for each in parts)
            if free and any(size(each).variables != free for each in _bounds(arguments)):
                is_sound = False
        else:
            return
        if not is_sound:
            raise UnfusableError(f"aten::{name} depends on the length of a free axis")

    def _is_cut_at_its_seam(self, arguments: dict[str, Any], parts: Sequence[Any]) -> bool:
        """Whether its length is a sum of two terms, and each part is one of them, at either end."""
        source, axis, size = arguments["self"], arguments["dim"], self.tensors.size
        length = source.shape[axis]
        terms = self.tensors.terms(size(length))
        # Any other bound may lie past the end at the primes, and before it at other sizes.
        if arguments.get("step", 1) != 1 or not {*map(size, _bounds(arguments))} <= {*terms, size(length)}:
            return False
        # A rest that can outgrow the size of a piece would be cut again.
        if "split_size" in arguments and not all(map(size(arguments["split_size"]).over, terms)):
            return False

        def is_a_term(part: Any) -> bool:
            starts = (0, (length - part.shape[axis]) * source.stride(axis))
            is_at_an_end = part.storage_offset() - source.storage_offset() in starts
            return is_at_an_end and size(part.shape[axis]) in terms

        return len(terms) == 2 and all(map(is_a_term, parts))

    def _take_names(self) -> None:
        frames = []
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code is not trace.__code__:
            if _has_names(frame):
                frames.append(frame)
            frame = frame.f_back
        # A caller's name says more than that of a helper's parameter.
        for frame in reversed(frames):
            is_ours = frame.f_code.co_filename in _EXPANSIONS
            _name_all(self.tensors, frame.f_locals, ("x", "source", "each") if is_ours else ())


def _bounds(arguments: dict[str, Any]) -> list[int]:
    """Of a slice or a split, as distances from an end. No length reaches 2**31."""
    given = (abs(arguments.get(key) or 0) for key in ("start", "end", "split_size"))
    return [each for each in given if 0 < each < 2**31]


def _promoted(rule: Rule, arguments: dict[str, Any], result: Any) -> Any:
    if rule.name in LOGICAL.split():
        return torch.bool
    if rule.name == "isnan":
        return arguments["self"].dtype
    if "other" in arguments and (rule.is_in_place or rule.name in COMPARISONS.split()):
        return torch.result_type(arguments["self"], arguments["other"])
    if rule.is_in_place and rule.name != "masked_fill":
        wide = [each.dtype for each in arguments.values() if isinstance(each, torch.Tensor) and each.ndim]
        return functools.reduce(torch.promote_types, wide, result.dtype)
    return result.dtype


@functools.cache
def _saturates(dtype: Any) -> bool:
    """It depends on the format, and on torch's version."""
    return bool(torch.tensor(1e9, dtype=torch.float32, device="cpu").to(dtype).float().isfinite())


def _result(value: Any, tensors: Tensors) -> Result:
    if isinstance(value, torch.Tensor):
        if value.is_complex():
            raise UnfusableError("it returns a complex tensor")
        return Result("tensor", view=tensors.view(value))
    if type(value) in (tuple, list, torch.Size):
        kind = "shape" if isinstance(value, torch.Size) else type(value).__name__
        return Result(kind, tuple(_result(each, tensors) for each in value))
    if type(value) is int:
        return Result("int", size=tensors.size(value))
    if isinstance(value, torch.dtype):
        return Result("dtype", constant=dtype_name(value))
    if value is None or type(value) in (bool, float, str):
        return Result("constant", constant=value)
    raise UnfusableError(f"it returns a {type(value).__name__}")
