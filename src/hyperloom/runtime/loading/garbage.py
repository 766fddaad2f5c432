"""Keeps the garbage collector out of the way."""

import contextlib
import gc
from collections.abc import Callable, Iterator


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


class FullCollections:
    """From now on there is one only when much more memory is held, of which some may be garbage.

    A worker keeps the code of every variant. Searching that again would take a fifth of each load.
    """

    def __init__(self, held_bytes: Callable[[], int]) -> None:
        self._held_bytes, self._least = held_bytes, held_bytes()
        gc.set_threshold(*gc.get_threshold()[:2], 1 << 30)

    def if_grown_by(self, size: int) -> None:
        if self._held_bytes() > self._least + size:
            gc.collect()
            self._least = self._held_bytes()
        self._least = min(self._least, self._held_bytes())
