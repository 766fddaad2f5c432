"""Forces the branches that a patch adds, so that a small case cannot step around them."""

import ast
from collections.abc import Iterator, Sequence

from hyperloom.patches.diff import Patched, lines_of, overlay_of
from hyperloom.runtime.loading.syntax import parse_text
from hyperloom.runtime.requests import Overlay

Forced = tuple[tuple[ast.expr, bool], ...]


def forced_overlays(files: Sequence[Patched]) -> Iterator[Overlay]:
    """One overlay for each innermost `if` that the patch adds to host code."""
    for file in (each for each in files if each.path.suffix == ".py"):
        for forced in _ways(parse_text(file.text), file.added_lines, ()):
            lines = [line.encode() for line in lines_of(file.text)]
            for test, value in sorted(forced, key=lambda each: -each[0].lineno):
                first, last = test.lineno - 1, (test.end_lineno or 0) - 1
                head, tail = lines[first][: test.col_offset], lines[last][test.end_col_offset :]
                lines[first : last + 1] = [head + f"({value}{chr(10) * (last - first)})".encode() + tail]
            yield overlay_of(files) | {str(file.path): b"".join(lines).decode()}


def _ways(node: ast.AST, added: frozenset[int], above: Forced) -> Iterator[Forced]:
    if isinstance(node, ast.FunctionDef) and any("jit" in ast.unparse(each) for each in node.decorator_list):
        return
    if isinstance(node, ast.If) and node.lineno in added:
        taken, passed = (*above, (node.test, True)), (*above, (node.test, False))
        yield from [way for child in node.body for way in _ways(child, added, taken)] or [taken]
        for statement in node.orelse:
            yield from _ways(statement, added, passed)
    else:
        for child in ast.iter_child_nodes(node):
            yield from _ways(child, added, above)
