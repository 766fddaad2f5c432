"""Versioned files under the cache folder. Any of them can be deleted at any time."""

import hashlib
import os
import tempfile
from pathlib import Path
from typing import TypeVar

import msgspec

T = TypeVar("T")


class CacheEntry:
    def __init__(self, folder: Path | None, topic: str, version: int, key: str) -> None:
        digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]
        self._path = folder / f"{topic}-v{version}" / f"{digest}.json" if folder else None

    def load(self, shape: type[T]) -> T | None:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=shape) if self._path else None
        except (OSError, ValueError, msgspec.DecodeError):
            return None

    def save(self, value: object) -> str | None:
        """A warning, if it could not be saved."""
        if self._path is None:
            return None
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            handle, draft = tempfile.mkstemp(dir=self._path.parent)
            with os.fdopen(handle, "wb") as file:
                file.write(msgspec.json.encode(value))
            Path(draft).replace(self._path)
        except OSError as error:
            return f"Cannot write the cache in {self._path.parent}: {error.strerror}. Set XDG_CACHE_HOME."
        return None
