"""A call's tensors with the same values, laid out otherwise in memory."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from hyperloom.runtime.values import is_index
from hyperloom.runtime.worker.buffers import bytes_of

ROW_PADDING = 16
"""Keeps strides divisible by 16, so that Triton reuses its binary."""


def view_key(tensor: Any) -> tuple[Any, ...]:
    """Arguments that are one view must stay one."""
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def allocated(like: Any, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Any:
    """A tensor in a storage of its own. What lies between its elements is not initialised."""
    span = max((size * stride for size, stride in zip(shape, strides, strict=True)), default=1)
    last = sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    size = (offset + max(span, last + 1)) * like.element_size()
    storage = torch.empty(size, dtype=torch.uint8, device=like.device)
    return storage.view(like.dtype).as_strided(shape, strides, offset)


def _repacked(
    leaves: Sequence[Any], padding: int = 0, offset: int = 0, step: int = 1, is_transposed: bool = False
) -> list[Any]:
    """Each tensor keeps the order of its axes in memory, unless the innermost two are to swap."""
    copies: dict[Any, Any] = {}

    def repack(tensor: Any) -> Any:
        if is_index(tensor) and (is_transposed or step > 1):
            return tensor  # Kernels take these to be dense, and would follow what lies between.
        strides, size = [0] * tensor.dim(), step
        order = sorted(range(tensor.dim()), key=lambda axis: (tensor.stride(axis), -axis))
        for rank, axis in enumerate([*order[1::-1], *order[2:]] if is_transposed else order):
            strides[axis] = size
            size *= tensor.shape[axis] + (padding if rank == 0 and tensor.dim() > 1 else 0)
        copy = allocated(tensor, tensor.shape, strides, offset)
        copy.untyped_storage().fill_(0)
        bytes_of(copy).copy_(bytes_of(tensor))
        return copy

    for leaf in leaves:
        if isinstance(leaf, torch.Tensor) and leaf.numel() and view_key(leaf) not in copies:
            copies[view_key(leaf)] = repack(leaf)
    return [copies.get(view_key(leaf), leaf) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]


def _aliased(leaves: Sequence[Any], is_copy: bool) -> list[Any]:
    """The last tensor that is like an earlier one becomes that one, as an output does in an in-place call."""
    places = [
        place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor) and not is_index(leaf)
    ]
    for last in reversed(places):
        for first in (place for place in places if place < last):
            if view_key(leaves[first])[1:] == view_key(leaves[last])[1:]:
                [twin] = _repacked([leaves[first]]) if is_copy else [leaves[first]]
                return [twin if place == last else leaf for place, leaf in enumerate(leaves)]
    raise ValueError("no two of its tensors are alike")


LAYOUTS: dict[str, Callable[[Sequence[Any]], list[Any]]] = {
    "padded": lambda leaves: _repacked(leaves, padding=ROW_PADDING),
    "transposed": lambda leaves: _repacked(leaves, is_transposed=True),
    "stepped": lambda leaves: _repacked(leaves, step=2),
    "shifted": lambda leaves: _repacked(leaves, offset=1),
    "aliased": lambda leaves: _aliased(leaves, is_copy=False),
    "twinned": lambda leaves: _aliased(leaves, is_copy=True),
}
