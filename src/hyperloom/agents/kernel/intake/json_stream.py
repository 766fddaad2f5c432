"""Reads the big arrays of a JSON document in batches, in bounded memory.

A batch is cut at a guessed `},{` and handed to msgspec, which succeeds only if the guess was a real boundary
between elements. When it was not, an exact and slower scan finds one. Where that fails too, an element is
damaged, and the elements are taken one by one.
"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from hyperloom.agents.kernel.intake.files import MAX_DOCUMENT_BYTES, MIB, blocks
from hyperloom.errors import InputError
from hyperloom.text import counted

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
_FIRST_KEY = re.compile(rb'\s*\{\s*("\w+")\s*:')
_NAME = re.compile(rb'("name": ?")([^\n]*?)(",\s*"pid":)')
_SKIP = msgspec.json.Decoder(list[msgspec.Raw])


class _Batch(NamedTuple):
    elements: list[Any]
    used: int
    is_last: bool = False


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
        self._read = 0
        self._skipped = 0
        self._first_fault = ""

    def __iter__(self) -> Iterator[tuple[str, list[Any]]]:
        depth, key = 0, ""
        while token := self._next_token():
            if token.startswith(b'"'):
                key = token[1:-1].decode(errors="replace")
            elif token == b"[" and key != self._enter:
                for batch in self._array(self._decoders.get(key, _SKIP)):
                    if key in self._decoders:
                        self._read += len(batch)
                        yield key, batch
                self._outline += b"]"
            else:
                depth += 1 if token in b"[{" else -1
                self._check_depth(depth)
        if depth > 0:
            raise self._truncated()
        self.outline(msgspec.Raw)
        if 2 * self._skipped >= self._read + self._skipped > 0:
            raise InputError(f"{self._path}: {self._first_fault}")

    def skip(self, fault: str, was_read: bool = False) -> None:
        """Notes a damaged element. The stream fails at its end if half of them are."""
        self._read -= was_read
        self._skipped += 1
        self._first_fault = self._first_fault or fault

    @property
    def warnings(self) -> list[str]:
        return (
            [f"Skipped {counted(self._skipped, 'damaged event')}: {self._first_fault}."]
            if self._skipped
            else []
        )

    def outline(self, shape: type[T]) -> T:
        """The rest of the document, with its arrays emptied. Valid once the stream is exhausted."""
        try:
            result: T = _decode(msgspec.json.Decoder(shape, strict=False), bytes(self._outline))
        except msgspec.DecodeError as error:
            raise InputError(f"{self._path}: {describe_json_error(error)}") from None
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
            cut = _guess_batch(text, decoder) or self._exact_batch(text, decoder)
            if cut is None:
                if len(text) < window:
                    raise self._truncated()
                self._check_size(window + 1)
                window *= 2
                continue
            self._at += cut.used
            yield cut.elements
            if cut.is_last:
                return
            window = min(window * 4, MIB // 4)

    def _exact_batch(self, text: bytes, decoder: msgspec.json.Decoder[Any]) -> _Batch | None:
        """None if the text holds no whole element."""
        end, used, closed = self._exact_cut(text)
        try:
            if used:
                return _Batch(_decode(decoder, b"[%b]" % text[:end]), used, closed)
        except msgspec.DecodeError as error:
            if batch := self._one_by_one(text, decoder):
                return batch
            if not _FIRST_KEY.match(text):
                raise InputError(f"{self._path}: {describe_json_error(error)}") from None
            return _Batch(self._element(text[:end], decoder), used, closed)
        # A sound element that is longer than the window may hold objects with its own first key.
        return None if _is_only_cut_short(text) else self._one_by_one(text, decoder)

    def _one_by_one(self, text: bytes, decoder: msgspec.json.Decoder[Any]) -> _Batch | None:
        """Trusts no quote or bracket: an element starts wherever the first one's first key does."""
        if not (first := _FIRST_KEY.match(text)):
            return None
        *whole, rest = re.split(rb",(?=\s*\{\s*%b\s*:)" % first[1], text)
        if whole:
            elements = [element for piece in whole for element in self._element(piece, decoder)]
            return _Batch(elements, len(text) - len(rest))
        if (repaired := _with_name_escaped(text)) == text:
            return None
        self._buffer, self._at = repaired + self._buffer[self._at + len(text) :], 0
        return _Batch([], 0)

    def _element(self, text: bytes, decoder: msgspec.json.Decoder[Any]) -> list[Any]:
        """Empty if it is beyond repair."""
        try:
            return list(_decode(decoder, b"[%b]" % text))
        except (msgspec.DecodeError, RecursionError) as error:
            if (repaired := _with_name_escaped(text)) != text:
                return self._element(repaired, decoder)
            self.skip(describe_json_error(error))
            return []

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


def describe_json_error(error: Exception) -> str:
    # Positions count from the start of a batch, so they would mislead.
    cause = re.sub(r"^JSON is malformed: | \(byte \d+\)|\$\[\d+\]\.?", "", str(error))
    problem = "unexpected value" if isinstance(error, msgspec.ValidationError) else "malformed JSON"
    return f"{problem}: {cause}"


def _guess_batch(text: bytes, decoder: msgspec.json.Decoder[Any]) -> _Batch | None:
    if not (boundary := _BOUNDARY.match(text)):
        return None
    try:
        return _Batch(decoder.decode(b"[%b]" % text[: boundary.start(1)]), boundary.end(1))
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None


def _is_only_cut_short(text: bytes) -> bool:
    try:
        _decode(_SKIP, b"[" + text)
    except msgspec.DecodeError as error:
        return "truncated" in str(error)
    return False


def _decode(decoder: msgspec.json.Decoder[Any], text: bytes) -> Any:
    # The profiler copies names into its JSON unchecked, stray bytes and all, and divides by zero.
    if _NOT_FINITE.search(text):
        text = _STRING_OR_NOT_FINITE.sub(lambda match: match[1] or b"null", text)
    return decoder.decode(text.translate(_CONTROLS_TO_SPACES).decode(errors="replace").encode())


def _with_name_escaped(event: bytes) -> bytes:
    """The profiler leaves quotes and backslashes in a name as they are. The `pid` after it shows its end."""
    if not (match := _NAME.search(event)):
        return event
    name = match[2].decode(errors="replace")
    try:
        json.loads(f'{{"name": "{name}"}}', strict=False)
    except (ValueError, RecursionError):
        return event[: match.start(2)] + json.dumps(name)[1:-1].encode() + event[match.end(2) :]
    return event
