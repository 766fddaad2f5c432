"""Gives a variant a guard, and changes the rows of one that it has."""

import ast
import contextlib
import functools
import re
from collections.abc import Sequence
from pathlib import Path

from hyperloom.parsing.python import parse
from hyperloom.patches.diff import PatchError, apply_diff, diff_of, newline_of, read_text
from hyperloom.patches.editor import Editor
from hyperloom.patches.guards import chain_guard, cpp, python_copy, python_table
from hyperloom.patches.guards.copy_diff import copy_diff
from hyperloom.patches.guards.python_methods import method_of, refuse_whole_objects
from hyperloom.patches.importers import importers_of
from hyperloom.patches.outlining import fused_diff
from hyperloom.records.domain import Guard, GuardRow
from hyperloom.records.judging import Variant
from hyperloom.runtime.wire import Callee, Case, Target


def as_guarded_copy(
    draft: Variant, case: Case, rows: Sequence[GuardRow], target: Target, is_timed: bool
) -> Variant:
    """The shipped code stays as it is, and the calls of these rows go to an edited copy of it."""
    files, callee = apply_diff(draft.diff, draft.root), case.callee
    guard_at = functools.partial(
        Guard, target=target, rows=tuple(rows), draft=draft.diff, is_deterministic=case.is_deterministic
    )
    if callee.kind == "native":
        guard = guard_at(name=case.launch.kernel.function, path=cpp.home(files, case))
        texts = cpp.guarded_copy(files, case, guard)
    else:
        path, is_launch = Path(callee.path), callee.kind == "launch"
        if is_launch and not takes_heuristics(case):
            raise PatchError(
                f"its callers use `{callee.name}` in a way that `triton.heuristics` does not allow"
            )
        name = python_table.guard_name(f"{callee.owner}_{callee.name}_copy", read_text(path))
        guard = guard_at(name=name, path=path)
        test = python_table.call_to(name, rows[0].domain.arguments, is_launch)
        if not is_launch and (edited := next((each.text for each in files if each.path == path), None)):
            refuse_whole_objects(_definitions(edited, callee)[1], rows[0].domain.arguments)
        texts = python_copy.guarded_copy(files, path, callee.name, test, is_launch, callee.owner)
        if path not in texts:
            raise PatchError(f"it changes no code that `{callee.name}` runs")
        shipped = _definitions(texts[path], callee)[0]
        python_table.write_above(editor := Editor(texts[path]), shipped, guard, is_timed)
        texts[path] = editor.result()
    return draft.model_copy(update={"diff": diff_of(draft.root, texts, copy_diff), "guard": guard})


def _definitions(text: str, callee: Callee) -> tuple[ast.ClassDef | ast.FunctionDef, ast.FunctionDef]:
    """The top-level statement that holds it, and its own."""
    if callee.owner:
        return method_of(text, callee.owner, callee.name)
    for node in reversed(parse(text).body):
        if isinstance(node, ast.FunctionDef) and node.name == callee.name:
            return node, node
    raise PatchError(f"`{callee.name}` is not one top-level function, before and after the edit")


def takes_heuristics(case: Case) -> bool:
    """That decorator guards a bare launch, whose callers are not judged and must only launch it."""
    if any(wrapper.kind not in ("autotune", "heuristics") for wrapper in case.launch.wrappers):
        return False  # It may keep what was compiled for one call, and launch that for others.
    name, paths = case.callee.name, [Path(case.site.path), Path(case.callee.path)]
    texts = importers_of(paths[1]) | {path: read_text(path) for path in paths if path.is_file()}

    def is_other_use(node: ast.AST) -> bool:
        used: list[ast.expr] = []
        if isinstance(node, ast.Call):  # As a device function, or handed to something such as `wrap_triton`.
            used = [node.func, *node.args, *(keyword.value for keyword in node.keywords)]
        elif isinstance(node, ast.Attribute) and node.attr != "run":
            used = [node.value]
        return any(name in (getattr(each, "id", None), getattr(each, "attr", None)) for each in used)

    for text in (each for each in texts.values() if name in each):
        with contextlib.suppress(SyntaxError):
            if re.search(r"\b(wrap|capture)_triton\b", text) or any(map(is_other_use, ast.walk(parse(text)))):
                return False
    return True


def kernels_of(diff: str, root: Path, guard: Guard) -> str:
    """The text above the guard, in the file that a chain's patch creates. It may be another run's patch."""
    for file in (each for each in apply_diff(diff, root) if each.path == guard.path):
        return file.text.rpartition(chain_guard.HELPERS.partition("\n")[0])[0].rstrip() + "\n"
    raise PatchError(f"it does not create {guard.path.name}")


def with_rows(variant: Variant, rows: Sequence[GuardRow]) -> Variant:
    """Only the table's text changes."""
    assert variant.guard
    guard = variant.guard.model_copy(update={"rows": tuple(rows)})
    table = python_table.table if guard.path.suffix == ".py" else cpp.table
    texts = {file.path: file.text for file in apply_diff(variant.diff, variant.root)}
    if guard.chain:
        kernels = texts[guard.path].removesuffix(chain_guard.table(variant.guard)) + chain_guard.table(guard)
        return variant.model_copy(
            update={"diff": fused_diff(guard.chain, variant.root, kernels), "guard": guard}
        )
    for path, text in texts.items():
        newline = newline_of(text)
        old, new = (table(each).replace("\n", newline) for each in (variant.guard, guard))
        if text.count(old) == 1:
            diff = diff_of(variant.root, texts | {path: text.replace(old, new)}, copy_diff)
            return variant.model_copy(update={"diff": diff, "guard": guard})
    raise PatchError("its guard's table is not in its text")
