"""Input files as UTF-8 bytes, however they were compressed or encoded."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, cast

from hyperloom.errors import InputError
from hyperloom.text import AS_WINDOWS, as_utf8

try:
    from isal import igzip as gzip
    from isal.isal_zlib import error as InflateError
except ImportError:
    import gzip  # type: ignore[no-redef]
    from zlib import error as InflateError  # type: ignore[assignment]

_BAD_GZIP: tuple[Any, ...] = (gzip.BadGzipFile, InflateError)
MIB = 1 << 20
MAX_TRACE_BYTES = 32 << 30
MAX_DOCUMENT_BYTES = 64 * MIB
_SQLITE = b"SQLite format 3\0"
_FOREIGN_FORMATS = {
    b"PK\x03\x04": "a zip archive; unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it first",
    b"\xfd7zXZ": "compressed with xz; unpack it first",
    b"BZh9": "compressed with bzip2; unpack it first",
    _SQLITE: "a compressed SQLite database; unpack it first",
}


@contextmanager
def os_errors_as_input_errors() -> Iterator[None]:
    """Even asking whether a path is a folder can fail, as when its parent is closed to the user."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None


def blocks(path: Path, limit: int = MAX_TRACE_BYTES) -> Generator[bytes, None, None]:
    """The file's text in pieces. `limit` counts bytes after decompression."""
    if path.exists() and not path.is_file():
        raise InputError(f"{path}: not a regular file")
    try:
        with ExitStack() as stack:
            stream: IO[bytes] = stack.enter_context(path.open("rb"))
            compressed = stream.read(2) == b"\x1f\x8b"
            stream.seek(0)
            if compressed:
                stream = cast(IO[bytes], stack.enter_context(gzip.open(stream)))  # type: ignore[no-untyped-call]
            else:
                _check_size(path, path.stat().st_size, limit)
            texts = filter(None, as_utf8(_saved_blocks(path, stream, limit), "replace"))
            if first := next(texts, None):
                if b"\0" in first[:4096]:
                    raise InputError(f"{path}: binary data, not a report or a JSON trace")
                yield first
                yield from texts
    except EOFError:
        raise InputError(f"{path}: truncated: the gzip stream ends early") from None
    except _BAD_GZIP as error:
        raise InputError(f"{path}: corrupt gzip data ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def is_database(path: Path) -> bool:
    if not path.is_file():
        return False
    with os_errors_as_input_errors(), path.open("rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE


def read_text(path: Path) -> str:
    return b"".join(blocks(path, MAX_DOCUMENT_BYTES)).decode(errors=AS_WINDOWS)


def _saved_blocks(path: Path, stream: IO[bytes], limit: int) -> Iterator[bytes]:
    block = stream.read(MIB)
    for magic, description in _FOREIGN_FORMATS.items():
        if block.startswith(magic):
            raise InputError(f"{path}: this is {description}")
    size = 0
    while block:
        size += len(block)
        _check_size(path, size, limit)
        yield block
        block = stream.read(MIB)


def _check_size(path: Path, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{path}: too large: the limit for this kind of file is {limit // MIB:,} MiB")
