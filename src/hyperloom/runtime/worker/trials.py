"""Makes inputs that no backend has seen out of a recorded case."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from hyperloom.runtime.requests import Trial
from hyperloom.runtime.values import flatten, is_index, leaves_of, rebuild, tensors_in, with_leaves
from hyperloom.runtime.worker.buffers import FENCE_BYTES, WIDEST_FENCE_BYTES, fence_for
from hyperloom.runtime.worker.layouts import LAYOUTS
from hyperloom.runtime.worker.reindexing import reindexed
from hyperloom.runtime.worker.resizing import resized

SCALES = {"large": 2.0**7, "small": 2.0**-12}


@dataclass(frozen=True)
class Inputs:
    arguments: Any
    storages: Sequence[Any]
    fence: int = FENCE_BYTES
    grid: tuple[int, ...] = ()
    """Of a bare launch that is resized."""

    def tensors(self, storages: Sequence[Any] | None = None) -> list[Any]:
        return list(tensors_in(rebuild(self.arguments, storages or self.storages, "cpu")))


def derive(recorded: Inputs, payloads: Sequence[bool], trial: Trial, gpu: str, has_values: bool) -> Inputs:
    """Without `has_values`, only shapes and indices matter."""
    inputs = _with_other_values(recorded, payloads, trial) if has_values else recorded
    if not trial.is_another_call and trial.layout == "recorded":
        return inputs
    arguments = rebuild(inputs.arguments, inputs.storages, gpu)
    before = after = list(leaves_of(arguments))
    if trial.sizes:
        after = resized(before, trial, has_values)
    elif trial.scalar:
        after = [
            trial.scalar.value if place == trial.scalar.leaf else leaf for place, leaf in enumerate(before)
        ]
    elif trial.layout != "recorded":
        after = LAYOUTS[trial.layout](before)
    if trial.reindex:
        after = reindexed(after, trial.reindex, trial.number)
    tree, spans = flatten(with_leaves(arguments, iter(after)))
    # A tensor that should have grown too is overrun in the proportion that the others grew.
    ratios = {
        before[each.leaf].shape[each.axis]: each.size / before[each.leaf].shape[each.axis]
        for each in trial.sizes
        if each.axis is not None and trial.spread != "untouched" and before[each.leaf].numel()
    }
    growth = max(
        (old.nbytes * (ratios.get(size, 1) - 1) for old in tensors_in(before) for size in old.shape),
        default=0,
    )
    widest = max(map(fence_for, tensors_in(after)), default=FENCE_BYTES)
    fence = min(WIDEST_FENCE_BYTES, widest + max(0, int(growth)) // FENCE_BYTES * FENCE_BYTES)
    return Inputs(tree, [span.data for span in spans], fence, trial.grid)


def _with_other_values(recorded: Inputs, payloads: Sequence[bool], trial: Trial) -> Inputs:
    if trial.kind == "recorded":
        return recorded
    storages = list(recorded.storages)
    if trial.kind in ("refilled", "rotated"):
        may_have_pools = trial.kind == "rotated" and any(map(is_index, recorded.tensors()))
        for index, storage in enumerate(storages):
            if payloads[index]:  # Each by its own amount, or an output could go on holding the answer.
                storages[index] = rotate(storage, torch.empty_like(storage), trial.number + index)
                if may_have_pools:
                    _fill_unused(storages[index])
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


def _fill_unused(storage: Any) -> None:
    """A server's pool is mostly zeros. Other indices would point at those, where any kernel is right."""
    words = storage[: len(storage) // 8 * 8].view(torch.int64)
    if 0 < 2 * int(words.count_nonzero()) < len(words):
        used = words[words != 0]
        whole = len(words) // len(used) * len(used)
        words[:whole].view(-1, len(used)).copy_(used)
        words[whole:] = used[: len(words) - whole]


def _is_float(tensor: Any) -> bool:
    return bool(tensor.is_floating_point()) and not any(tag in str(tensor.dtype) for tag in ("x2", "e8m0"))


def _home(tensor: Any, storages: Sequence[Any]) -> list[int]:
    address = tensor.untyped_storage().data_ptr()
    return [index for index, each in enumerate(storages) if each.untyped_storage().data_ptr() == address][:1]
