"""Moves a chain into a function of its own, in the file that has it."""

import ast
import textwrap
from collections.abc import Sequence
from pathlib import Path

from hyperloom.parsing.python import parse, unused_name
from hyperloom.patches.diff import Edit, diff_of_edits, edited, lines_of, make_diff, newline_of, read_text
from hyperloom.patches.editor import WIDTH
from hyperloom.runtime.loading.syntax import first_line_of
from hyperloom.runtime.wire import Chain

ENTRY = "fused"
"""The function of the kernels' file that takes a chain's arguments. It returns None for other calls."""


def kernels_file(chain: Chain) -> Path:
    return Path(chain.path).with_name(f"_fused{chain.name}.py")


def fused_diff(chain: Chain, root: Path, kernels: str) -> str:
    """Its edits touch no other lines, so the patches of one file can be applied together."""
    path, module = Path(chain.path), kernels_file(chain).stem
    text = read_text(path)
    lines, newline = lines_of(text), newline_of(text)
    result = unused_name("fused", set(chain.parameters))
    added = [
        f"try:\n    from {'.' if chain.package else ''}{module} import {ENTRY} as {module}\n",
        "except ImportError:  # There is no Triton, or this file is loaded in another way.\n",
        f"    {module} = lambda *_: None\n\n\n",
        wrapped(f"def {chain.name}(", chain.parameters, "):"),
        wrapped(f"    {result} = {module}(", chain.parameters, ")"),
        f"    if {result} is not None:\n        return {result}\n{chain.body}\n\n",
    ]
    above = _start_of_its_definition(text, chain.first_line)
    edits = [
        Edit(above, above, tuple(lines_of("".join(added).replace("\n", newline)))),
        Edit(chain.first_line - 1, chain.last_line, tuple(lines_of(chain.call.replace("\n", newline)))),
    ]
    return diff_of_edits(root, path, lines, edits) + make_diff(root, kernels_file(chain), None, kernels)


def with_calls(chains: Sequence[Chain]) -> dict[str, str]:
    """The files with just the calls in place of the chains, and each other line where it was."""
    texts = {}
    for path in dict.fromkeys(chain.path for chain in chains):
        edits = [
            Edit(
                chain.first_line - 1,
                chain.last_line,
                (_one_line(chain), *"\n" * (chain.last_line - chain.first_line)),
            )
            for chain in chains
            if chain.path == path
        ]
        texts[path] = edited(Path(path), lines_of(read_text(Path(path))), edits).text
    return texts


def _one_line(chain: Chain) -> str:
    indent = chain.call.removesuffix(chain.call.lstrip())
    [block] = parse(f"if True:\n{chain.call}").body
    assert isinstance(block, ast.If)
    return f"{indent}{'; '.join(map(ast.unparse, block.body))}\n"


def _start_of_its_definition(text: str, line: int) -> int:
    """Among the lines: above the top-level statement, its decorators and its comments."""
    body = parse(text).body
    owner = next(node for node in body if (node.end_lineno or 0) >= line)
    start = first_line_of(owner) - 1
    lines = lines_of(text)
    # The first two lines may say how to run or to decode the file.
    first = max([2, *(node.end_lineno or 0 for node in body[: body.index(owner)])])
    while start > first and lines[start - 1].startswith("#"):
        start -= 1
    return start


def wrapped(opening: str, names: Sequence[str], closing: str) -> str:
    line = f"{opening}{', '.join(names)}{closing}"
    if len(line) <= WIDTH:
        return line + "\n"
    indent = opening.removesuffix(opening.lstrip())
    inner = textwrap.fill(
        ", ".join(names),
        WIDTH,
        initial_indent=indent + "    ",
        subsequent_indent=indent + "    ",
        break_long_words=False,
    )
    return f"{opening}\n{inner}\n{indent}{closing}\n"
