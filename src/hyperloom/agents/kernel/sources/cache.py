"""Versioned files under the cache folder. Any of them can be deleted at any time."""

import hashlib
from pathlib import Path
from typing import TypeVar

import msgspec

from hyperloom.runtime.files import write_whole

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
            write_whole(self._path, msgspec.json.encode(value), 0o600)
        except OSError as error:
            return f"Cannot write the cache in {self._path.parent}: {error.strerror}. Set XDG_CACHE_HOME."
        return None
