"""Which of a function's names are sure to have a value at a statement, and which are needed after it."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hyperloom.parsing.python import Function, names_in

SIMPLE = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr, ast.Return)
LOOPS = (ast.For, ast.While)
INNER_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda, ast.GeneratorExp)
LETS_ERRORS_PASS = re.compile(r"\btorch\.|autocast|inference_mode|no_grad|nullcontext|nvtx|record_function")
"""Any other context manager may act as a `try`."""


@dataclass(frozen=True)
class Block:
    statements: Sequence[ast.stmt]
    bound: tuple[frozenset[str], ...]
    """Before each statement."""
    live: tuple[frozenset[str], ...]
    """After each."""


def reads(node: ast.AST) -> set[str]:
    updated = (each.target for each in ast.walk(node) if isinstance(each, ast.AugAssign))
    return (
        names_in(node) | names_in(node, ast.Del) | {each.id for each in updated if isinstance(each, ast.Name)}
    )


def parameters_of(function: Function) -> set[str]:
    return {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}


def blocks_of(function: Function) -> Iterator[Block]:
    """Those inside a `try` are left out: its handler may need what some statements did before one raised."""
    inner = [
        each for statement in function.body for each in ast.walk(statement) if isinstance(each, INNER_SCOPES)
    ]
    always_live = set[str]().union(*map(reads, inner))
    if reads(function) & {"locals", "vars", "eval", "exec"} or any(
        isinstance(each, ast.Global | ast.Nonlocal) for each in ast.walk(function)
    ):
        return
    deleted = names_in(function, ast.Del)

    def walk(statements: Sequence[ast.stmt], bound: set[str], after: set[str]) -> Iterator[Block]:
        before, live = [], []
        for number, statement in enumerate(statements):
            before.append(frozenset(bound - deleted))
            live.append(frozenset(later := live_before(statements[number + 1 :], after) | always_live))
            if isinstance(statement, ast.If):
                yield from walk(statement.body, bound, later)
                yield from walk(statement.orelse, bound, later)
            elif isinstance(statement, ast.With):
                if all(LETS_ERRORS_PASS.search(ast.unparse(each)) for each in statement.items):
                    yield from walk(statement.body, bound, later)
            elif isinstance(statement, LOOPS):
                targets = names_in(statement.target, ast.Store) if isinstance(statement, ast.For) else set()
                again = live_before([statement], later)
                jumps = any(isinstance(each, ast.Break | ast.Continue) for each in ast.walk(statement))
                yield from walk(statement.body, bound | targets, again | reads(function) if jumps else again)
            bound = bound | binds(statement)
        yield Block(statements, tuple(before), tuple(live))

    yield from walk(function.body, parameters_of(function), set())


def live_before(statements: Sequence[ast.stmt], after: set[str]) -> set[str]:
    live = set(after)
    for statement in reversed(statements):
        if _leaves(statement):
            live = reads(statement)
        elif isinstance(statement, SIMPLE):
            live = live - binds(statement) | reads(statement)
        elif isinstance(statement, ast.If):
            branches = live_before(statement.body, live) | live_before(statement.orelse, live)
            live = branches | reads(statement.test)
        elif isinstance(statement, LOOPS):
            head = [statement.iter, statement.target] if isinstance(statement, ast.For) else [statement.test]
            live = live.union(live_before(statement.body, live), *map(reads, (*head, *statement.orelse)))
        else:
            live |= reads(statement)
    return live


def binds(statement: ast.stmt) -> set[str]:
    """On every way through it."""
    if isinstance(statement, ast.Assign):
        return {name for target in statement.targets for name in _targets(target)}
    if isinstance(statement, ast.AnnAssign) and statement.value:
        return set(_targets(statement.target))
    if isinstance(statement, ast.If):
        ways = [way for way in (statement.body, statement.orelse) if not way or not _leaves(way[-1])]
        found = [set[str]().union(*map(binds, way)) for way in ways]
        return set.intersection(*found) if found else set()
    return set()


def _leaves(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Raise | ast.Return)


def _targets(target: ast.expr) -> Iterator[str]:
    if isinstance(target, ast.Name):
        yield target.id
    elif isinstance(target, ast.Starred):
        yield from _targets(target.value)
    elif isinstance(target, ast.Tuple | ast.List):
        for each in target.elts:
            yield from _targets(each)
