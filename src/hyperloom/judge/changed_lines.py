"""The statements that an edit adds to a file's functions, removes from them, or hides."""

import ast
import contextlib
import difflib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hyperloom.parsing.python import Function, blocks_of, is_device_code, names_in, parse
from hyperloom.patches.guards.python_table import look_up
from hyperloom.runtime.loading.syntax import bound_by, mentions_in
from hyperloom.runtime.wire import Target

Jump = ast.Return | ast.Break | ast.Continue


@dataclass(frozen=True)
class Line:
    """A statement of a function. Of a compound one, only the header."""

    code: tuple[str, ...]
    """With the headers of the branches and loops around it."""
    node: ast.stmt
    span: range
    is_device_code: bool
    later: tuple[ast.stmt, ...]
    """What follows it in its own block and in those around it."""


def changed_lines(before: str, after: str, target: Target) -> tuple[list[Line], list[Line], list[Line]]:
    """The lines that are added, those that are removed, and those that a new exit or definition hides."""
    old, new = lines_by_function(before), lines_by_function(after)
    shipped = {line.code for lines in old.values() for line in lines if line.is_device_code}
    copied = {line.code for name in new.keys() - old for line in new[name] if line.is_device_code}
    added, removed, skipped = list[Line](), list[Line](), list[Line]()
    for name, lines in new.items():
        if name not in old:
            # A copy of a kernel brings along the branches of the shipped one.
            if not _is_look_up(name, lines, target):
                added += [line for line in lines if line.code not in shipped]
            continue
        old_code, new_code = ([line.code for line in each] for each in (old[name], lines))
        matcher, passed_over = difflib.SequenceMatcher(None, old_code, new_code, False), set[ast.AST]()
        for kind, start, end, new_start, new_end in matcher.get_opcodes():
            was, now = old[name][start:end], lines[new_start:new_end]
            if kind == "equal":
                skipped += [line for line, same in zip(was, now, strict=True) if same.node in passed_over]
            else:
                removed += was
                added += now
                passed_over.update(_behind_new_jumps(was, now))
    repeated = {line.code for line in added}
    for hidden in _bindings(after) - _bindings(before):
        for name in (name for name in old if hidden in (name, name.partition(".")[0])):
            skipped += [line for line in old[name] if line.code not in repeated]
    # Without a `raise`, a call that failed before may now succeed, which harms none that worked.
    removed, skipped = (
        [line for line in lost if not isinstance(line.node, ast.Raise)] for lost in (removed, skipped)
    )
    return added, removed, [line for line in skipped if line.code not in copied]


def mentions(text: str) -> Counter[str]:
    """Inside functions, where the calls are."""
    return mentions_in(node for _, node in _outside_functions(text) if isinstance(node, Function))


def lines_of_new_functions(before: str, after: str) -> list[Line]:
    old = lines_by_function(before)
    return [line for name, lines in lines_by_function(after).items() if name not in old for line in lines]


def lines_by_function(text: str) -> dict[str, list[Line]]:
    found: dict[str, list[Line]] = {}
    for prefix, node in _outside_functions(text):
        if isinstance(node, Function):
            found.setdefault(prefix + node.name, []).extend(_lines(node.body, (), is_device_code(node)))
    return found


def _behind_new_jumps(was: Sequence[Line], now: Sequence[Line]) -> Iterator[ast.AST]:
    """A `return` that only has another value skips nothing new."""
    known = {(line.code[:-1], type(line.node)) for line in was}
    for line in now:
        if isinstance(line.node, Jump) and (line.code[:-1], type(line.node)) not in known:
            yield from (node for statement in line.later for node in ast.walk(statement))


def _is_look_up(name: str, lines: Sequence[Line], target: Target) -> bool:
    """Whether it is one of the functions that Hyperloom's own guards have, word for word."""
    prefix = re.fullmatch(r"(\w+)_(?:facts|find|config)", name)
    forms = itertools.product((False, True), repeat=3)
    texts = [look_up(prefix[1], target, *form) for form in forms if prefix]
    own = [[line.code for line in lines_by_function(text).get(name, [])] for text in texts]
    return [line.code for line in lines] in own


def _bindings(text: str) -> Counter[str]:
    """How often each name of the file, or of one of its classes, is defined or assigned."""
    found = Counter[str]()
    for prefix, node in _outside_functions(text):
        if isinstance(node, Function | ast.ClassDef):
            found[prefix + node.name] += 1
        elif isinstance(node, ast.Import | ast.ImportFrom):
            found.update(prefix + bound_by(alias) for alias in node.names)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            found.update(prefix + name for name in names_in(node, ast.Store))
    return found


def _outside_functions(text: str) -> list[tuple[str, ast.stmt]]:
    """Each statement with the classes around it, as in `Outer.Inner.`."""

    def within(body: Sequence[ast.stmt], prefix: str) -> Iterator[tuple[str, ast.stmt]]:
        for node in body:
            yield prefix, node
            if not isinstance(node, Function):
                inner = prefix + f"{node.name}." if isinstance(node, ast.ClassDef) else prefix
                yield from within([child for _, block in blocks_of(node) for child in block], inner)

    with contextlib.suppress(SyntaxError):  # The judge has reported that.
        return list(within(parse(text).body, ""))
    return []


def _lines(
    body: Sequence[ast.stmt], around: tuple[str, ...], on_device: bool, after: tuple[ast.stmt, ...] = ()
) -> Iterator[Line]:
    for place, node in enumerate(body, 1):
        blocks, later = blocks_of(node), (*body[place:], *after)
        header = ast.unparse(node).partition("\n")[0] if blocks else ast.unparse(node)
        has_no_code = isinstance(node, ast.Pass | ast.Global | ast.Nonlocal | ast.Try) or (
            isinstance(node, ast.Expr | ast.AnnAssign) and isinstance(node.value, ast.Constant | None)
        )
        if not has_no_code or (isinstance(node, ast.Pass) and around and not on_device):
            end = blocks[0][1][0].lineno if blocks else (node.end_lineno or 0) + 1
            span = range(node.lineno, max(end, node.lineno + 1))
            yield Line((*around, header), node, span, on_device, later)
        for name, block in blocks:
            inner = () if isinstance(node, Function) else later
            yield from _lines(block, (*around, header, name), on_device, inner)
