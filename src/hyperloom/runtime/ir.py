"""Reads the text of Triton's IR into a tree of operations, by its braces. Needs no Triton."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

DEEPEST = 64
STRING = r'"(?:[^"\\]|\\.)*"'
_CODE = re.compile(rf'(?:{STRING}|[^"/]|/(?!/))*')
_HEAD = re.compile(r'(?:(%[^=\s]+(?:,\s*%[^=\s]+)*)\s*=\s*)?"?([A-Za-z_][\w.]*)"?\s*(.*)')
_NEXT_REGION = re.compile(r"(default|partition\d+\(.*)\s*\{$")
_VALUE = re.compile(r"%[\w$.#-]+")


class IrError(Exception):
    """The text is not IR that can be worked on."""


@dataclass(eq=False)
class Block:
    label: str = ""
    operations: list["Operation"] = field(default_factory=list)


@dataclass(eq=False)
class Operation:
    name: str
    results: str
    text: str
    """The rest of its first line."""
    first: int
    last: int
    """Indices of lines in the IR."""
    closing: str
    """Its last line, which holds its location."""
    blocks: list[Block] = field(default_factory=list)
    """Those of all its regions."""

    @property
    def operands(self) -> list[str]:
        return _VALUE.findall(self.text)

    def parameters(self, kind: str) -> dict[str, str]:
        """A function's parameters whose type matches the pattern `kind`: Python's name, by the IR's."""
        return dict(re.findall(rf'(%[\w$.-]+): {kind}(?: \{{[^}}]*\}})? loc\("(\w+)"', self.text))

    def walk(self) -> Iterator["Operation"]:
        yield self
        for block in self.blocks:
            for operation in block.operations:
                yield from operation.walk()


@dataclass(frozen=True)
class Module:
    lines: list[str]
    aliases: dict[str, str]
    functions: list[Operation]

    @property
    def kernel(self) -> Operation:
        return next((each for each in self.functions if each.text.startswith("public")), self.functions[0])


@functools.lru_cache(maxsize=32)
def parse(text: str) -> Module:
    """Callers share the result, and must not change it."""
    lines = re.split(r"\r\n|\r|\n", text)
    aliases: dict[str, str] = {}
    root = Operation("", "", "", 0, 0, "", [Block()])
    opened = [root]
    for number, line in enumerate(map(_code, lines)):
        if line.startswith(("#", "!")):
            name, _, value = line.partition("=")
            aliases[name.strip()] = value.strip()
        elif line:
            _take(line, number, opened)
    if len(opened) > 1:
        raise IrError(f"it is cut short: the brace on line {opened[-1].first + 1} is never closed")
    functions = [each for each in root.walk() if each.name == "tt.func" and each.blocks]
    if not functions:
        raise IrError("it holds no tt.func, so it is not Triton's IR")
    return Module(lines, aliases, functions)


def _code(line: str) -> str:
    """Without its comment."""
    if "//" not in line:
        return line.strip()
    match = _CODE.match(line)
    return match[0].strip() if match else ""


def _take(line: str, number: int, opened: list[Operation]) -> None:
    owner = opened[-1]
    siblings = owner.blocks[-1].operations
    if line.startswith("}"):
        if len(opened) == 1:
            raise IrError(f"line {number + 1} closes a brace that was never opened")
        owner.last, owner.closing = number, line
        opened.pop()
    elif line.startswith("^"):
        if siblings:
            owner.blocks.append(Block())
        owner.blocks[-1].label = re.split(r"[(:]", line)[0]
        return
    elif siblings and _NEXT_REGION.match(line):
        owner = siblings[-1]  # A warp-specialised operation opens each region on a line of its own.
    elif (head := _HEAD.fullmatch(line)) and ("." in head[2] or head[2] == "module"):
        owner = Operation(head[2], head[1] or "", head[3], number, number, line)
        siblings.append(owner)
    else:
        raise IrError(f"line {number + 1} is no operation of Triton's IR: {line[:40]!r}")
    if line.endswith("{"):
        if len(opened) > DEEPEST:
            raise IrError(f"line {number + 1} is nested more than {DEEPEST} deep")
        owner.blocks.append(Block())
        opened.append(owner)
