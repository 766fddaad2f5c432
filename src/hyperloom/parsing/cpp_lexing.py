"""Comments, strings, directives and brackets, for all that reads C++ without preprocessing it."""

import re
from typing import Literal

_COMMENT_OR_STRING = (
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|R"(\w*)\(.*?\)\1"|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.[^'\n]{0,8})'"""
)
_AFTER_HASH = r"(?:[^\n\\/]+|\\\r?\n|/\*.*?\*/|[\\/])*"
OPAQUE = rf"{_COMMENT_OR_STRING}|#{_AFTER_HASH}"
"""A comment, a string or a directive, none of whose braces count. It needs `re.DOTALL`."""
DIRECTIVE = re.compile(rf"^[ \t]*#[ \t]*(\w*){_AFTER_HASH}", re.MULTILINE | re.DOTALL)
WORD = re.compile(r"[A-Za-z_]\w*")


def code_of(text: str) -> str:
    """Comments and strings become spaces, so that offsets stay."""
    return re.sub(_COMMENT_OR_STRING, lambda found: _blank(found[0]), text, flags=re.DOTALL)


def without_comments(text: str) -> str:
    """Offsets stay, and so do strings."""
    return re.sub(
        _COMMENT_OR_STRING,
        lambda found: _blank(found[0]) if found[0][0] == "/" else found[0],
        text,
        flags=re.DOTALL,
    )


def without_directives(code: str) -> str:
    """Where the branches of an `#if` each open the same brace, only the first stays."""
    bare, branches = DIRECTIVE.sub(lambda found: _blank(found[0]), code), list[int | None]()
    for directive in DIRECTIVE.finditer(code):
        step = branch_step(directive[1])
        if step == "open":
            branches.append(None)
        elif step and branches:
            start, end = branches.pop(), directive.start()
            if start and bare.count("{", start, end) != bare.count("}", start, end):
                bare = bare[:start] + _blank(bare[start:end]) + bare[end:]
            if step == "next":
                branches.append(directive.end())
    return bare


def branch_step(word: str) -> Literal["open", "next", "close"] | None:
    """What the directive of this name does to the branches of an `#if`."""
    if word.startswith("if"):
        return "open"
    if word.startswith("el"):
        return "next"
    return "close" if word == "endif" else None


def closing(code: str, opening: int) -> int:
    """Just past the brace that matches the one at `opening`."""
    depth = 0
    for brace in re.compile(r"[{}]").finditer(code, opening):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    return len(code)


def bracketed(code: str, opening: int) -> tuple[list[slice], int]:
    """The items between the bracket at `opening` and its match, and the offset just past that."""
    stack: list[str] = []
    items, start = [], opening + 1
    for found in re.compile(r"->|<<|<=|\s<\s|[<>(){}\[\],]").finditer(code, opening):
        mark = found[0]
        if mark in ("(", "{", "[", "<"):
            stack.append(mark)
        elif mark == ">" and stack[-1:] == ["<"]:
            stack.pop()
        elif mark in (")", "}", "]"):
            while stack and stack.pop() == "<":  # It was a comparison.
                pass
        if not stack or (mark == "," and len(stack) == 1):
            items.append(slice(start, found.start()))
            start = found.end()
        if not stack:
            break
    return items, start


def outermost(head: str) -> str:
    """Empties the brackets of a declaration, which may hold calls and pointers to functions."""
    kept, depth = "", 0
    while (flatter := re.sub(r"\([^()]*\)", "@", head)) != head:
        head = flatter
    for character in head.replace("->", " "):
        depth += character == "<"
        kept += "" if depth else character
        depth -= character == ">" and depth > 0
    return kept.replace("@", "()")


def _blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)
