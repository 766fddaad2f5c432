"""Makes AMD's Triton compile the kernel that the workload ran.

It takes 32-bit offsets for a tensor whose whole storage is under 2 GiB. A replay holds only the viewed part
of a pool, with fences around it, so its own storages would often give the other answer.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from hyperloom.runtime.wire import Case

LARGEST_SMALL = 2**31 - 1
_sizes: dict[int, int] = {}
"""As the workload had them, by the address of each storage of the current call."""


def sizes_of(case: Case, arguments: Any, storages: Sequence[Any]) -> dict[int, int]:
    """`arguments` are the case's, or a trial's, which may be resized or laid out anew."""
    sizes: dict[int, int] = {}
    for recorded, own in zip(_storage_numbers(case.arguments), _storage_numbers(arguments), strict=False):
        address = storages[own].untyped_storage().data_ptr()
        sizes[address] = max(sizes.get(address, 0), len(storages[own]), case.storages[recorded].whole_size)
    return sizes


def follow(sizes: dict[int, int]) -> None:
    _hook()
    _sizes.clear()
    _sizes.update(sizes)


@functools.cache
def _hook() -> None:
    from triton.backends.amd.compiler import HIPBackend

    original = HIPBackend.is_within_2gb

    def is_within_2gb(argument: Any) -> bool:
        size = _sizes.get(argument.untyped_storage().data_ptr()) if torch.is_tensor(argument) else None
        return bool(original(argument)) if size is None else size <= LARGEST_SMALL

    HIPBackend.is_within_2gb = staticmethod(is_within_2gb)


def _storage_numbers(node: Any) -> Iterator[int]:
    if isinstance(node, dict) and "tensor" in node:
        yield node["tensor"][0]
    elif isinstance(node, dict | list):
        for item in node.values() if isinstance(node, dict) else node:
            yield from _storage_numbers(item)
