"""Turns a free edit of Python into renamed copies beside the shipped definitions, and one dispatch."""

import ast
import hashlib
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from hyperloom.parsing.python import defaults_of
from hyperloom.patches.diff import Patched, PatchError, lines_of, read_text
from hyperloom.patches.editor import Editor
from hyperloom.patches.guards import python_dispatch
from hyperloom.patches.guards.python_dispatch import last_name, passed_on
from hyperloom.patches.guards.python_methods import as_called, lifted, method_of
from hyperloom.patches.guards.python_modules import Module, Modules, Name, Version
from hyperloom.patches.guards.python_renaming import renamed, renamed_import
from hyperloom.patches.guards.python_safety import refuse_effects, refuse_registration, refuse_split_state
from hyperloom.runtime.loading.loader import import_root
from hyperloom.runtime.loading.slices import Statement
from hyperloom.runtime.loading.syntax import Import, first_line_of, parse_text
from hyperloom.runtime.walks import leading_to, reached_from


def guarded_copy(
    files: Sequence[Patched], path: Path, function: str, test: str, is_kernel: bool, owner: str = ""
) -> dict[Path, str]:
    """The new text of each file. Changes that the callee does not reach are left out."""
    edits = [file for file in files if file.path.suffix == ".py"]
    texts = {file.path: file.text for file in files if file not in edits}
    if texts and not edits:
        return texts
    path = path.resolve()
    if owner:
        edits, function, method = _with_method_lifted(edits, path, owner, function)
    modules, callee = Modules(edits, path), (path, function)
    for edit in edits:
        refuse_effects(edit.path, modules[edit.path])
    home = modules[path]
    edited = _definition(home.edited, function)
    shipped = method if owner else _definition(home.shipped, function)
    reached, copied = _copied(modules, callee, edited)
    if (path, owner) in copied:
        raise PatchError(f"the edit names `{owner}`, which leads to a change and cannot be copied")
    names = _names(modules, copied, callee, {file for file, _ in reached}, test)
    copy = names.pop(callee)
    _refuse_new_interface(modules, path, shipped, edited, names, is_kernel)
    refuse_split_state(modules, names, callee)

    for file in sorted({file for file, _ in reached} | {each.path for each in edits}):
        module = modules[file]
        if module.is_new:
            texts[file] = renamed(modules, file, parse_text(module.edited.text).body, names, {})
            continue
        statements = module.edited.outline.statements
        chosen = {
            each.node: each.node for each in statements if _is_copied(module, file, each, names, reached)
        }
        editor, bare = Editor(module.shipped.text), _bare(edited, is_kernel)
        if file == path:
            _add_copies(editor, modules, file, chosen | {edited: bare}, names, {bare: copy})
            if is_kernel:
                python_dispatch.refuse_device_calls(path, function, home.edited.text)
                flag = _unused("OPTIMISED", re.findall(r"\w+", ast.unparse(shipped)))
                python_dispatch.dispatch_kernel(editor, home.shipped, shipped, copy, test, flag)
            else:
                python_dispatch.dispatch_launcher(editor, shipped, copy, test)
        elif chosen:
            _add_copies(editor, modules, file, chosen, names, {})
        else:
            continue
        texts[file] = editor.result()
        try:
            parse_text(texts[file])
        except SyntaxError as error:
            raise PatchError(f"the guarded copy of {file.name} is not valid Python: {error.msg}") from None
    return texts


def _with_method_lifted(
    edits: Sequence[Patched], path: Path, owner: str, name: str
) -> tuple[list[Patched], str, ast.FunctionDef]:
    """Also the name of the function that stands for it, and the shipped method."""
    shipped = read_text(path)
    edited = next((each.text for each in edits if each.path == path), shipped)
    function = _unused(f"{owner}_{name}", re.findall(r"\w+", shipped + edited))
    home = Patched(path, lifted(shipped, edited, owner, name, function), frozenset())
    others = [each for each in edits if each.path != path]
    return [home, *others], function, as_called(method_of(shipped, owner, name)[1])


def _definition(version: Version, name: str) -> ast.FunctionDef:
    found = [
        each.node
        for each in version.of(name)
        if isinstance(each.node, ast.FunctionDef)
        and "overload" not in map(last_name, each.node.decorator_list)
    ]
    if len(found) != 1:
        raise PatchError(f"`{name}` is not one top-level function, before and after the edit")
    return found[0]


def _copied(modules: Modules, callee: Name, edited: ast.FunctionDef) -> tuple[Collection[Name], set[Name]]:
    """What the callee reaches, and the part of that which leads to a change."""

    def uses(name: Name) -> set[Name]:
        if name == callee:
            return {each.target for each in modules.references(name[0], _bare(edited, False))} - {callee}
        return set(modules.uses(name)) - {callee}  # A call of the callee meets the guard again.

    graph = reached_from(callee, uses)
    changed = [(file, name) for file, name in graph if modules[file].changes(name)]
    if not changed:
        raise PatchError(f"the edit changes nothing that `{callee[1]}` reaches by name")
    copied = {(file, name) for file, name in leading_to(changed, graph) if not modules[file].is_new}
    for file, name in sorted(copied):
        if not modules[file].edited.of(name):
            cause = (
                "the edit removes" if modules[file].shipped.of(name) else "comes by `import *`, and changes"
            )
            raise PatchError(f"{file.name} uses `{name}`, which {cause}")
    # A statement that is copied for one name must not bind or fill its other names a second time.
    while (
        more := {
            (file, other)
            for file, name in copied - {callee}
            for each in modules[file].edited.of(name)
            for other in each.names
        }
        - copied
    ):
        copied |= more
    return graph.keys(), copied


def _names(modules: Modules, copied: set[Name], callee: Name, files: set[Path], test: str) -> dict[Name, str]:
    """They carry the callee's name, since the patch of another callee may copy or add the same ones."""
    path, function = callee
    suffix = f"_for_{function.lstrip('_')}"
    if any(file != path for file, _ in copied):  # Callees of two modules may share a name and a helper.
        suffix += (
            "_" + hashlib.sha256(path.relative_to(import_root(path)).as_posix().encode()).hexdigest()[:4]
        )
    texts = (each.text for file in files for each in (modules[file].shipped, modules[file].edited))
    taken = {word for text in (*texts, test) for word in re.findall(r"\w+", text)}
    names = {
        (file, name): _unused(name + (suffix.upper() if name.isupper() else suffix), taken)
        for file, name in copied
    }
    return names | {callee: _unused(f"{function}_optimised", taken)}


def _unused(name: str, taken: Collection[str]) -> str:
    candidates = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(each for each in candidates if each not in taken)


def _refuse_new_interface(
    modules: Modules,
    path: Path,
    shipped: ast.FunctionDef,
    edited: ast.FunctionDef,
    copied: Collection[Name],
    is_kernel: bool,
) -> None:
    """Calls arrive through the shipped decorators and signature, so a change to those would be lost."""

    def differs(before: Sequence[ast.AST], after: Sequence[ast.AST]) -> bool:
        targets = (each.target for node in after for each in modules.references(path, node))
        is_changed = any(each in copied or modules[each[0]].changes(each[1]) for each in targets)
        return is_changed or list(map(ast.dump, before)) != list(map(ast.dump, after))

    name, module = shipped.name, modules[path]
    wraps = [
        [each.node for each in version.of(name) if not isinstance(each.node, ast.FunctionDef)]
        for version in (module.shipped, module.edited)
    ]
    if differs(shipped.decorator_list, edited.decorator_list) or list(map(ast.dump, wraps[0])) != list(
        map(ast.dump, wraps[1])
    ):
        raise PatchError(f"the edit changes the decorators of `{name}`, or what they read")
    if is_kernel:
        is_kept = not differs([shipped.args], [edited.args])
    else:
        before, after, given = defaults_of(shipped), defaults_of(edited), passed_on(shipped)
        added = [each for each in passed_on(edited) if each not in given]
        in_order = [each for each in given if "=" not in each and "**" not in each]
        is_kept = (
            passed_on(edited)[: len(in_order)] == in_order
            and set(given) <= set(passed_on(edited))
            and all(each.partition("=")[0] in after for each in added)
            and all(key in after and not differs([value], [after[key]]) for key, value in before.items())
        )
    if not is_kept:
        raise PatchError(f"the edit changes the signature of `{name}`, or what it reads")


def _bare(function: ast.FunctionDef, is_kernel: bool) -> ast.FunctionDef:
    """The arguments have been through the decorators. A kernel's copy still has to be compiled."""
    bare = ast.FunctionDef(**vars(function))
    bare.decorator_list = function.decorator_list[-1:] if is_kernel else []
    # An edit may return above the old launch. Neither that nor what only it uses needs a copy.
    for count, (node, after) in enumerate(itertools.pairwise(function.body), 1):
        if isinstance(node, ast.Return) and after.lineno != node.end_lineno:
            bare.body, bare.end_lineno = function.body[:count], node.end_lineno
            break
    return bare


def _is_copied(
    module: Module, file: Path, statement: Statement, copied: Collection[Name], reached: Collection[Name]
) -> bool:
    for name in statement.names:
        is_added_import = (file, name) in reached and module.only_imports(name)
        if is_added_import and ast.dump(statement.node) not in module.shipped.code_of(name):
            return True
    return any((file, name) in copied for name in statement.names)


def _add_copies(
    editor: Editor,
    modules: Modules,
    file: Path,
    chosen: Mapping[ast.stmt, ast.stmt],
    names: Mapping[Name, str],
    definitions: Mapping[ast.stmt, str],
) -> None:
    """`chosen` has what is copied of each statement."""
    module = modules[file]
    for node in chosen.values():
        refuse_registration(modules, file, node, names)
    written = [node for node in chosen.values() if not isinstance(node, Import)]
    text = renamed(modules, file, written, names, definitions)
    lines = [line.rstrip("\r\n") for line in lines_of(text.removeprefix("\ufeff"))]
    for statement, below in _places(module):
        if (copy := chosen.get(statement.node)) is None:
            continue
        if isinstance(copy, Import):
            block = [renamed_import(modules, file, copy, names)]
        else:
            block = _lines_of(copy, statement.node, module.edited, lines)
        if below:
            gap = ["", ""] if isinstance(copy, ast.FunctionDef | ast.ClassDef) else []
            editor.insert_below(below, [*gap, *block])
        else:
            editor.insert_above(first_line_of(module.shipped.outline.statements[0].node), block)


def _lines_of(copy: ast.stmt, node: ast.stmt, version: Version, lines: Sequence[str]) -> list[str]:
    """With the comments above it, and without the decorators and the end that `copy` has lost."""
    others = [each.node for each in version.outline.statements if each.node is not node]
    if node.col_offset or any(each.lineno == node.end_lineno for each in others):
        raise PatchError(f"line {node.lineno} of the edit holds two top-level statements")
    previous = max((each.end_lineno or 0 for each in others if each.lineno < node.lineno), default=0)
    start = top = first_line_of(node) - 1
    while top > previous and lines[top - 1].startswith("#"):
        top -= 1
    return [*lines[top:start], *lines[first_line_of(copy) - 1 : copy.end_lineno]]


def _places(module: Module) -> Iterator[tuple[Statement, int]]:
    """The shipped line below which each statement of the edit runs after all that precedes it there."""

    def key(statement: Statement) -> object:
        return statement.names or ast.dump(statement.node)

    ends: dict[object, list[int]] = {}
    for statement in module.shipped.outline.statements:
        ends.setdefault(key(statement), []).append(statement.node.end_lineno or 0)
    stars, below = module.shipped.outline.stars, 0
    for node in parse_text(module.shipped.text).body:
        is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if not is_text and getattr(node, "module", None) != "__future__":
            break
        below = node.end_lineno or 0
    for statement in module.edited.outline.statements:
        passed = sum(star.lineno < statement.node.lineno for star in module.edited.outline.stars)
        own = ends[key(statement)].pop(0) if ends.get(key(statement)) else 0
        below = max(below, own, *(star.end_lineno or 0 for star in stars[:passed]))
        yield statement, below
