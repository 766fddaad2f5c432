"""Makes inputs that no backend has seen out of a recorded case. Indices and lengths keep their values."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hyperloom.runtime.requests import Trial
from hyperloom.runtime.values import flatten, rebuild, tensors_in
from hyperloom.runtime.worker.buffers import FENCE_BYTES, bytes_of, fence_for

SCALES = {"large": 2.0**7, "small": 2.0**-12}
ROW_PADDING = 16
"""Keeps strides divisible by 16, so that Triton reuses its binary."""


@dataclass(frozen=True)
class Inputs:
    arguments: Any
    storages: Sequence[Any]
    fence: int = FENCE_BYTES

    def tensors(self, storages: Sequence[Any] | None = None) -> list[Any]:
        return list(tensors_in(rebuild(self.arguments, storages or self.storages, "cpu")))


def derive(recorded: Inputs, payloads: Sequence[bool], trial: Trial, gpu: str) -> Inputs:
    if trial.kind == "recorded":
        return recorded
    if trial.kind in ("ragged", "padded"):
        return _repacked(rebuild(recorded.arguments, recorded.storages, gpu), trial)
    storages = list(recorded.storages)
    if trial.kind == "refilled":
        for index, storage in enumerate(storages):
            storages[index] = (
                rotate(storage, torch.empty_like(storage), trial.number) if payloads[index] else storage
            )
        return Inputs(recorded.arguments, storages)
    floats = [
        (index, each.dtype)
        for each in recorded.tensors()
        for index in _home(each, storages)
        if _is_float(each) and payloads[index]
    ]
    # Scaling the first alone keeps products in range. It is nearly always the activation.
    chosen = floats if trial.kind == "random" else [each for each in floats if each[1].itemsize > 1][:1]
    for index, dtype in dict(chosen).items():
        storages[index] = storages[index].clone()
        values = storages[index][: len(storages[index]) // dtype.itemsize * dtype.itemsize].view(dtype)
        generator = torch.Generator(values.device).manual_seed(trial.number + index)
        for part in values.split(1 << 24):
            if trial.kind == "random":
                part.copy_(torch.randn(part.shape, generator=generator, device=part.device))
            else:
                part *= SCALES[trial.kind]
    return Inputs(recorded.arguments, storages)


def rotate(source: Any, into: Any, seed: int) -> Any:
    """The same values in other places, which keeps whatever range the kernel relies on."""
    size = len(source) // 8 * 8
    shift = 8 * random.Random(seed).randrange(1, size // 8) if size > 8 else 0
    into[:shift], into[shift:size], into[size:] = (
        source[size - shift : size],
        source[: size - shift],
        source[size:],
    )
    return into


def _is_float(tensor: Any) -> bool:
    return bool(tensor.is_floating_point()) and not any(tag in str(tensor.dtype) for tag in ("x2", "e8m0"))


def _home(tensor: Any, storages: Sequence[Any]) -> list[int]:
    address = tensor.untyped_storage().data_ptr()
    return [index for index, each in enumerate(storages) if each.untyped_storage().data_ptr() == address][:1]


def _repacked(arguments: Any, trial: Trial) -> Inputs:
    shortened = trial.number if trial.kind == "ragged" else None
    copies: dict[Any, Any] = {}

    def repack(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: repack(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(repack, value))
        if not isinstance(value, torch.Tensor):
            return value - 1 if type(value) is int and value == shortened else value
        view = (value.data_ptr(), value.dtype, value.shape, value.stride())
        if view not in copies:
            kept = value[tuple(slice(size - (size == shortened)) for size in value.shape)]
            copies[view] = _dense(kept, ROW_PADDING if trial.kind == "padded" and value.dim() > 1 else 0)
        return copies[view]

    repacked = repack(arguments)
    tree, spans = flatten(repacked)
    return Inputs(
        tree, [span.data for span in spans], max(map(fence_for, copies.values()), default=FENCE_BYTES)
    )


def _dense(tensor: Any, padding: int) -> Any:
    """A copy in a storage of its own, with its axes in the same order in memory."""
    strides, size = [0] * tensor.dim(), 1
    for rank, axis in enumerate(sorted(range(tensor.dim()), key=lambda axis: (tensor.stride(axis), -axis))):
        strides[axis] = size
        size *= tensor.shape[axis] + padding * (rank == 0)
    storage = torch.zeros(size * tensor.element_size(), dtype=torch.uint8, device=tensor.device)
    copy = storage.view(tensor.dtype).as_strided(tensor.shape, strides) if size else tensor
    bytes_of(copy).copy_(bytes_of(tensor))
    return copy
