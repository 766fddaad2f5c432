"""Files that other processes may be reading."""

import os
import threading
from pathlib import Path


def write_whole(path: Path, data: bytes | memoryview, mode: int = 0o666) -> None:
    """The file is there whole, or not at all."""
    partial = path.with_name(f".{path.name}.{threading.get_native_id()}.partial")
    with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
    partial.replace(path)
