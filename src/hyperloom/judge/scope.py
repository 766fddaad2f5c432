"""The code that the judged calls run. A change beyond it could be proved by nothing.

This rule reads the source, definition by definition. `coverage` then looks at the lines that did run.
"""

import ast
import contextlib
import copy
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from hyperloom.parsing.cpp_outline import changed_beyond
from hyperloom.parsing.python import parse
from hyperloom.patches.diff import Patched, apply_diff, read_text, texts_before
from hyperloom.patches.gemm_tables import is_row
from hyperloom.patches.importers import importers_of, module_name
from hyperloom.patches.library_sources import texts_of
from hyperloom.records.judging import Recording, Variant
from hyperloom.runtime.loading.slices import (
    Statement,
    by_code,
    closure,
    is_main_block,
    outline,
    outside_the_outline,
)
from hyperloom.runtime.loading.syntax import Import
from hyperloom.runtime.native.includes import is_cpp
from hyperloom.runtime.wire import Case


def objections(variant: Variant, recordings: Sequence[Recording], is_copied: bool = False) -> list[str]:
    """Each goes on from "it". With `is_copied`, other code will keep the shipped definitions."""
    files, cases = apply_diff(variant.diff, variant.root), _cases(recordings)
    before = texts_before(files, variant.base, variant.root)
    reached, found = _reached_names([*files, *apply_diff(variant.base, variant.root)], cases), list[str]()
    for file in files:
        if file.path.suffix == ".py" and file.path in before and _statements(file.text, file.path):
            found += _unreached(file, before[file.path], reached)
            found += _beside_the_methods(file, before[file.path], cases)
            if not is_copied:
                found += _felt_elsewhere(file, before[file.path], files, cases, reached)
    built = _built_from(cases)
    cpp = {str(file.path): file.text for file in files if is_cpp(file.path)}
    kernels = {case.launch.kernel.function for case in cases}
    parts = [f"`{name}` in {Path(path).name}" for path, name in changed_beyond(built, cpp, kernels)]
    parts += [Path(path).name for path in cpp if path not in built and Path(path).exists()]
    parts += [path.name for path in sorted(_json_files(files) - _looked_up(cases))]
    return [*dict.fromkeys(found), *map(_changes_unreached, parts)]


def is_reached(variant: Variant, recording: Recording) -> bool:
    files, cases = apply_diff(variant.diff, variant.root), _cases([recording])
    if cases[0].callee.kind == "gemm":
        return any(is_row(file.path) for file in files)
    names = _reached_names(files, cases)
    for file in (each for each in files if each.path.suffix == ".py"):
        old = _statements(read_text(file.path), file.path) if file.path.exists() else {}
        if any(
            each.names & names for code, each in _statements(file.text, file.path).items() if code not in old
        ):
            return True
    return bool(_json_files(files) & _looked_up(cases)) or any(
        str(each.path) in _built_from(cases) for each in files
    )


def _changes_unreached(part: str) -> str:
    return f"changes {part}, which no recorded call runs"


def _unreached(file: Patched, before: str, reached: Collection[str]) -> Iterator[str]:
    name = file.path.name
    if outside_the_outline(before) != outside_the_outline(file.text):
        yield _changes_unreached(f"the `__main__` block or a star import of {name}")
    gone, added = _changed(before, file)
    bound = {each for statement in _statements(before, file.path).values() for each in statement.binds}
    for statement in (*gone, *added):
        if not statement.names and statement in added:
            yield f"adds {_title(statement)} to {name}, which would run on import"
        # A new definition that nothing uses does no harm, and an import matters only to those who use it.
        is_harmless = isinstance(statement.node, Import) or (
            statement in added and not statement.names & bound
        )
        if not is_harmless and statement.names.isdisjoint(reached):
            yield _changes_unreached(f"{_title(statement)} in {name}")


def _beside_the_methods(file: Patched, before: str, cases: Sequence[Case]) -> Iterator[str]:
    """The judge calls a method without its class, its decorators or its defaults."""
    callees = {case.callee for case in cases if case.callee.owner and Path(case.callee.path) == file.path}

    def rest(text: str, owner: str) -> list[str]:
        judged = {each.name for each in callees if each.owner == owner}
        classes = [copy.deepcopy(node) for node in parse(text).body if getattr(node, "name", None) == owner]
        for member in (member for node in classes for member in getattr(node, "body", ())):
            if getattr(member, "name", None) in judged:
                member.body = []
        return list(map(ast.dump, classes))

    for owner in sorted({each.owner for each in callees}):
        if rest(before, owner) != rest(file.text, owner):
            yield _changes_unreached(f"another part of `{owner}` in {file.path.name}")


def _felt_elsewhere(
    file: Patched, before: str, files: Sequence[Patched], cases: Sequence[Case], reached: Collection[str]
) -> Iterator[str]:
    """The names that it changes or removes, and that code beyond the judged calls uses."""
    gone, added = _changed(before, file)
    old, new = (
        {n for each in _statements(text, file.path).values() for n in each.names}
        for text in (before, file.text)
    )
    callees = {case.callee.owner or case.callee.name for case in cases}
    changed = {name for each in (*gone, *added) for name in each.names} & old - callees
    # A new body that passes under the old launch has kept its contract with other launchers too.
    if not any(each.binds & callees for other in files for each in _changed_in(other)):
        changed -= {name for name, _ in _signatures(gone) & _signatures(added)}
    if not changed:
        return
    texts = importers_of(file.path) | {each.path: each.text for each in files if each.path.suffix == ".py"}
    inside = [
        each
        for path, text in texts.items()
        for each in _statements(text, path).values()
        if each.names.intersection(reached) and not each.binds & callees and not isinstance(each.node, Import)
    ]
    for path, text in texts.items():
        statements, is_own = _statements(text, path).values(), path == file.path
        outside = [
            each
            for each in statements
            if each.names.isdisjoint(reached) and not isinstance(each.node, Import)
        ]
        used = {name for each in outside for name in (each.reads if is_own else each.reads | each.attributes)}
        used |= {
            node.id for each in _main_block(text) for node in ast.walk(each) if isinstance(node, ast.Name)
        }
        if not is_own:
            # Of another file's names, only those count that it has taken from this one.
            taken = {name for each in statements for name in _taken_from(each, file.path)}
            own = {name for each in statements for name in each.binds} - taken
            used = used - own | (taken - new) | {name for name in taken if f"{name} as " in text}
        for name in sorted(changed & closure(used, inside)):
            verb = "changes" if name in new else "removes"
            yield f"{verb} `{name}` in {file.path.name}, which other code in {path.name} uses"


def _taken_from(statement: Statement, path: Path) -> frozenset[str]:
    is_from_it = isinstance(statement.node, ast.ImportFrom) and (statement.node.module or "").endswith(
        module_name(path)
    )
    return statement.imports if is_from_it else frozenset()


def _changed(before: str, file: Patched) -> tuple[list[Statement], list[Statement]]:
    """The statements that are gone, and those that are added."""
    old, new = _statements(before, file.path), _statements(file.text, file.path)
    return [each for code, each in old.items() if code not in new], [
        each for code, each in new.items() if code not in old
    ]


def _changed_in(file: Patched) -> list[Statement]:
    return _changed(read_text(file.path), file)[1] if file.path.suffix == ".py" and file.path.exists() else []


def _signatures(statements: Iterable[Statement]) -> set[tuple[str, str]]:
    functions = (each.node for each in statements if isinstance(each.node, ast.FunctionDef))
    return {
        (each.name, ast.dump(ast.Tuple([*each.decorator_list])) + ast.dump(each.args)) for each in functions
    }


def _title(statement: Statement) -> str:
    return f"`{min(statement.names, default=ast.unparse(statement.node)[:60])}`"


def _cases(recordings: Iterable[Recording]) -> list[Case]:
    return [case for recording in recordings for case in recording.cases]


def _built_from(cases: Iterable[Case]) -> dict[str, str]:
    launches = {case.launch.entry.library.name: case.launch for case in cases if case.launch.entry}
    return {path: text for launch in launches.values() for path, text in texts_of(launch).items()}


def _json_files(files: Iterable[Patched]) -> set[Path]:
    return {each.path for each in files if each.path.suffix == ".json"}


def _looked_up(cases: Iterable[Case]) -> set[Path]:
    """By the launchers themselves. What their callers read is fixed in the recorded arguments."""
    lookups = (lookup for case in cases if case.callee.is_function for lookup in case.lookups)
    return {Path(each.path).resolve() for each in lookups if each.widths is not None}


def _statements(text: str, path: Path) -> Mapping[str, Statement]:
    try:
        return by_code(outline(text, str(path)).statements)
    except (SyntaxError, ValueError, RecursionError):  # The judge reports that.
        return {}


def _main_block(text: str) -> list[ast.stmt]:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        return [node for node in parse(text).body if is_main_block(node)]
    return []


def _reached_names(files: Sequence[Patched], cases: Iterable[Case]) -> set[str]:
    """By name alone, across the patched files and those of the kernels and their launchers."""
    python = [file for file in files if file.path.suffix == ".py"]
    names, paths = set[str](), {file.path for file in python}
    for case in cases:
        defined = (case.launch.kernel, *case.launch.helpers)
        names.update([case.callee.owner or case.callee.name], (each.function for each in defined))
        paths.update([Path(case.callee.path)], (Path(each.path) for each in defined))
    texts = [(file.text, file.path) for file in python]
    texts += [
        (path.read_bytes().decode(errors="replace"), path)
        for path in paths
        if path.is_file() and not is_cpp(path)
    ]
    statements = (each for text, path in texts for each in _statements(text, path).values())
    return closure(names, statements, with_attributes=True)
