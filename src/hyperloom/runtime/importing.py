"""Imports of torch's size, without the garbage collector's passes over all that they create."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def quickly() -> Iterator[None]:
    """A run starts dozens of processes, and this saves a third of each one's start and end."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_on:
            gc.enable()
