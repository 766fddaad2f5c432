"""Finds a kernel whose programs wait for one another, from its text.

No run can show that this is safe. It ends only while they are all on the GPU at once, and a server may give
the kernel fewer units than the judge did.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from typing import Any

from hyperloom.runtime.kernels import text_of
from hyperloom.runtime.loading.syntax import parse_text
from hyperloom.runtime.walks import reached_from

WAITS = "its programs wait for one another in a loop, which hangs where the GPU does not run them all at once"
_POLLS = re.compile(
    r"atomic_\w+\(|volatile\s*=\s*True|\.cv['\"]"
    r"|\b(?![\w.:]*\.shared)(atom\.|ld[\w.:]*\.(volatile|acquire|relaxed|cv)\b)"
)
"""Triton's reads of what another program writes, and then PTX's."""
_BRANCH = re.compile(r"\bbra(?:\.uni)?\s+([\w$]+)")


def waits(source: str, functions: Sequence[Any]) -> bool:
    """Of a kernel with its device functions. `source` has their text, and the constants that they read."""
    source = source.replace("\\n", " ").replace("\\t", " ")
    if not _POLLS.search(source):
        return False
    nodes = [node for each in functions for node in parse_text(text_of(each)).body]
    loops = [*_while_loops(nodes), *_assembly_loops(source)]
    # One that stores is at work, such as on the tiles that it takes from a counter.
    return any(_POLLS.search(loop) and "store(" not in loop for loop in loops)


def _while_loops(functions: list[ast.stmt]) -> list[str]:
    """Each with the functions that it calls."""

    def called(node: ast.AST) -> list[ast.AST]:
        names = {getattr(each, "id", None) or getattr(each, "attr", None) for each in ast.walk(node)}
        return [each for each in functions if isinstance(each, ast.FunctionDef) and each.name in names]

    nodes = (node for each in functions for node in ast.walk(each))
    loops: list[ast.AST] = [node for node in nodes if isinstance(node, ast.While)]
    return ["".join(map(ast.unparse, reached_from(loop, called))) for loop in loops]


def _assembly_loops(text: str) -> Iterator[str]:
    for branch in _BRANCH.finditer(text):
        if (label := text.rfind(f"{branch[1]}:", 0, branch.start())) >= 0:
            yield text[label : branch.start()]
