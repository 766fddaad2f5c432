"""A recorded entry point, as a function of a private build."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hyperloom.runtime.native.builds import build
from hyperloom.runtime.native.isolation import Isolated, isolate
from hyperloom.runtime.native.routes import ROUTES, aiter_calls
from hyperloom.runtime.wire import Entry


@dataclass(frozen=True)
class Loaded:
    function: Any
    changes: tuple[str, ...]


def load_entry(entry: Entry, overlay: Mapping[str, str], builds: Path, copy: int) -> Loaded:
    built = build(entry.library, overlay, builds)
    built.require_whole()
    isolated = _isolated(built.path, copy)
    if entry.form:
        return Loaded(aiter_calls.function_of(entry, isolated.path), built.changes)
    if "::" not in entry.function:
        module = ROUTES[entry.library.route].open(entry.library, isolated.path)
        return Loaded(getattr(module, entry.function), built.changes)
    namespace, _, name = entry.function.partition("::")
    operator = functools.reduce(getattr, name.split("."), getattr(torch.ops, namespace + isolated.suffix))
    return Loaded(operator, built.changes)


@functools.cache
def _isolated(path: Path, copy: int) -> Isolated:
    return isolate(path, path.parents[1])
