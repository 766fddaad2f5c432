"""The code that the judged calls run. A change beyond it could be proved by nothing."""

import ast
import contextlib
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping

from hyperloom.runtime.loading.slices import Statement, by_code, closure, outline, outside_the_outline

ALWAYS_IMPORTABLE = frozenset({"torch", "triton", *sys.stdlib_module_names})
Import = ast.Import | ast.ImportFrom


def reached(texts: Mapping[str, str], names: Iterable[str]) -> dict[str, list[Statement]]:
    """Each file's top-level statements that `names` need, followed by name across the files."""
    outlines = {file: outline(text, file) for file, text in texts.items()}
    wanted = closure(names, (statement for each in outlines.values() for statement in each.statements))
    return {
        file: [statement for statement in each.statements if statement.names & wanted]
        for file, each in outlines.items()
    }


def objections(
    file: str,
    before: str,
    after: str,
    within: Collection[Statement],
    entries: Collection[str],
    is_relaunched: bool,
) -> Iterator[str]:
    """`entries` are the functions that the judge calls, and `is_relaunched` says that one of them changed."""
    try:
        compile(after.removeprefix("\ufeff"), file, "exec", dont_inherit=True)
    except SyntaxError as error:
        yield f"{file}:{error.lineno}: SyntaxError: {error.msg}, in `{(error.text or '').strip()}`"
        return
    except (ValueError, RecursionError, MemoryError) as error:
        yield f"{file} is no Python: {error}"
        return
    if outside_the_outline(before) != outside_the_outline(after):
        yield f"it changes the `__main__` block or a star import of {file}"
    old, new = (by_code(outline(text, file).statements) for text in (before, after))
    inside = by_code(within)
    gone = {code: each for code, each in old.items() if code not in new}
    added = [each for code, each in new.items() if code not in old]
    for statement in [each for code, each in gone.items() if code not in inside]:
        yield f"it changes {_title(statement)} in {file}, which the judged calls do not run"
    for statement in added:
        if not statement.names:
            yield f"it adds {_title(statement)} to {file}, which would run on import"
        for package in _packages([statement]) - _packages(old.values()) - ALWAYS_IMPORTABLE:
            yield f"it imports {package}, which {file} does not use and the workload may lack"
    others = [each for code, each in old.items() if code not in inside]
    shared = closure(
        {name for each in others for name in each.reads | each.names},
        [each for each in inside.values() if not each.binds & set(entries)],
    )
    changed = {name for each in (*gone.values(), *added) for name in each.names}
    # A new body that passes under the old launch has kept its contract with other launchers too.
    kept = set() if is_relaunched else {name for name, _ in _signatures(gone.values()) & _signatures(added)}
    for name in sorted(changed & shared - set(entries) - kept):
        yield f"it changes `{name}`, which other code in {file} uses too; change a copy under a new name"


def bound_names(file: str, text: str) -> set[str]:
    return {name for each in outline(text, file).statements for name in each.binds}


def code_of(file: str, text: str, names: Collection[str]) -> set[str]:
    with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):  # `objections` says so.
        return set(by_code(each for each in outline(text, file).statements if each.binds & set(names)))
    return set()


def _signatures(statements: Iterable[Statement]) -> set[tuple[str, str]]:
    functions = (each.node for each in statements if isinstance(each.node, ast.FunctionDef))
    return {
        (each.name, ast.dump(ast.Tuple([*each.decorator_list])) + ast.dump(each.args)) for each in functions
    }


def _packages(statements: Iterable[Statement]) -> set[str]:
    nodes = [each.node for each in statements if isinstance(each.node, Import)]
    modules = [
        "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else node.names[0].name
        for node in nodes
    ]
    return {each if each.startswith(".") else each.partition(".")[0] for each in modules}


def _title(statement: Statement) -> str:
    return f"`{min(statement.names, default=ast.unparse(statement.node)[:60])}`"
