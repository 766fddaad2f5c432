"""Which top-level statements of a file a name needs."""

import ast
import copy
import functools
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from hyperloom.runtime.loading.syntax import Import, bound_by, first_line_of, parse_text

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class _Code:
    """Equal where the text is. A search's variants share most statements, and the GPU waits for each load."""

    lines: tuple[str, ...]
    column: int
    node: ast.stmt = field(compare=False)


@dataclass(frozen=True, eq=False)
class Statement:
    code: _Code
    binds: frozenset[str]
    fills: frozenset[str]
    """Names whose object it changes, as `TABLE[key] = value` and `CONFIGS.append(config)` do."""

    @property
    def node(self) -> ast.stmt:
        return self.code.node

    @property
    def names(self) -> frozenset[str]:
        return self.binds | self.fills

    @functools.cached_property
    def reads(self) -> frozenset[str]:
        return _reads_of(self.code)

    @functools.cached_property
    def attributes(self) -> frozenset[str]:
        return frozenset(node.attr for node in ast.walk(self.node) if isinstance(node, ast.Attribute))

    @functools.cached_property
    def imports(self) -> frozenset[str]:
        """As the other file calls them."""
        return frozenset(node.name for node in ast.walk(self.node) if isinstance(node, ast.alias))

    @functools.cached_property
    def imports_triton_language(self) -> bool:
        return isinstance(self.node, Import) and "tl" in self.binds


@dataclass(frozen=True)
class Outline:
    statements: tuple[Statement, ...]
    stars: tuple[ast.ImportFrom, ...]
    lazy_annotations: bool

    def binds(self, name: str) -> bool:
        return any(name in statement.binds for statement in self.statements)

    def needed_by(self, name: str) -> tuple[list[Statement], set[str]]:
        """The statements in file order, and every name that they read."""
        # Triton's interpreter wants `tl` among a function's globals, even if the function never names it.
        names, chosen, pending = (
            {name},
            {each for each in self.statements if each.imports_triton_language},
            [name],
        )
        while pending:
            wanted = pending.pop()
            for statement in self.statements:
                if statement not in chosen and wanted in statement.names:
                    chosen.add(statement)
                    pending += statement.reads - names
                    names |= statement.reads
        return [statement for statement in self.statements if statement in chosen], names


@functools.lru_cache(maxsize=64)
def outline(text: str, filename: str) -> Outline:
    nodes: list[ast.stmt] = []
    stars, lazy_annotations = [], False
    for node in parse_text(text, filename).body:
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            lazy_annotations |= any(alias.name == "annotations" for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.names[0].name == "*":
            stars.append(node)
        elif isinstance(node, Import):
            for alias in node.names:
                single = copy.copy(node)
                single.names = [alias]
                nodes.append(single)
        elif not is_main_block(node):
            nodes.append(node)
    # A call on an imported name, such as `torch.manual_seed(0)`, is the program's doing and no definition.
    imported = {name for node in nodes if isinstance(node, Import) for name in _binds(node)}
    lines, statements = tuple(io.StringIO(text, newline=None)), []
    for node in nodes:
        code = _Code(lines[first_line_of(node) - 1 : node.end_lineno], node.col_offset, node)
        statements.append(Statement(code, frozenset(_binds(node)), frozenset(_fills(node)) - imported))
    return Outline(tuple(statements), tuple(stars), lazy_annotations)


def closure(names: Iterable[str], statements: Iterable[Statement], with_attributes: bool = False) -> set[str]:
    """All that `names` need, by name alone, so that the statements may come from several files."""
    found, pending = set(names), set(statements)
    while needed := {each for each in pending if each.names & found}:
        pending -= needed
        for each in needed:
            found.update(each.reads, each.imports, each.attributes if with_attributes else ())
    return found


def by_code(statements: Iterable[Statement]) -> dict[str, Statement]:
    """Under keys that comments and layout do not change, and without docstrings."""
    return {
        ast.dump(each.node): each
        for each in statements
        if not (isinstance(each.node, ast.Expr) and isinstance(each.node.value, ast.Constant))
    }


def outside_the_outline(text: str) -> list[str]:
    return [
        ast.dump(node)
        for node in parse_text(text).body
        if is_main_block(node) or (isinstance(node, ast.ImportFrom) and node.names[0].name == "*")
    ]


def is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)


def _in_own_scope(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    if not isinstance(node, SCOPES + COMPREHENSIONS):
        for child in ast.iter_child_nodes(node):
            yield from _in_own_scope(child)


def _binds(statement: ast.AST) -> Iterator[str]:
    for node in _in_own_scope(statement):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield bound_by(node)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _fills(statement: ast.stmt) -> Iterator[str]:
    for node in _in_own_scope(statement):
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
            target: ast.AST = node.value.func
        elif isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            target = node
        else:
            continue
        if isinstance(target, ast.Subscript | ast.Attribute) and isinstance(target.value, ast.Name):
            is_launch = isinstance(node, ast.Expr) and isinstance(target, ast.Subscript)
            if not is_launch:
                yield target.value.id


@functools.lru_cache(maxsize=1024)
def _reads_of(code: _Code) -> frozenset[str]:
    return frozenset(globals_read(code.node))


def globals_read(node: ast.AST) -> set[str]:
    """A function's local `x` must not pull in a script's top-level `x = ...`."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        body = node.body if isinstance(node.body, list) else [node.body]
        header = [child for child in ast.iter_child_nodes(node) if child not in body]
        local = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
        local.update(*map(_binds, body))
        local.difference_update(*(each.names for each in ast.walk(node) if isinstance(each, ast.Global)))
        return set().union(*map(globals_read, body)).difference(local).union(*map(globals_read, header))
    names = set[str]().union(*map(globals_read, ast.iter_child_nodes(node)))
    if isinstance(node, COMPREHENSIONS):
        names.difference_update(*(_binds(generator.target) for generator in node.generators))
    return names
