"""Takes a few values of a call's tensors, from the same places in every run."""

import dataclasses
import hashlib
import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from hyperloom.runtime.findings import Sample

VALUES, MOST_TENSORS, MOST_PARTS = 2048, 12, 256
STEP = 2_654_435_761
"""A prime, so that the places neither repeat nor line up with a tensor's rows."""
Draw = dict[str, Any]
"""Small tensors, by their source's place and shape. They stay on its device, so that nothing waits."""


def tensors_of(value: Any, into_objects: bool) -> Iterator[tuple[str, Any]]:
    """Breadth first and within bounds, so that a call's own tensors come before those of its cache.

    `values.py` walks everything, and imports Triton, which a workload may not have done.
    """
    queue = deque([("", value)])
    for _ in range(MOST_PARTS):
        if not queue:
            return
        place, item = queue.popleft()
        if type(item) in (torch.Tensor, torch.nn.Parameter):
            if item.layout == torch.strided and not (item.is_meta or item.is_nested or item.is_quantized):
                yield place, item
        else:
            parts = itertools.islice(_parts(item, into_objects), MOST_PARTS - len(queue))
            queue.extend((f"{place}.{name}", part) for name, part in parts)


def _parts(item: Any, into_objects: bool) -> Iterator[tuple[Any, Any]]:
    if isinstance(item, Mapping):
        yield from ((key, part) for key, part in item.items() if isinstance(key, str | int))
    elif isinstance(item, list | tuple):
        yield from enumerate(item)
    elif (into_objects or dataclasses.is_dataclass(item)) and not callable(item):
        yield from getattr(item, "__dict__", {}).items()


def draw(value: Any, is_result: bool) -> Draw:
    """A cache is part of a call's inputs. It is left out of the result, as it may hold unwritten memory."""
    drawn = {}
    for place, tensor in tensors_of(value, into_objects=not is_result):
        is_wanted = tensor.is_floating_point() if is_result else not tensor.is_complex()
        is_fp8 = tensor.is_floating_point() and tensor.element_size() == 1
        if is_wanted and not is_fp8 and (size := tensor.numel()):
            places = torch.arange(min(size, VALUES), device=tensor.device).mul_(STEP).remainder_(size)
            drawn[f"{place}{list(tensor.shape)}"] = tensor.detach().take(places)
        if len(drawn) == MOST_TENSORS:
            break
    return drawn


def sample_of(inputs: Draw, outputs: Draw) -> Sample:
    taken = repr([(place, values.tolist()) for place, values in inputs.items()])
    return Sample(
        hashlib.sha256(taken.encode()).hexdigest(),
        {place: tuple(values.tolist()) for place, values in outputs.items()},
    )
