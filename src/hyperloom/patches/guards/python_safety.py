"""Refuses the Python edits whose copies would disturb the shipped code, or miss its state."""

import ast
from collections.abc import Collection, Iterator
from pathlib import Path

from hyperloom.patches.diff import PatchError
from hyperloom.patches.guards.python_dispatch import last_name
from hyperloom.patches.guards.python_modules import Module, Modules, Name, Version
from hyperloom.patches.guards.python_scopes import in_own_scope
from hyperloom.runtime.loading.slices import by_code

WRAPPERS = frozenset(
    (
        *("jit", "autotune", "heuristics", "constexpr_function", "Config", "wrap_triton"),
        *("cache", "lru_cache", "cache_once", "partial", "contextmanager", "dataclass", "filter", "map"),
        *("compile", "no_grad", "inference_mode", "custom_fwd", "custom_bwd"),
        *("staticmethod", "classmethod", "property", "cached_property"),
    )
)
"""These take a function and register it nowhere."""
FILLERS = frozenset(("append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear"))


def refuse_effects(path: Path, module: Module) -> None:
    """A statement that defines nothing acts on every call, inside the domain or not."""

    def effects(version: Version) -> list[str]:
        unnamed = by_code(each for each in version.outline.statements if not each.names)
        return list(unnamed) if module.is_new else [*unnamed, *map(ast.dump, version.outline.stars)]

    if effects(module.shipped) != effects(module.edited):
        raise PatchError(
            f"the edit changes a statement of {path.name} that runs on import and defines nothing"
        )


def refuse_registration(modules: Modules, path: Path, statement: ast.stmt, copied: Collection[Name]) -> None:
    """A copy that registered itself on import would take the shipped definition's place."""
    functions = {
        each.node
        for each in modules.references(path, statement)
        if each.target in copied and _is_function(modules, each.target, ())
    }
    for node in _run_on_import(statement):
        takers = list(getattr(node, "decorator_list", ()))
        if isinstance(node, ast.Call) and functions & {*node.args, *(each.value for each in node.keywords)}:
            takers.append(node)
        for taker in takers:
            if last_name(taker) not in WRAPPERS:
                raise PatchError(f"`{last_name(taker)}` at {path.name}:{taker.lineno} might register a copy")


def refuse_split_state(modules: Modules, copied: Collection[Name], callee: Name) -> None:
    """What other code writes to a shipped name would never reach its copy."""
    for path in sorted({path for path, _ in copied}):
        module = modules[path]
        for statement in module.edited.outline.statements:
            if any((path, name) in copied or (path, name) == callee for name in statement.names):
                continue
            written = set(_written(statement.node))
            for each in modules.references(path, statement.node):
                if each.node in written and each.target in copied and module.shipped.of(each.target[1]):
                    place = f"{path.name}:{statement.node.lineno}"
                    raise PatchError(f"`{each.target[1]}` needs a copy, but {place} also writes to it")


def _is_function(modules: Modules, name: Name, seen: tuple[Name, ...]) -> bool:
    for statement in modules[name[0]].edited.of(name[1]):
        if isinstance(statement.node, ast.ImportFrom):
            sources = set(modules.uses(name)) - {name, *seen}
            if any(_is_function(modules, each, (*seen, name)) for each in sources):
                return True
        elif any(isinstance(node, ast.FunctionDef | ast.ClassDef) for node in in_own_scope(statement.node)):
            return True
    return False


def _run_on_import(statement: ast.stmt) -> Iterator[ast.AST]:
    for node in in_own_scope(statement):
        yield node
        for inner in node.body if isinstance(node, ast.ClassDef) else ():
            yield from _run_on_import(inner)


def _written(statement: ast.stmt) -> Iterator[ast.AST]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Name | ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            yield node if isinstance(node, ast.Name) else node.value
        elif isinstance(node, ast.Attribute) and node.attr in FILLERS:
            yield node.value
