"""Where the functions of a C++ file stand, and which of them a kernel's calls run."""

import functools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

COMMENT_OR_STRING = (
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|R"(\w*)\(.*?\)\1"|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.[^'\n]{0,8})'"""
)
DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(\w*)(?:[^\n\\]|\\\r?\n|\\)*", re.MULTILINE)
_SCOPE = re.compile(r"\b(namespace|struct|class|union|extern)\b[^()]*$")
_CALLED = re.compile(r"\b(?!__\w+__\b|alignas|decltype|requires|sizeof)([A-Za-z_]\w*)\s*\(")
_ALIAS = re.compile(r"\bauto\b[ *&]*(\w+)\s*=\s*&?(?:\w+::)*(\w+)")
WORD = re.compile(r"[A-Za-z_]\w*")


@dataclass(frozen=True)
class CppFunction:
    name: str
    start: int
    end: int
    """Offsets in the file."""
    code: str
    """Without comments and strings."""

    @property
    def is_kernel(self) -> bool:
        return "__global__" in self.code.partition("{")[0]

    @functools.cached_property
    def words(self) -> frozenset[str]:
        return frozenset(WORD.findall(self.code))


def code_of(text: str) -> str:
    """Comments and strings become spaces, so that offsets stay."""
    return re.sub(COMMENT_OR_STRING, lambda found: blank(found[0]), text, flags=re.DOTALL)


@functools.lru_cache(maxsize=64)
def functions_in(text: str) -> tuple[CppFunction, ...]:
    code, found = code_of(text), []
    bare, start = without_directives(code), 0
    while mark := re.compile(r"[{};]").search(bare, start):
        head, end = bare[start : mark.start()], mark.end()
        if mark[0] == "{" and not _SCOPE.search(outermost(head)):
            end = closing(bare, mark.start())
            if names := _CALLED.findall(outermost(head)):
                first = start + len(head) - len(head.lstrip())
                name = next((each for each in names if not each.isupper()), names[-1])
                found.append(CppFunction(name, first, end, code[first:end]))
        start = end
    return tuple(found)


def closing(code: str, opening: int) -> int:
    """Just past the brace that matches the one at `opening`."""
    depth = 0
    for brace in re.compile(r"[{}]").finditer(code, opening):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.end()
    return len(code)


def with_aliases(texts: Iterable[str], kernels: Collection[str]) -> set[str]:
    """A launcher's class often holds its kernel as `static constexpr auto kernel = ...`."""
    pairs = (pair for text in texts if any(each in text for each in kernels) for pair in _ALIAS.findall(text))
    return {*kernels, *(alias for alias, target in pairs if target in kernels)}


def reached(texts: Collection[str], kernels: Collection[str]) -> set[str]:
    """By name: the kernels, the functions that launch them, and all that those call but other kernels."""
    # A macro with a body, such as PYBIND11_MODULE, names every function.
    functions = [each for text in texts for each in functions_in(text) if not each.name.isupper()]
    others = [each for each in functions if not each.is_kernel or each.name in kernels]
    names = with_aliases(texts, kernels)
    while callers := {each.name for each in others if each.words & names} - names:
        names |= callers
    defined = {each.name for each in others}
    while called := {word for each in others if each.name in names for word in each.words & defined} - names:
        names |= called
    return names


def changed_beyond(
    before: Mapping[str, str], after: Mapping[str, str], kernels: Collection[str]
) -> Iterator[tuple[str, str]]:
    """The file and name of each changed function that calls of these kernels do not run."""
    within = reached(before.values(), kernels)
    for file, text in before.items():
        kept = {"".join(each.code.split()) for each in functions_in(after.get(file, text))}
        for function in functions_in(text):
            if function.name not in within and "".join(function.code.split()) not in kept:
                yield file, function.name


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


def without_directives(code: str) -> str:
    """Where the branches of an `#if` each open the same brace, only the first stays."""
    bare, branches = DIRECTIVE.sub(lambda found: blank(found[0]), code), list[int | None]()
    for directive in DIRECTIVE.finditer(code):
        if directive[1].startswith("if"):
            branches.append(None)
        elif directive[1].startswith(("el", "endif")) and branches:
            start, end = branches.pop(), directive.start()
            if start and bare.count("{", start, end) != bare.count("}", start, end):
                bare = bare[:start] + blank(bare[start:end]) + bare[end:]
            branches += [directive.end()] * (directive[1] != "endif")
    return bare


def blank(text: str) -> str:
    return re.sub(r"[^\n]", " ", text)
