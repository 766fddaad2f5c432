"""Where the functions of a C++ file stand, and which of them a kernel's calls run."""

import functools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from hyperloom.parsing.cpp_lexing import WORD, closing, code_of, outermost, without_directives

_SCOPE = re.compile(r"\b(namespace|struct|class|union|extern)\b[^()]*$")
_CALLED = re.compile(r"\b(?!__\w+__\b|alignas|decltype|requires|sizeof)([A-Za-z_]\w*)\s*\(")
_ALIAS = re.compile(r"\bauto\b[ *&]*(\w+)\s*=\s*&?(?:\w+::)*(\w+)")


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
