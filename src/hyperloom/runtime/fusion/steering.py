"""How far the free sizes may go before a chain's Python takes another way than on the recorded call.

The judge compares values at some sizes. It would miss a branch between those, and one that has an effect or
reads an attribute which was never recorded. So the chain runs with sizes that note what is asked of them.
"""

import builtins
import contextlib
import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from hyperloom.runtime.fusion.graph import Size, Sums
from hyperloom.runtime.fusion.operators import COMPARISONS
from hyperloom.runtime.fusion.purity import is_watched
from hyperloom.runtime.fusion.tensors import Tensors
from hyperloom.runtime.requests import Bound

ARITHMETIC = "add and divmod floordiv lshift mod mul or pow rshift sub truediv xor"
CONVERSIONS = "abs float hash int invert neg pos round"


class Steering(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, primes: Mapping[str, int], sums: Sums, recorded: Mapping[str, int]) -> None:
        super().__init__()
        sizes = Tensors(primes, sums)
        self._size_of, self._terms, self._recorded = sizes.size, sizes.terms, recorded
        self.bounds: list[Bound] = []
        self.has_lost_track = False
        """Whether a size became a number of which no bound can tell what it steers."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        is_measure = isinstance(result, int | torch.Size) or function is torch.Tensor.stride
        return self.marked(result) if is_measure else result

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """`len` would make a plain integer of what a tensor answers."""
        plain, before = builtins.len, sys.getprofile()

        def marking(value: Any) -> Any:
            return self.marked(plain(value)) if isinstance(value, torch.Tensor) else plain(value)

        def on_event(frame: FrameType, event: Any, method: Any) -> None:
            # A method of C, such as a shape's `numel`, gives an integer that notes nothing.
            owner = getattr(method, "__self__", None) if event == "c_call" and is_watched(frame) else None
            numbers = owner if isinstance(owner, torch.Size) else [owner]
            self.has_lost_track |= any(isinstance(each, _Length) for each in numbers)
            if before:
                before(frame, event, method)

        builtins.len = marking
        sys.setprofile(on_event)
        try:
            with self:
                yield
        finally:
            sys.setprofile(before)
            builtins.len = plain

    def marked(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return type(value)([self.marked(each) for each in value])
        if type(value) is not int or not self._size_of(value).variables:
            return value
        length = _Length(value)
        length.steering = self
        return length

    def answer(self, name: str, length: int, others: list[Any], result: Any) -> Any:
        """`result` is what the prime gives."""
        size = self._size_of(length)
        other = next((self._size_of(each.real) for each in others if isinstance(each, _Length)), None)
        if name in COMPARISONS.split():
            return self._compared(getattr(operator, name), size, other or others[0])
        if self._is_a_size(name, size, other or Size(others[0] if others else -1), result):
            return self.marked(result)
        self.has_lost_track = True
        return result

    def _is_a_size(self, name: str, size: Size, other: Size, result: Any) -> bool:
        """Whether the result's factors say what it is at any other length."""
        if name in ("floordiv", "mod"):
            return other.factor > 0 and size.over(other) is not None
        products, sums = [size * other], [size, other]
        terms = {"mul": products, "rmul": products, "neg": products, "add": sums, "radd": sums}
        terms["sub"] = [size, other * Size(-1)]
        return name in terms and self._terms(*terms[name]) == self._terms(self._size_of(result))

    def _compared(self, test: Callable[[Any, Any], bool], size: Size, other: Size | float) -> bool:
        """Answers as for the recorded call."""
        if isinstance(other, Size):
            if other.variables != size.variables:
                self.has_lost_track = True
            return test(size.at(self._recorded), other.at(self._recorded))
        outcome, recorded = test(size.at(self._recorded), other), size.at(self._recorded) // size.factor
        edge = int(other // size.factor) if math.isfinite(other) else 0
        for near in (edge - 1, edge, edge + 1):
            if test(near * size.factor, other) != outcome:
                ends = (near + 1, sys.maxsize) if near < recorded else (1, near - 1)
                self.bounds.append(Bound(size.variables, *ends))
        return outcome


class _Length(int):
    steering: Steering


def _noting(name: str) -> Callable[..., Any]:
    def method(length: _Length, *others: Any) -> Any:
        result = getattr(int, f"__{name}__")(length, *others)
        # An integer leaves it to a float to combine the two.
        is_a_number = result is not NotImplemented or isinstance(others[0], float)
        if not is_a_number or not is_watched(sys._getframe(1)):
            return result
        if result is NotImplemented and name not in COMPARISONS.split():
            return length.steering.answer("float", length.real, [], result)
        return length.steering.answer(name, length.real, list(others), result)

    return method


for _name in (
    *f"{COMPARISONS} {ARITHMETIC} {CONVERSIONS}".split(),
    *(f"r{each}" for each in ARITHMETIC.split()),
):
    setattr(_Length, f"__{_name}__", _noting(_name))
