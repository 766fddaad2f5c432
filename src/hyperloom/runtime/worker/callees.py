"""Loads a callee of each kind, as it ships or with an overlay."""

import functools
from pathlib import Path
from typing import Any

from hyperloom.runtime.attributes import with_stand_ins
from hyperloom.runtime.fusion.objects import with_objects
from hyperloom.runtime.loading.loader import Loader, module_at
from hyperloom.runtime.native.functions import Loaded, load_entry
from hyperloom.runtime.requests import Overlay, Setup
from hyperloom.runtime.values import rebuild
from hyperloom.runtime.wire import Callee, Case, Chain
from hyperloom.runtime.worker import pickers
from hyperloom.runtime.worker.gemms import load_gemm

MOST_LOADED = 256
"""More than a search has under way, so that none is loaded once to be checked and again to be timed."""


def load_callee(case: Case, overlay: Overlay, setup: Setup, copy: int = 0) -> Loaded:
    """Where no hook sees the launches, `changes` has to show what ran."""
    callee, files = case.callee, tuple(overlay.items())
    if entry := case.launch.entry:
        if entry.library.has_device_code and setup.mode != "gpu":
            raise RuntimeError("device code needs a GPU")
        return load_entry(entry, overlay, Path(setup.builds), copy)
    if callee.kind == "gemm":
        return Loaded(load_gemm(case, overlay, setup), tuple(overlay.values()))
    if callee.chain:
        return Loaded(_load_chain(callee.chain, files, setup.scratch, copy), ())
    return Loaded(_load(callee, files, setup.scratch, copy), tuple(overlay.values()))


def import_classes(case: Case) -> None:
    """Those of the objects that a chain is given."""
    with_objects(rebuild(case.arguments, None, "cpu")[0], module_at)


@functools.lru_cache(maxsize=MOST_LOADED)
def _load_chain(chain: Chain, files: tuple[tuple[str, str], ...], scratch: str, copy: int) -> Any:
    """As it ships, it is no function yet."""
    texts = dict(files)
    if chain.path not in texts:
        texts[chain.path] = f"{Path(chain.path).read_bytes().decode()}\n\n{chain.definition}"
    return getattr(Loader(texts, Path(scratch)).module(Path(chain.path)), chain.name)


@functools.lru_cache(maxsize=MOST_LOADED)
def _load(callee: Callee, files: tuple[tuple[str, str], ...], scratch: str, copy: int) -> Any:
    """Cached, so that state which a variant keeps from one case meets the next.

    A bare launch takes its grid first.
    """
    bare = callee.name if callee.is_function and not callee.owner else ""
    private = callee.picker.files if callee.picker else ()
    file = Loader(dict(files), Path(scratch), bare, private).slice(Path(callee.path))
    if callee.picker:
        pickers.prepared(file.loader, callee.picker)
    loaded = file.method(callee.owner, callee.name) if callee.owner else getattr(file.module, callee.name)
    resolve = functools.cache(lambda to: file.loader.definition(Path(to.path), to.module, to.name))

    def launch(grid: Any, /, *args: Any, **kwargs: Any) -> None:
        loaded[grid](*args, **kwargs)

    return (
        with_stand_ins(launch if callee.kind == "launch" else loaded, resolve) if callee.is_triton else loaded
    )
