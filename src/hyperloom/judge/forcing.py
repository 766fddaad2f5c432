"""Forces the branches that a patch adds, so that a small case cannot step around them."""

import ast
from collections.abc import Iterator, Sequence

from hyperloom.parsing.python import is_device_code
from hyperloom.patches.diff import Patched, overlay_of
from hyperloom.patches.editor import Editor
from hyperloom.runtime.loading.syntax import line_range, parse_text
from hyperloom.runtime.requests import Overlay

Forced = tuple[tuple[ast.expr, bool], ...]


def forced_overlays(files: Sequence[Patched]) -> Iterator[Overlay]:
    """One overlay for each innermost `if` that the patch adds to host code."""
    for file in (each for each in files if each.path.suffix == ".py"):
        for forced in _ways(parse_text(file.text), file.added_lines, ()):
            editor = Editor(file.text)
            for test, value in forced:
                breaks = "\n" * (len(line_range(test)) - 1)  # Every line keeps its number.
                editor.replace(test, f"({value}{breaks})")
            yield overlay_of(files) | {str(file.path): editor.result()}


def _ways(node: ast.AST, added: frozenset[int], above: Forced) -> Iterator[Forced]:
    if isinstance(node, ast.FunctionDef) and is_device_code(node):
        return
    if isinstance(node, ast.If) and node.lineno in added:
        taken, passed = (*above, (node.test, True)), (*above, (node.test, False))
        yield from [way for child in node.body for way in _ways(child, added, taken)] or [taken]
        for statement in node.orelse:
            yield from _ways(statement, added, passed)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _ways(child, added, above)
