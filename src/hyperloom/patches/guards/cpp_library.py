"""The declarations of a library's files, and which of them each word in one may stand for."""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from hyperloom.parsing.cpp_declarations import Declaration, declarations_in, macros_in
from hyperloom.parsing.cpp_lexing import code_of, without_comments
from hyperloom.runtime.native.includes import Graph
from hyperloom.runtime.walks import reached_from

_WORD = re.compile(r"\b[A-Za-z_]\w*")
_ALIAS = re.compile(r"\bnamespace\s+(\w+)\s*=[\w\s:]*\b(\w+)\s*;")
_BEFORE = re.compile(r"(?:(?P<member>(?<!\.)\.|->|>::)|\b(?P<scope>\w+)::)\s*(?:template\s+)?\Z")


@dataclass(frozen=True, eq=False)
class Item:
    path: Path
    declaration: Declaration
    text: str

    @functools.cached_property
    def code(self) -> str:
        return code_of(self.text)

    @functools.cached_property
    def tokens(self) -> tuple[str, ...]:
        """Comments and layout do not change these."""
        return tuple(re.findall(r'"(?:[^"\\\n]|\\.)*"|\w+|[^\s\\]', without_comments(self.text)))

    @functools.cached_property
    def names(self) -> tuple[str, ...]:
        """A macro that a function's body defines outlives the function, so it is one of its names."""
        return tuple(dict.fromkeys((*self.declaration.names, *macros_in(self.code))))

    @property
    def place(self) -> str:
        return f"`{self.names[0] if self.names else self.text.splitlines()[0].strip()}` in {self.path.name}"


@dataclass(frozen=True)
class Mention:
    start: int
    word: str
    targets: tuple[Item, ...]


def items_in(path: Path, text: str) -> list[Item]:
    return [Item(path, each, text[each.start : each.end]) for each in declarations_in(text)]


class Library:
    """Names are matched as words, as far as includes and order allow. Overloads are not told apart."""

    def __init__(self, texts: Mapping[Path, str], includes: Graph) -> None:
        self.texts = texts
        self.items = functools.cache(lambda path: items_in(path, texts[path]))
        self.named = functools.cache(self._named)
        self.mentions = functools.cache(self._mentions)
        self._visible = functools.cache(self._visible_from)
        self._aliases = functools.cache(lambda path: _ALIAS.findall(texts[path]))
        self._includes = includes

    def uses(self, item: Item) -> Iterator[Item]:
        return (target for mention in self.mentions(item) for target in mention.targets)

    def _named(self, name: str) -> list[Item]:
        """In any file."""
        paths = (path for path, text in self.texts.items() if name in text)
        return [item for path in paths for item in self.items(path) if name in item.names]

    def _visible_from(self, path: Path) -> dict[str, list[Item]]:
        found: dict[str, list[Item]] = {}
        for file in sorted(
            reached_from(path, lambda each: self._includes.get(each, ())).keys() & self.texts.keys()
        ):
            for item in self.items(file):
                for name in item.names:
                    found.setdefault(name, []).append(item)
        # `Owner::member` belongs to its class. If `Owner` is a namespace, it is a function like any other.
        for name, items in found.items():
            if not any(item.declaration.kind == "type" for item in items):
                items[:] = [item for item in items if not _is_qualified_by(item, name)]
        return found

    def _mentions(self, item: Item) -> list[Mention]:
        visible, found = self._visible(item.path), []
        aliases = self._aliases(item.path)
        for word in _WORD.finditer(item.code):
            if word[0] not in visible:
                continue
            before = _BEFORE.search(item.code, max(0, word.start() - 80), word.start())
            if before and before["member"]:
                continue
            targets = [each for each in visible[word[0]] if _may_name(item, word[0], each, visible)]
            if before:
                scopes = {before["scope"], *(real for alias, real in aliases if alias == before["scope"])}
                targets = [each for each in targets if scopes.intersection(_scopes(each))]
            for prototype in [each for each in targets if each.declaration.kind == "prototype"]:
                targets += [each for each in self.named(word[0]) if _is_linked(prototype, each)]
            if targets:
                found.append(Mention(word.start(), word[0], tuple(dict.fromkeys(targets))))
        return found


def _is_qualified_by(item: Item, name: str) -> bool:
    return item.declaration.kind in ("function", "prototype") and item.declaration.names[1:] == (name,)


def _scopes(item: Item) -> tuple[str, ...]:
    owners = [name for name in item.names if _is_qualified_by(item, name)]
    if item.declaration.kind == "type":  # An enumerator may be named through its enum.
        owners += item.names[:1]
    return (*filter(None, item.declaration.namespace), *owners)


def _may_name(user: Item, word: str, item: Item, visible: Mapping[str, list[Item]]) -> bool:
    own, *owners = item.names
    if word == own and any(
        _is_qualified_by(item, owner) and any(each.declaration.kind == "type" for each in visible[owner])
        for owner in owners
    ):
        return False  # A member is reached through its class.
    is_later = item.path == user.path and item.declaration.start > user.declaration.start
    return not is_later or word in user.names or user.declaration.kind == "macro"


def _is_linked(prototype: Item, item: Item) -> bool:
    is_private = "static" in item.code.partition("(")[0].split()
    return item.declaration.kind == "function" and _scopes(item) == _scopes(prototype) and not is_private
