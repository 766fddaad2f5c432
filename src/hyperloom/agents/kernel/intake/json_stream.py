"""Reads the big arrays of a JSON document in batches, in bounded memory.

A batch is cut at a guessed `},{` and handed to msgspec, which succeeds only if the guess was a real boundary
between elements. When it was not, an exact and slower scan finds one.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hyperloom.agents.kernel.intake.files import MAX_DOCUMENT_BYTES, MIB, blocks
from hyperloom.errors import InputError

T = TypeVar("T")
Decoders = Mapping[str, msgspec.json.Decoder[Any]]

MAX_DEPTH = 200
MAX_VALUE_BYTES = MAX_DOCUMENT_BYTES
_FIRST_WINDOW = 4096
# Group 1 is empty where the buffer ends inside a string.
_TOKEN = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*("?)|[\[\]{}]', re.DOTALL)
_BOUNDARY = re.compile(rb".*\}(\s*,)\s*\{", re.DOTALL)
_NOT_FINITE = re.compile(rb"[-+]?\b(?:nan|NaN|inf|Infinity)\b")
_STRING_OR_NOT_FINITE = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*")|' + _NOT_FINITE.pattern, re.DOTALL)
_COMMA = re.compile(rb"\s*,")
_CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(1, 32)), b" " * 31)
_SKIP = msgspec.json.Decoder(list[msgspec.Raw])


class JsonStream:
    """Yields `(key, elements)` for each array whose key has a decoder. A top-level array has the key ""."""

    def __init__(self, path: Path, decoders: Decoders, enter: str | None = None) -> None:
        """`enter` names an array of objects that holds wanted arrays itself."""
        self._path = path
        self._decoders = decoders
        self._enter = enter
        self._blocks = blocks(path)
        self._buffer = b""
        self._at = 0
        self._outline = bytearray()

    def __iter__(self) -> Iterator[tuple[str, list[Any]]]:
        depth, key = 0, ""
        while token := self._next_token():
            if token.startswith(b'"'):
                key = token[1:-1].decode(errors="replace")
            elif token == b"[" and key != self._enter:
                for batch in self._array(self._decoders.get(key, _SKIP)):
                    if key in self._decoders:
                        yield key, batch
                self._outline += b"]"
            else:
                depth += 1 if token in b"[{" else -1
                self._check_depth(depth)
        if depth > 0:
            raise self._truncated()
        self.outline(msgspec.Raw)

    def outline(self, shape: type[T]) -> T:
        """The rest of the document, with its arrays emptied. Valid once the stream is exhausted."""
        result: T = self._decode(msgspec.json.Decoder(shape, strict=False), bytes(self._outline))
        return result

    def _next_token(self) -> bytes | None:
        while not (match := _TOKEN.search(self._buffer, self._at)) or match[1] == b"":
            waiting = len(self._buffer) - self._at
            self._check_size(waiting)
            if not self._fill(2 * waiting + 1):
                self._outline += self._buffer[self._at :]
                return None
        self._outline += self._buffer[self._at : match.end()]
        self._check_size(len(self._outline))
        self._at = match.end()
        return match[0]

    def _array(self, decoder: msgspec.json.Decoder[Any]) -> Iterator[list[Any]]:
        window = _FIRST_WINDOW
        while True:
            self._fill(window)
            text = self._buffer[self._at : self._at + window]
            if (guessed := _guess_batch(text, decoder)) is not None:
                batch, used = guessed
            else:
                end, used, closed = self._exact_cut(text)
                if not used:
                    if len(text) < window:
                        raise self._truncated()
                    self._check_size(window + 1)
                    window *= 2
                    continue
                batch = self._decode(decoder, b"[%b]" % text[:end])
                if closed:
                    self._at += used
                    yield batch
                    return
            self._at += used
            yield batch
            window = min(window * 4, MIB // 4)

    def _exact_cut(self, text: bytes) -> tuple[int, int, bool]:
        """Where the last whole element ends, where the next starts, and whether the array closed."""
        depth = end = used = 0
        for match in _TOKEN.finditer(text):
            token = match[0]
            if token in (b"[", b"{"):
                depth += 1
                self._check_depth(depth)
            elif token in (b"]", b"}"):
                depth -= 1
            if depth < 0:
                # The profiler leaves a comma after its last event in some versions.
                return len(text[: match.start()].rstrip().removesuffix(b",")), match.end(), True
            if depth == 0 and (comma := _COMMA.match(text, match.end())):
                end, used = comma.span()
        return end, used, False

    def _decode(self, decoder: msgspec.json.Decoder[Any], text: bytes) -> Any:
        # The profiler copies names into its JSON unchecked, stray bytes and all, and divides by zero.
        if _NOT_FINITE.search(text):
            text = _STRING_OR_NOT_FINITE.sub(lambda match: match[1] or b"null", text)
        repaired = text.translate(_CONTROLS_TO_SPACES).decode(errors="replace").encode()
        try:
            return decoder.decode(repaired)
        except msgspec.DecodeError as error:
            raise InputError(f"{self._path}: {describe_json_error(error)}") from None

    def _fill(self, wanted: int) -> bool:
        """Buffers `wanted` unread bytes if the file has them. False if nothing was added."""
        have = len(self._buffer) - self._at
        added = []
        while have < wanted and (block := next(self._blocks, None)):
            added.append(block)
            have += len(block)
        if added:
            self._buffer, self._at = b"".join([self._buffer[self._at :], *added]), 0
        return bool(added)

    def _check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InputError(f"{self._path}: JSON nested more than {MAX_DEPTH} levels deep")

    def _check_size(self, size: int) -> None:
        if size > MAX_VALUE_BYTES:
            raise InputError(f"{self._path}: too large: one JSON value exceeds {MAX_VALUE_BYTES // MIB} MiB")

    def _truncated(self) -> InputError:
        return InputError(f"{self._path}: truncated: the JSON ends before it is complete")


def describe_json_error(error: msgspec.DecodeError) -> str:
    # Positions count from the start of a batch, so they would mislead.
    cause = re.sub(r"^JSON is malformed: | \(byte \d+\)|\$\[\d+\]\.?", "", str(error))
    problem = "unexpected value" if isinstance(error, msgspec.ValidationError) else "malformed JSON"
    return f"{problem}: {cause}"


def _guess_batch(text: bytes, decoder: msgspec.json.Decoder[Any]) -> tuple[list[Any], int] | None:
    if not (boundary := _BOUNDARY.match(text)):
        return None
    try:
        return decoder.decode(b"[%b]" % text[: boundary.start(1)]), boundary.end(1)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
