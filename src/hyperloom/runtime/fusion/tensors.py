"""The real tensors of one trace, as symbolic views of the nodes that last wrote their storages."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch

from hyperloom.runtime.fusion.graph import (
    ONE,
    ZERO,
    Label,
    Node,
    Operand,
    Size,
    Sums,
    UnfusableError,
    UnknownSumError,
    View,
    total,
    with_sums,
)
from hyperloom.runtime.fusion.operators import written_columns
from hyperloom.runtime.wire import dtype_name


class Tensors:
    def __init__(self, primes: Mapping[str, int], sums: Sums) -> None:
        self.primes, self._sums = with_sums(primes, sums), sums
        self.nodes: list[Node] = []
        self.labels: dict[View, Label] = {}
        self._writers: dict[int, int] = {}
        self._shared: set[int] = set()
        # Holding each tensor also keeps its storage's address from being used again.
        self._tensors: list[Any] = []

    def size(self, number: int) -> Size:
        variables = []
        for name, prime in sorted(self.primes.items()):
            while number and number % prime == 0:
                number //= prime
                variables.append(name)
        return Size(number, tuple(variables))

    def terms(self, *sizes: Size) -> tuple[Size, ...]:
        """Of their sum, with each variable that stands for a sum written out."""
        for name, terms in reversed(list(self._sums.items())):
            rests = [(each, each.over(Size(1, (name,)))) for each in sizes]
            sizes = (
                *(each for each, rest in rests if not rest),
                *(rest * term for _, rest in rests if rest for term in terms),
            )
        return total(sizes)

    def knows(self, tensor: Any) -> bool:
        return tensor.layout == torch.strided and _storage(tensor) in self._writers

    def view(self, tensor: Any) -> View:
        if not self.knows(tensor):
            raise UnfusableError("it reads a tensor that is not among its inputs")
        node, tensor = self._writers[_storage(tensor)], _real(tensor)
        if tensor.dtype != self._tensors[node].dtype:
            raise UnfusableError("it reads a tensor's memory as another dtype")
        return View(node, *self._layout(tensor), self._offset(tensor, self._tensors[node]))

    def operand(self, value: Any) -> Operand:
        return Operand(self.view(value)) if isinstance(value, torch.Tensor) else Operand(constant=value)

    def define(
        self, tensor: Any, operator: str, operands: Iterable[Operand] = (), promoted: Any = None
    ) -> None:
        """From here on, the tensor's storage holds this operator's result."""
        if self._tensors and tensor.device != self._tensors[0].device:
            raise UnfusableError(f"it has tensors on both {self._tensors[0].device} and {tensor.device}")
        dtype = dtype_name(tensor.dtype)
        node = Node(operator, tuple(operands), dtype, *self._layout(tensor), dtype_name(promoted or dtype))
        self._writers[_storage(tensor)] = len(self.nodes)
        self.nodes.append(node)
        self._tensors.append(_real(tensor))

    def join(self, whole: Any, parts: Sequence[Any], axis: int) -> None:
        terms = total(self.size(part.shape[axis]) for part in parts)
        if len(terms) > 1 and terms not in self._sums.values():
            raise UnknownSumError(terms)
        copies = [torch.empty_like(whole.narrow(axis, 0, part.shape[axis])) for part in parts]
        for copy, part in zip(copies, parts, strict=True):
            self.define(copy, "copy", [self.operand(part)])
        self.define(whole, "join", map(self.operand, [*copies, axis]))

    def may_share(self, source: Any, copy: Any) -> None:
        """`contiguous` and `reshape` made this copy. Where a free axis has length 1, they may make none."""
        if self.size(source.numel()).variables and source.stride() != copy.stride():
            self._shared |= {_storage(source), _storage(copy)}

    def write(self, target: Any, operator: str, operands: Iterable[Operand], promoted: Any) -> None:
        """The same for an operator that works in place, perhaps on some columns only."""
        before = self.view(target)
        if self.nodes[before.node].operator == "input":
            raise UnfusableError(f"it writes to its input {self.nodes[before.node].name}")
        if _storage(target) in self._shared:
            raise UnfusableError("it writes to a tensor that is a copy at some sizes, and a view at others")
        columns = written_columns(target)
        assert columns, "`obstacle` lets no other write pass"
        if columns.pitch == 1:
            self.define(target, operator, operands, promoted)
            return
        axes = [axis for axis in range(target.ndim) if axis != columns.axis]
        shape, strides = self._layout(target)
        count, step = (ONE, ONE) if columns.axis is None else (shape[columns.axis], strides[columns.axis])
        pitch, start = self.size(columns.pitch), target.storage_offset()
        if pitch.variables or count.variables:
            raise UnfusableError("it writes to a part of an axis whose length is free")
        self.define(part := target.new_empty(target.shape), operator, operands, promoted)
        rows, row_strides = tuple(shape[axis] for axis in axes), tuple(strides[axis] for axis in axes)
        new = self.view(part.unsqueeze(-1) if columns.axis is None else part.movedim(columns.axis, -1))
        old = View(before.node, (*rows, pitch), (*row_strides, ONE))
        parts = (Operand(old), Operand(new), Operand(constant=start), Operand(constant=step.factor))
        whole = target.as_strided(
            (*(target.shape[axis] for axis in axes), columns.pitch), (*map(target.stride, axes), 1), 0
        )
        self.define(whole, "overwrite", parts)

    def name(self, tensor: Any, name: str) -> None:
        """The first name stays."""
        view = self.view(tensor)
        node = self.nodes[view.node]
        if _real(tensor).numel() < self._tensors[view.node].numel():
            self.labels.setdefault(view, Label(name, view))
        elif not node.name:
            self.nodes[view.node] = dataclasses.replace(node, name=name)

    def _layout(self, tensor: Any) -> tuple[tuple[Size, ...], tuple[Size, ...]]:
        axes = zip(tensor.shape, tensor.stride(), strict=True)
        strides = tuple(ZERO if size == 1 else self.size(stride) for size, stride in axes)
        return tuple(map(self.size, tensor.shape)), strides

    def _offset(self, tensor: Any, base: Any) -> tuple[Size, ...]:
        """Axis by axis, since a column's number may be a multiple of a prime by chance."""
        left, terms = tensor.storage_offset() - base.storage_offset(), []
        for stride, size in sorted(zip(base.stride(), base.shape, strict=True), reverse=True):
            if size > 1 and stride:
                place, left = divmod(left, stride)
                is_free = self.size(size).variables
                terms.append((self.size(place) if is_free else Size(place)) * self.size(stride))
        return total([*terms, Size(left)])


def _real(tensor: Any) -> Any:
    if tensor.is_conj() or tensor.is_neg():
        raise UnfusableError("it reads a tensor that is lazily conjugated or negated")
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)
