"""One measurement per GPU at a time, across all runs on a machine."""

import contextlib
import fcntl
import os
import re
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from hyperloom.errors import InputError

VARIABLE = "HYPERLOOM_LOCK_DIR"


@contextlib.contextmanager
def gpu_lock(*gpu_ids: str | None, is_interrupted: Callable[[], bool] = lambda: False) -> Iterator[None]:
    """Always in one order, so that two runs cannot each wait for the other.

    A signal reaches only the main thread, so any other has to ask `is_interrupted` while it waits.
    """
    with contextlib.ExitStack() as stack:
        for gpu_id in sorted(set(filter(None, gpu_ids))):
            stack.enter_context(_locked(gpu_id, is_interrupted))
        yield


@contextlib.contextmanager
def _locked(gpu_id: str, is_interrupted: Callable[[], bool]) -> Iterator[None]:
    path = Path(_folder(), f"hyperloom-gpu-{re.sub(r'[^A-Za-z0-9]', '', gpu_id)}.lock")
    # Read-only and without O_CREAT where it exists, since another user may own it.
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | (0 if path.exists() else os.O_CREAT), 0o644)
    except OSError as error:
        raise InputError(f"cannot open {path}: {error.strerror}; set {VARIABLE} to another folder") from None
    try:
        while not _take(descriptor):
            # Polling would starve behind a run that takes the lock again at once.
            waiter = threading.Thread(target=_wait, args=[os.dup(descriptor)], daemon=True)
            waiter.start()
            while waiter.is_alive():
                if is_interrupted():
                    raise KeyboardInterrupt
                waiter.join(0.1)
        yield
    finally:
        os.close(descriptor)


def _folder() -> str:
    """Not TMPDIR, which schedulers set for each job."""
    return os.environ.get(VARIABLE) or ("/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir())


def _take(descriptor: int) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _wait(duplicate: int) -> None:
    """The lock outlasts the duplicate only if the original is still open."""
    with os.fdopen(duplicate) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
