"""The numbers in source text at which a patch may behave otherwise: its thresholds, and its tables' keys."""

import ast
import contextlib
import itertools
import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from hyperloom.judge.json_changes import changed_entries, numbers_in
from hyperloom.parsing.cpp_lexing import code_of
from hyperloom.parsing.python import names_in, parse
from hyperloom.patches.diff import Patched, lines_of
from hyperloom.records.domain import SizeRange

LARGEST = 1 << 62
OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.LShift: lambda left, right: left << min(right, 64),
    ast.Pow: lambda left, right: int(left ** min(right, 64)),
}
_CPP_THRESHOLD = re.compile(
    r"(?:[<>]=?|[=!]=|%|case)\s*\(?\s*(\d+)(?:\s*<<\s*(\d\d?))?|(\d+)\s*(?:[<>]|[=!]=)"
)


@dataclass(frozen=True)
class Marks:
    thresholds: frozenset[int] = frozenset()
    """A size or its multiple may be compared with one, or divided by it."""
    keys: frozenset[int] = frozenset()
    """Sizes at which a table's entry is read, or gives way to the next."""
    tiles: frozenset[int] = frozenset()
    """The other powers of two."""

    def __or__(self, other: "Marks") -> "Marks":
        return Marks(self.thresholds | other.thresholds, self.keys | other.keys, self.tiles | other.tiles)

    def sizes(self, factors: Sequence[int], span: SizeRange | None = None) -> list[int]:
        """On either side of each threshold, and with a `span`, a multiple of it there."""
        found = set(self.keys)
        for threshold, factor in itertools.product(self.thresholds, factors):
            found |= {(threshold - 1) // factor, threshold // factor, threshold // factor + 1}
            if span and threshold.bit_count() > 1:
                found.add(-(-span.low // threshold) * threshold)
        return sorted(size for size in found if size > 0)


def marks_of_changes(files: Iterable[Patched]) -> Marks:
    marks = Marks()
    for file in files:
        if file.path.suffix == ".json":
            keys = {key for entry in changed_entries(file) for key in numbers_in(entry.keys)}
            marks |= Marks(keys=frozenset(keys)) | _around(keys, file.text)
        elif file.path.suffix == ".py":
            marks |= marks_in_python(file.text, file.added_lines.__contains__)
        else:
            lines = lines_of(code_of(file.text))
            added = "".join(lines[number - 1] for number in file.added_lines)
            found = (
                int(low or high) << int(shift or 0) for low, shift, high in _CPP_THRESHOLD.findall(added)
            )
            marks |= Marks(frozenset(each for each in found if 2 < each < LARGEST))
    return marks


def marks_in_python(text: str, counts: Callable[[int], bool] = lambda line: True) -> Marks:
    """`counts` chooses lines. A constant counts if it, or a comparison that reads it, is on one."""
    try:
        nodes = list(ast.walk(parse(text)))
    except SyntaxError:
        return Marks()
    deciding = [part for node in nodes for part in _deciding(node)]
    compared = set[str]().union(*map(names_in, deciding))
    chosen = [part for part in deciding if counts(part.lineno)]
    read = set[str]().union(*map(names_in, chosen))
    for node in nodes:
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            names = names_in(node, ast.Store)
            if names & read or (names & compared and counts(node.lineno)):
                chosen.append(node.value)
    thresholds = {number for part in chosen for number in _numbers(part) if 2 < number < LARGEST}
    literals = {
        _folded(node) or 0 for node in nodes if isinstance(node, ast.Constant) and counts(node.lineno)
    }
    return Marks(frozenset(thresholds), tiles=frozenset(each for each in literals if each.bit_count() == 1))


def marks_in_table(text: str) -> Marks:
    with contextlib.suppress(ValueError):
        keys = _keys(json.loads(text))
        return Marks(frozenset(keys)) | _around(keys, text)
    return Marks()


def _around(keys: set[int], text: str) -> Marks:
    """The sizes at which the entries of these keys begin and end to be the nearest."""
    found = set[int]()
    with contextlib.suppress(ValueError):
        for low, high in itertools.pairwise(sorted(_keys(json.loads(text)))):
            if low in keys:
                found |= {low + 1, (low + high) // 2}
            if high in keys:
                found |= {low + 1, (low + high) // 2 + 1}
    return Marks(keys=frozenset(found))


def _keys(table: Any) -> set[int]:
    return set(numbers_in(list(table))) if isinstance(table, dict) else set()


def _deciding(node: ast.AST) -> Iterator[ast.expr]:
    match node:
        case ast.Compare():
            yield node
        case ast.Call(func=ast.Name(id="min" | "max") | ast.Attribute(attr="minimum" | "maximum")):
            yield node
        case ast.Dict(keys=keys):
            yield from (key for key in keys if key and _folded(key))
        case ast.For(iter=ast.Tuple() | ast.List() | ast.Name() as table) | ast.MatchValue(value=table):
            yield table


def _numbers(node: ast.AST) -> Iterator[int]:
    if number := _folded(node):
        yield number
    elif not isinstance(node, ast.Subscript):
        for child in ast.iter_child_nodes(node):
            yield from _numbers(child)


def _folded(node: ast.AST) -> int | None:
    match node:
        case ast.Constant(value=int() | float() as value) if abs(value) < LARGEST and value == int(value):
            return int(value)
        case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
            first, second = _folded(left), _folded(right)
            return (
                OPERATORS[type(sign)](first, second) if first and second and min(first, second) > 0 else None
            )
    return None
