"""Renames the references to top-level names, and leaves comments and layout as they are."""

import ast
import copy
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from hyperloom.patches.diff import PatchError, lines_of
from hyperloom.patches.editor import Editor
from hyperloom.patches.guards.python_modules import Modules, Name
from hyperloom.runtime.loading.syntax import Import, bound_by


def renamed(
    modules: Modules,
    path: Path,
    statements: Sequence[ast.stmt],
    names: Mapping[Name, str],
    definitions: Mapping[ast.stmt, str],
) -> str:
    """The edited file, with as many lines as before. References do not follow `definitions`."""
    text = modules[path].edited.text
    editor, lines = Editor(text), lines_of(text.removeprefix("\ufeff"))
    for statement in statements:
        for node, renames in _renames(modules, path, statement, names).items():
            _rename(editor, lines, node, renames)
        for node in ast.walk(statement):
            if isinstance(node, Import):
                for alias, new in _aliases(modules, path, statement, node, names).items():
                    editor.replace(ast.copy_location(ast.Name(""), alias), ast.unparse(new))
    for node, name in definitions.items():
        _rename(editor, lines, node, {getattr(node, "name", ""): name})
    # Inline PTX can name a kernel's parameters, which the compiler calls after the kernel.
    parameter = r"\b\w+(?=_param_(\d+\b|\{))"
    return re.sub(parameter, lambda old: names.get((path, old[0]), old[0]), editor.result())


def renamed_import(modules: Modules, path: Path, node: Import, names: Mapping[Name, str]) -> str:
    aliases = _aliases(modules, path, node, node, names)
    twin = copy.copy(node)
    twin.names = [aliases.get(each, each) for each in node.names]
    return ast.unparse(twin)


def _renames(
    modules: Modules, path: Path, statement: ast.stmt, names: Mapping[Name, str]
) -> dict[ast.AST, dict[str, str]]:
    found: dict[ast.AST, dict[str, str]] = {}
    for reference in modules.references(path, statement):
        if reference.target in names and not isinstance(reference.node, ast.alias):
            found.setdefault(reference.node, {})[reference.target[1]] = names[reference.target]
    return found


def _aliases(
    modules: Modules, path: Path, statement: ast.stmt, node: Import, names: Mapping[Name, str]
) -> dict[ast.alias, ast.alias]:
    references = [each for each in modules.references(path, statement) if each.target in names]
    found = {}
    for alias in node.names:
        if new := {each.is_foreign: names[each.target] for each in references if each.node is alias}:
            if "." in alias.name and not alias.asname:
                raise PatchError(f"`import {alias.name}` in {path.name} cannot be given a second name")
            taken, bound = new.get(True, alias.name), new.get(False, bound_by(alias))
            found[alias] = ast.alias(taken, None if bound == taken else bound)
    return found


def _rename(editor: Editor, lines: Sequence[str], node: ast.AST, renames: Mapping[str, str]) -> None:
    def replace(line: int, start: int, old: str) -> None:
        # Inside an f-string, older Pythons give wrong columns.
        if lines[line - 1].encode()[start : start + len(old.encode())] != old.encode():
            raise PatchError(f"cannot rename `{old}` near line {line} of the edit")
        end = start + len(old.encode())
        place = ast.Name(old, lineno=line, col_offset=start, end_lineno=line, end_col_offset=end)
        editor.replace(place, renames[old])

    for old in renames:
        if isinstance(node, ast.Name | ast.Attribute):
            replace(node.end_lineno or 0, (node.end_col_offset or 0) - len(old.encode()), old)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.Global):
            found = re.compile(rb"[\s,]%b\b" % old.encode()).search(
                lines[node.lineno - 1].encode(), node.col_offset
            )
            replace(node.lineno, found.start() + 1 if found else 0, old)
        else:
            raise PatchError(f"cannot rename `{old}`, which an `except` or a `case` binds")
