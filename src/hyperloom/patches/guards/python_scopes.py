"""Which names in a Python statement are its module's own, and which an import inside a function binds."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hyperloom.runtime.loading.slices import COMPREHENSIONS, SCOPES
from hyperloom.runtime.loading.syntax import Import, bound_by

Binding = tuple[Import, ast.alias]
Scope = Mapping[str, Sequence[Binding]]
"""The local names, each with the imports that bind it."""


@dataclass(frozen=True)
class Mention:
    node: ast.AST
    name: str
    imports: Sequence[Binding] | None
    """None for a name of the module. For a local name, the imports that bind it."""


def mentions(node: ast.AST, scope: Scope, outer: Scope) -> Iterator[Mention]:
    """`outer` is what a nested function sees, which leaves out the names of a class's body."""
    for name in _names(node):
        yield Mention(node, name, scope.get(name))
    if isinstance(node, ast.ClassDef):
        for child in (*node.decorator_list, *node.bases, *node.keywords):
            yield from mentions(child, scope, outer)
        earlier = dict(outer)
        for statement in node.body:
            # In a class, `BLOCK = BLOCK` reads the module's name and binds another.
            bound = _bound([statement])
            for mention in mentions(statement, earlier, outer):
                is_member = mention.name in bound and any(
                    mention.node is each for each in _binders(statement)
                )
                yield Mention(mention.node, mention.name, ()) if is_member else mention
            earlier |= bound
    elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        body: Sequence[ast.AST] = node.body if isinstance(node.body, list) else [node.body]
        inner = {**outer, **locals_of(node)}
        for name in _declared(body, ast.Global):
            inner.pop(name, None)
        for each in ast.iter_child_nodes(node):
            yield from mentions(each, inner, inner) if each in body else mentions(each, scope, outer)
    elif isinstance(node, COMPREHENSIONS):
        first, inner = node.generators[0], {**outer, **_bound([each.target for each in node.generators])}
        yield from mentions(first.iter, scope, outer)
        for each in (
            first.target,
            *first.ifs,
            *(each for each in ast.iter_child_nodes(node) if each is not first),
        ):
            yield from mentions(each, inner, inner)
    else:
        for each in ast.iter_child_nodes(node):
            yield from mentions(each, scope, outer)


def locals_of(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> Scope:
    body: Sequence[ast.AST] = function.body if isinstance(function.body, list) else [function.body]
    parameters = (each.arg for each in ast.iter_child_nodes(function.args) if isinstance(each, ast.arg))
    foreign = _declared(body, ast.Global) | _declared(body, ast.Nonlocal)
    found = dict.fromkeys(parameters, ()) | _bound(body)
    return {name: imports for name, imports in found.items() if name not in foreign}


def in_own_scope(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if isinstance(node, ast.comprehension):  # Its target is private, but a `:=` in it binds outside.
        for part in (node.iter, *node.ifs):
            yield from in_own_scope(part)
    elif not isinstance(node, SCOPES):
        for each in ast.iter_child_nodes(node):
            yield from in_own_scope(each)


def _names(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(id=name) | ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
            return [name]
        case ast.ClassDef(name=name):
            return [name]
        case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)) | ast.MatchStar(name=str(name)):
            return [name]
        case ast.MatchMapping(rest=str(name)):
            return [name]
        case ast.alias():
            return [bound_by(node)]
        case ast.Global(names):
            return names
    return []


def _binders(statement: ast.AST) -> Iterator[ast.AST]:
    for node in in_own_scope(statement):
        if not isinstance(node, ast.Global) and not isinstance(getattr(node, "ctx", None), ast.Load):
            yield node


def _bound(body: Sequence[ast.AST]) -> dict[str, Sequence[Binding]]:
    found: dict[str, Sequence[Binding]] = {}
    for node in (node for statement in body for node in _binders(statement)):
        for name in _names(node):
            found.setdefault(name, ())
        if isinstance(node, Import):
            for alias in node.names:
                found[bound_by(alias)] = (*found.get(bound_by(alias), ()), (node, alias))
    return found


def _declared(body: Sequence[ast.AST], kind: type[ast.Global] | type[ast.Nonlocal]) -> set[str]:
    nodes = (node for statement in body for node in in_own_scope(statement))
    return {name for node in nodes if isinstance(node, kind) for name in node.names}
