"""The Python lines behind operations, from the IR's table of locations."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from hyperloom.records.diagnosis import Lines
from hyperloom.runtime.ir import DEEPEST, STRING, Module, Operation

_MENTION = re.compile(rf"({STRING}):(\d+)|{STRING}|(#loc\w*)")
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_LIBRARY = re.compile(r"/triton/(language|experimental)/")


@dataclass(frozen=True)
class InlinedFrame:
    path: str
    line: int


class Locations:
    def __init__(self, module: Module) -> None:
        self._aliases = module.aliases
        self._resolved: dict[str, tuple[InlinedFrame, ...]] = {}
        self.file = next((each.path for each in self.frames(module.kernel)), None)
        """The kernel's own."""

    def frames(self, operation: Operation) -> tuple[InlinedFrame, ...]:
        """From the kernel's line down through the inlined helpers, without Triton's library."""
        if operation.name == "arith.constant":
            return ()  # Constants are merged and hoisted, so their lines mislead.
        start = operation.closing.rfind(" loc(")
        return self._resolve(operation.closing[start:], 0)[::-1] if start >= 0 else ()

    def lines(self, operations: Iterable[Operation]) -> Lines | None:
        """In the kernel, or in a helper if they all come from one call to it."""
        stacks = {frames for each in operations for inner in each.walk() if (frames := self.frames(inner))}
        while len({each[0] for each in stacks}) == 1 and all(len(each) > 1 for each in stacks):
            stacks = {each[1:] for each in stacks}
        paths = sorted({each[0].path for each in stacks}, key=lambda path: (path != self.file, path))
        if not paths:
            return None
        numbers = [each[0].line for each in stacks if each[0].path == paths[0]]
        return Lines(file=paths[0].rpartition("/")[2], first=min(numbers), last=max(numbers))

    def _resolve(self, text: str, depth: int) -> tuple[InlinedFrame, ...]:
        """Innermost first, as a call site lists them."""
        if text not in self._resolved and depth < DEEPEST:
            found: list[InlinedFrame] = []
            for path, line, alias in _MENTION.findall(text):
                if alias:
                    found += self._resolve(self._aliases.get(alias, ""), depth + 1)
                elif path and not _LIBRARY.search(path):
                    found.append(InlinedFrame(_unescaped(path), int(line)))
                if found and "fused[" in text:
                    break  # The others are alternatives, and no callers.
            self._resolved[text] = tuple(found[-DEEPEST:])
        return self._resolved.get(text, ())


def _unescaped(quoted: str) -> str:
    """MLIR spells bytes beyond ASCII in hexadecimal."""
    spelled = quoted[1:-1].encode(errors="replace")
    plain = _ESCAPE.sub(lambda each: bytes.fromhex(each[1].decode()) if each[1][1:] else each[1], spelled)
    return plain.decode(errors="replace")
