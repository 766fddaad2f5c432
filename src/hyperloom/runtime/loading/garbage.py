"""Keeps the garbage collector out of the way."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextlib.contextmanager
def quickly() -> Iterator[None]:
    """For imports of torch's size. A run starts dozens of processes, and this saves a third of each start."""
    with uncollected():
        try:
            yield
        finally:
            gc.freeze()
