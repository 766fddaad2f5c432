"""One measurement per GPU at a time, across all runs on a machine."""

import contextlib
import fcntl
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def gpu_lock(*gpu_ids: str | None) -> Iterator[None]:
    """Always in one order, so that two runs cannot each wait for the other."""
    with contextlib.ExitStack() as stack:
        for gpu_id in sorted(set(filter(None, gpu_ids))):
            stack.enter_context(_locked(gpu_id))
        yield


@contextlib.contextmanager
def _locked(gpu_id: str) -> Iterator[None]:
    path = Path(tempfile.gettempdir(), f"hyperloom-gpu-{re.sub(r'[^A-Za-z0-9]', '', gpu_id)}.lock")
    # Read-only and without O_CREAT where it exists, since another user may own it.
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | (0 if path.exists() else os.O_CREAT), 0o644)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
