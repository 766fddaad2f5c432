"""What a chain's source calls the values inside its arguments."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hyperloom.runtime.wire import CLASS, Chain


@dataclass(frozen=True)
class Leaf:
    value: Any
    path: tuple[str | int, ...]
    is_attribute: bool = False


def leaves_in(parameters: Sequence[str], arguments: Sequence[Any]) -> Iterator[Leaf]:
    """In the order of `leaves_of`."""

    def walk(leaf: Leaf) -> Iterator[Leaf]:
        value = leaf.value
        if not isinstance(value, dict | list | tuple):
            yield leaf
            return
        is_object = isinstance(value, dict) and CLASS in value
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from walk(Leaf(item, (*leaf.path, key), leaf.is_attribute or is_object))

    for name, argument in zip(parameters, arguments, strict=True):
        yield from walk(Leaf(argument, (name,)))


def tensor_names(chain: Chain, leaves: Sequence[Leaf], places: Sequence[int]) -> dict[int, str]:
    """`self.norm.weight` is `norm_weight`, and a pair that the chain unpacks has the names of its parts."""
    names: dict[int, str] = {}
    for place in places:
        path = leaves[place].path
        name = "_".join(map(str, path[1:] if path[0] == "self" and path[1:] else path))
        unpacked = re.search(rf"^\s*(\w+(?:, \w+)+) = {path[0]}$", chain.body, re.MULTILINE)
        if unpacked and len(path) == 2 and isinstance(path[1], int):
            name = [*unpacked[1].split(", "), *[name] * path[1]][path[1]]
        name = re.sub(r"\W", "_", name, flags=re.ASCII).strip("_")
        name = name if name.isidentifier() else f"tensor_{name}"
        while name in names.values():
            name += "_"
        names[place] = name
    return names
