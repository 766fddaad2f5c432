"""The values that a patch sets in a JSON table."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from hyperloom.patches.diff import Patched


@dataclass(frozen=True)
class ChangedEntry:
    keys: tuple[str, ...]
    """From the outermost."""
    value: Any
    """None for one that is removed."""


def changed_entries(file: Patched) -> list[ChangedEntry]:
    old = _values(file.path.read_bytes()) if file.path.exists() else {}
    new = _values(file.text.encode())
    return [ChangedEntry(keys, new.get(keys)) for keys in old | new if old.get(keys) != new.get(keys)]


def numbers_in(keys: Iterable[str]) -> list[int]:
    """Of keys such as `64` and `M_LEQ_64`."""
    return [int(found[1]) for key in keys if (found := re.search(r"(?:^|[\W_])(\d{1,9})$", key))]


def _values(text: bytes) -> dict[tuple[str, ...], Any]:
    with contextlib.suppress(ValueError):  # Its reader reports that.
        return dict(_leaves(json.loads(text), ()))
    return {}


def _leaves(node: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _leaves(child, (*keys, key))
    elif isinstance(node, list):
        for index, child in enumerate(node):
            yield from _leaves(child, (*keys, f"[{index}]"))
    else:
        yield keys, node
