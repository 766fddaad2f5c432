"""What stands in a C++ file outside its functions and classes, with the names that each declares."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hyperloom.parsing.cpp_lexing import (
    DIRECTIVE,
    WORD,
    bracketed,
    closing,
    code_of,
    outermost,
    without_comments,
    without_directives,
)

Kind = Literal["function", "prototype", "type", "variable", "macro", "include", "assertion", "frame", "other"]
"""A frame opens or closes a namespace or an `#if`."""
_OPENER = re.compile(r"(?:inline\s+)?namespace\b([\w\s:]*)\{|extern\s*\{")
_MACRO_LINE = re.compile(
    r"[A-Z][A-Z0-9_]+(?:\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)(?=[ \t\r]*\n(?!\s*[{;]))"
    r"|(?=[ \t\r]*\n\s*(?:\n|template\b|namespace\b|\}|\Z)))"
)
_ATTRIBUTE = re.compile(r"\b(?:__\w+__|__declspec|alignas|decltype|noexcept|sizeof)\(\)|\[[^\[\]]*\]+")
_CLASS = re.compile(r"\b(?:struct|class|union|enum)\b((?:[^:]|::)*)")
_FUNCTION = re.compile(r"(?:(\w+)\s*::\s*)?~?\b(?!requires\b)(\w+)\s*\(\)")
_DEFINED = re.compile(r"^[ \t]*#[ \t]*(?:define|undef)[ \t]+(\w+)", re.MULTILINE)


@dataclass(frozen=True)
class Declaration:
    kind: Kind
    names: tuple[str, ...]
    """A member that is defined outside its class has the class's name second."""
    start: int
    end: int
    namespace: tuple[str, ...]
    """An unnamed namespace, and `extern "C"`, are empty strings here."""


def macros_in(code: str) -> list[str]:
    return _DEFINED.findall(code)


@functools.lru_cache(maxsize=256)
def declarations_in(text: str) -> tuple[Declaration, ...]:
    return tuple(_declarations(text.replace("\ufeff", " ")))


def _declarations(text: str) -> Iterator[Declaration]:
    code, with_strings = code_of(text), without_comments(text)
    bare = without_directives(code)
    directives = {each.start() + each[0].index("#"): each for each in DIRECTIVE.finditer(code)}
    scopes: list[list[str]] = []
    end = 0
    while first := re.compile(r"\S").search(code, end):
        start, namespace = first.start(), tuple(name for scope in scopes for name in scope)
        kind: Kind = "frame"
        names: list[str] = []
        if directive := directives.get(start):
            end, names = start + len(with_strings[start : directive.end()].rstrip()), macros_in(directive[0])
            kind = "macro" if names else "include" if directive[1] == "include" else "frame"
        elif bare[start] == " ":  # A later branch of an `#if`, whose braces do not match.
            end = start + len(code[start:].partition("\n")[0].rstrip())
        elif opener := _OPENER.match(bare, start):
            end = opener.end()
            scopes.append(WORD.findall(opener[1] or "") or [""])
        elif first[0] == "}":
            end = start + 1
            del scopes[-1:]
        elif call := _MACRO_LINE.match(bare, start):
            end, kind = call.end(), "other"
        else:
            end, kind, names = _declaration(bare, start)
        if code[start:end] != ";":
            yield Declaration(kind, tuple(names), start, end, namespace)


def _declaration(bare: str, start: int) -> tuple[int, Kind, list[str]]:
    mark = _next_mark(bare, start)
    head = _flat(bare[start:mark])
    declared = head.partition("=")[0]
    is_operator = bool(re.search(r"\boperator\b", head))
    has_body = bare[mark : mark + 1] == "{"
    is_function = is_operator or bool(_FUNCTION.search(declared))
    if (of_class := _CLASS.search(declared)) and not declared.rstrip().endswith(")") and has_body:
        is_function = is_operator
    end = body_end = closing(bare, mark) if has_body else mark + 1
    if has_body and not is_function:
        while bare[(end := _next_mark(bare, end)) : end + 1] == "{":
            end = closing(bare, end)
        end += 1
    first = next(iter(WORD.findall(head)), "")
    if first == "static_assert":
        return end, "assertion", []
    if is_operator or first == "namespace" or (first == "using" and "=" not in head):
        return end, "other", []
    if is_function:
        calls = _FUNCTION.findall(declared)
        owner, name = next((each for each in calls if not each[1].isupper()), calls[-1])
        if name.isupper() or first == "typedef":
            return end, "other", []
        return end, "function" if has_body else "prototype", [name, owner] if owner else [name]
    if of_class and (has_body or len(WORD.findall(of_class[1])) == 1):
        names = [each for each in WORD.findall(of_class[1]) if each != "final"][-1:]
        names += WORD.findall(_flat(bare[body_end:end])) if has_body else []
        if has_body and re.search(r"\benum\b(?!\s+(class|struct)\b)", declared):
            names += [word for item in bracketed(bare, mark)[0] for word in WORD.findall(bare[item])[:1]]
        return end, "type", names
    declarators = _flat(re.sub(r"\{[^;]*\}", "", bare[start:end])).split(",")
    names = [name for each in declarators for name in WORD.findall(each.partition("=")[0])[-1:]]
    if first in ("using", "typedef") or "concept" in declared.split():
        return end, "type", names
    return end, "variable" if names else "other", names


def _next_mark(bare: str, start: int) -> int:
    """The first `{` or `;` outside parentheses."""
    depth = 0
    for found in re.compile(r"[(){;]").finditer(bare, start):
        depth += {"(": 1, ")": -1}.get(found[0], 0)
        if depth <= 0 and found[0] in "{;":
            return found.start()
    return len(bare) - 1


def _flat(head: str) -> str:
    """Without attributes, bounds, and what stands in parentheses or between angle brackets."""
    head = re.sub(r"<<|<=|>=|(?<!template)\s<\s", " ", head)
    return _ATTRIBUTE.sub(" ", re.sub(r"\s+\(", "(", outermost(head)))
