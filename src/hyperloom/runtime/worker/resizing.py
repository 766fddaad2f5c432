"""Grows or shrinks a recorded call. Whether the result is a valid call is for the original to show."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from hyperloom.runtime.requests import Trial
from hyperloom.runtime.values import is_index
from hyperloom.runtime.wire import is_expanded
from hyperloom.runtime.worker.buffers import bytes_of
from hyperloom.runtime.worker.indices import with_valid_indices
from hyperloom.runtime.worker.layouts import allocated, view_key


def resized(leaves: Sequence[Any], trial: Trial, has_values: bool) -> list[Any]:
    after, changes = list(leaves), dict[int, int]()
    axes: dict[int, dict[int, int]] = {}
    for resize in trial.sizes:
        leaf = leaves[resize.leaf]
        if resize.axis is None:
            after[resize.leaf] = resize.size
            continue
        if resize.axis < leaf.ndim:
            changes.setdefault(leaf.shape[resize.axis], resize.size)
        is_same = resize.axis < leaf.ndim and leaf.shape[resize.axis] == resize.size
        if not is_same or _is_cut(leaf):
            axes.setdefault(resize.leaf, {})[resize.axis] = resize.size
    made: dict[Any, Any] = {}
    for place, sizes in axes.items():
        key = view_key(leaves[place]), tuple(sorted(sizes.items()))
        if key not in made:
            made[key] = _resized(leaves[place], sizes, has_values or is_index(leaves[place]))
        after[place] = made[key]
    return with_valid_indices(leaves, after, changes, trial.spread)


def _is_cut(tensor: Any) -> bool:
    """Whether it is some rows of a longer buffer, in which a read past its end would go unseen."""
    return bool(tensor.is_contiguous() and 0 < tensor.nbytes < tensor.untyped_storage().nbytes())


def _resized(tensor: Any, sizes: Mapping[int, int], has_values: bool) -> Any:
    """A longer axis repeats its values from the start."""
    shape = [sizes.get(axis, size) for axis, size in enumerate(tensor.shape)]
    strides = [sizes.get(tensor.ndim + axis, step) for axis, step in enumerate(_strides(tensor, shape))]
    result = allocated(tensor, shape, strides)
    if has_values and tensor.numel():
        result.untyped_storage().fill_(0)
        source, target = bytes_of(tensor), bytes_of(result)
        # Axes shrink before others grow, or the copy in between could be far larger than either.
        for axis, size in sorted(enumerate(shape), key=lambda each: each[1] > tensor.shape[each[0]]):
            if not strides[axis]:
                source, target = source.narrow(axis, 0, 1), target.narrow(axis, 0, 1)
            elif axis in sizes:
                source = source.index_select(
                    axis, torch.arange(size, device=tensor.device) % tensor.shape[axis]
                )
        target.copy_(source)
    return result


def _strides(tensor: Any, shape: Sequence[int]) -> list[int]:
    """Dense axes stay dense, and a view into wider rows keeps their width while it fits."""
    if tensor.is_contiguous() and not is_expanded(tensor.stride()):
        return list(torch.empty(shape, device="meta").stride())
    strides, old_extent, new_extent = list(tensor.stride()), 1, 1
    for axis in sorted(range(tensor.dim()), key=lambda axis: (tensor.stride(axis), tensor.shape[axis])):
        if stride := tensor.stride(axis):
            if stride == old_extent or old_extent < stride < new_extent:
                strides[axis] = new_extent
            old_extent, new_extent = stride * tensor.shape[axis], strides[axis] * shape[axis]
    return strides
