"""Finds a kernel whose programs wait for one another, from its text.

No run can show that this is safe. It ends only while they are all on the GPU at once, and a server may give
the kernel fewer units than the judge did.
"""

import ast
import functools
import re
from collections.abc import Iterator, Sequence

from hyperloom.runtime.loading.syntax import mentions_in, parse_text
from hyperloom.runtime.walks import reached_from

WAITS = "its programs wait for one another in a loop, which hangs where the GPU does not run them all at once"
# Each has Triton's forms, and then PTX's.
_POLLS = re.compile(
    r"atomic_\w+\(|volatile\s*=\s*True|\.cv['\"]"
    r"|(?![\w.:]*\.shared)(atom\.|ld\.[\w.:]*(volatile|acquire|relaxed|cv)\.)"
)
_STORES = re.compile(r"store\(|^\s*[\w.]*atomic_\w+\(|\b(st|red)\.[\w.:]*global", re.MULTILINE)
_BRANCH = re.compile(r"\bbra(?:\.uni)?\s+([^\s;]+)")


@functools.lru_cache(maxsize=256)
def waits(functions: tuple[str, ...], constants: tuple[str, ...]) -> bool:
    """Of the texts of a kernel and its device functions, and the strings that they read or are given."""
    if not any(map(_POLLS.search, (*functions, *constants))):
        return False
    nodes = [node for each in functions for node in parse_text(each).body]
    loops = [each + "".join(constants) if "inline_asm" in each else each for each in _while_loops(nodes)]
    for text in (*_strings_in(nodes), *constants):
        loops += _assembly_loops(text)
    # One that stores is at work, such as on the tiles that it takes from a counter.
    return any(_POLLS.search(loop) and not _STORES.search(loop) for loop in loops)


def _while_loops(functions: Sequence[ast.stmt]) -> list[str]:
    """Each with the functions that it calls."""

    def called(node: ast.AST) -> list[ast.AST]:
        names = mentions_in([node])
        return [each for each in functions if isinstance(each, ast.FunctionDef) and each.name in names]

    nodes = (node for each in functions for node in ast.walk(each))
    loops: list[ast.AST] = [node for node in nodes if isinstance(node, ast.While)]
    return ["\n".join(map(ast.unparse, reached_from(loop, called))) for loop in loops]


def _strings_in(functions: Sequence[ast.stmt]) -> list[str]:
    nodes = (node for each in functions for node in ast.walk(each))
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _assembly_loops(text: str) -> Iterator[str]:
    for branch in _BRANCH.finditer(text):
        if (label := text.rfind(f"{branch[1]}:", 0, branch.start())) >= 0:
            yield text[label : branch.start()]
