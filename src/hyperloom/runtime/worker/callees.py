"""Loads a callee of each kind, as it ships or with an overlay."""

import functools
from pathlib import Path
from typing import Any

from hyperloom.runtime.loading.loader import Loader
from hyperloom.runtime.native.functions import Loaded, load_entry
from hyperloom.runtime.requests import Overlay, Setup
from hyperloom.runtime.wire import Case


def load_callee(case: Case, overlay: Overlay, setup: Setup, copy: int = 0) -> Loaded:
    """Where no hook sees the launches, `changes` has to show what ran."""
    callee, files = case.callee, tuple(overlay.items())
    if entry := case.launch.entry:
        if entry.library.has_device_code and setup.mode != "gpu":
            raise RuntimeError("device code needs a GPU")
        return load_entry(entry, overlay, Path(setup.builds), copy)
    bare = callee.name if callee.is_function else ""
    return Loaded(_load(callee.path, callee.name, files, setup.scratch, bare, copy), tuple(overlay.values()))


@functools.lru_cache(maxsize=32)
def _load(
    path: str, name: str, files: tuple[tuple[str, str], ...], scratch: str, bare: str, copy: int
) -> Any:
    """Cached, so that state which a variant keeps from one case meets the next."""
    return getattr(Loader(dict(files), Path(scratch), bare).module(Path(path)), name)
