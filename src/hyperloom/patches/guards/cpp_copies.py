"""Chooses the declarations of a C++ edit that need a copy, renames them, and finds each one's place."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.patches.diff import PatchError
from hyperloom.patches.guards.cpp_entry import HostFunction
from hyperloom.patches.guards.cpp_library import Item, Library, Mention
from hyperloom.runtime.walks import leading_to, reached_from


@dataclass(frozen=True)
class Insertion:
    path: Path
    at: int
    text: str
    """With bare line feeds, or the file's own endings."""


class Copies:
    def __init__(
        self, shipped: Library, edited: Library, host: HostFunction, paths: Collection[Path]
    ) -> None:
        """`host` is the edited one, and `paths` are the edited files."""
        self._shipped, self._edited, self._host = shipped, edited, host
        for path in paths:
            self._refuse_new_surroundings(path)
        changed = {item for path in paths for item in self._changed(path)}
        graph = reached_from(host.item, self._uses)
        if not changed & graph.keys():
            raise PatchError(f"the edit changes nothing that `{host.name}` reaches by name")
        self.items = leading_to(changed & graph.keys(), graph)
        # A renamed word must find all that it could find before, such as the other overloads.
        while (
            more := {target for item in self.items for each in self._renamed(item) for target in each.targets}
            - self.items
        ):
            self.items |= more
        self.paths = sorted({*paths, *(item.path for item in self.items)})
        for path in self.paths:
            self._refuse_lost_changes(path, changed)

    def insertions(self, rename: Callable[[str], str], shipped_host: Item) -> Iterator[Insertion]:
        for path in self.paths:
            included = Counter(item.tokens for item in self._shipped.items(path))
            for item, at in self._places(path, shipped_host):
                kind = item.declaration.kind
                if kind == "include":
                    included[item.tokens] -= 1
                    if included[item.tokens] < 0:
                        yield self._inserted(path, at, item.text, "")
                elif item in self.items or (kind == "assertion" and self._renamed(item)):
                    gap = "\n" if "\n" in item.text or kind == "function" else ""
                    yield self._inserted(path, at, self._copy(item, rename), gap)

    def _mentions(self, item: Item) -> Iterator[Mention]:
        """A call of the host function meets the guard again, so its prototypes need no copy."""
        host = self._host
        for each in self._edited.mentions(item):
            if host.is_member or each.word != host.name or host.item not in each.targets:
                yield each
            elif others := [
                one for one in each.targets if one.declaration.namespace != host.item.declaration.namespace
            ]:
                yield Mention(each.start, each.word, tuple(others))

    def _uses(self, item: Item) -> Iterator[Item]:
        return (target for each in self._mentions(item) for target in each.targets)

    def _renamed(self, item: Item) -> list[Mention]:
        return [each for each in self._mentions(item) if self.items.intersection(each.targets)]

    def _changed(self, path: Path) -> Iterator[Item]:
        def by_name(library: Library) -> Mapping[str, list[object]]:
            found: dict[str, list[object]] = {}
            for segment, item in _segments(library.items(path)):
                for name in item.names:
                    found.setdefault(name, []).append((segment, item.tokens))
            return found

        before, after = by_name(self._shipped), by_name(self._edited)
        for item in self._edited.items(path):
            if item.names and before.get(item.names[0]) != after[item.names[0]]:
                yield item

    def _refuse_new_surroundings(self, path: Path) -> None:
        """These have no name that a copy could change, and act on the shipped code too."""
        before, after = (
            [item for item in library.items(path) if item.declaration.kind in ("frame", "other")]
            for library in (self._shipped, self._edited)
        )
        if [each.tokens for each in before] != [each.tokens for each in after]:
            pairs = zip(before, after, strict=False)
            first = next(
                (new for old, new in pairs if old.tokens != new.tokens), max(before, after, key=len)[-1]
            )
            raise PatchError(
                f"the edit changes the file at {first.place}, which cannot be given a second name"
            )

    def _refuse_lost_changes(self, path: Path, changed: Collection[Item]) -> None:
        names = {name for item in self.items if item in changed for name in item.names}
        known = {name for item in self._shipped.items(path) for name in item.names}
        for item in self._edited.items(path):
            kind, words = item.declaration.kind, set(item.tokens)
            if kind == "frame" and item.tokens[1:2] in (("if",), ("elif",)) and words & names:
                raise PatchError(f"{item.place} would choose by the shipped `{min(words & names)}`")
            if item not in self.items:
                continue
            if (
                kind == "variable"
                and item.names[0] in known
                and not words & {"const", "constexpr", "__shared__"}
            ):
                raise PatchError(f"{item.place} is state, which a copy would not share")
            branches = re.findall(r"^[ \t]*#[ \t]*(if|endif)", item.code, re.MULTILINE)
            if branches[:1] == ["endif"] or branches.count("if") != branches.count("endif"):
                raise PatchError(f"{item.place} starts or ends inside an `#if`")

    def _places(self, path: Path, shipped_host: Item) -> Iterator[tuple[Item, int]]:
        """Behind its shipped twin and all that precedes it in the edit, between the same frames."""

        def key(segment: int, item: Item) -> object:
            return segment, item.names[:1] or item.tokens

        text, shipped = self._shipped.texts[path], self._shipped.items(path)
        ends: dict[object, list[int]] = {}
        for segment, item in _segments(shipped):
            ends.setdefault(key(segment, item), []).append(_line_end(text, item.declaration.end))
        is_home = path == shipped_host.path
        # The dispatch needs the host's copy, so that goes above the shipped function.
        limit = above(text, shipped, shipped_host) if is_home else len(text)
        at = len(text) - len(text.removeprefix("\ufeff"))
        for segment, item in _segments(self._edited.items(path)):
            twins = ends.get(key(segment, item))
            at = max(at, twins.pop(0) if twins else 0)
            yield item, limit if item is self._host.item else min(at, limit)
            if item is self._host.item:
                limit = len(text)

    def _copy(self, item: Item, rename: Callable[[str], str]) -> str:
        words = {each.start: each.word for each in self._renamed(item)}
        if item is self._host.item and not self._host.is_member:
            words[self._host.name_at] = self._host.name
        text = item.text
        for start in sorted(words, reverse=True):
            text = text[:start] + rename(words[start]) + text[start + len(words[start]) :]
        whole, (start, end) = self._edited.texts[item.path], (item.declaration.start, item.declaration.end)
        lead = whole[above(whole, self._edited.items(item.path), item) : start]
        comments = re.split(r"(?:\A|\n)[ \t\r]*\n", lead)[-1]
        if comments.count("/*") != comments.count("*/"):  # A blank line inside a comment.
            comments = lead.lstrip("\r\n")
        return comments + text + whole[end : _line_end(whole, end)].rstrip("\r\n")

    def _inserted(self, path: Path, at: int, text: str, gap: str) -> Insertion:
        starts_line = self._shipped.texts[path][:at][-1:] in ("", "\n", "\ufeff")
        return Insertion(path, at, ("" if starts_line else "\n") + gap + text + "\n")


def above(text: str, items: Sequence[Item], item: Item) -> int:
    """The offset before an item and the comments that lead to it."""
    index = items.index(item)
    return _line_end(text, items[index - 1].declaration.end) if index else int(text.startswith("\ufeff"))


def _line_end(text: str, end: int) -> int:
    """Past the rest of the line, if that holds only a comment."""
    rest = re.compile(r"[ \t;]*(?://[^\n]*|/\*[^\n]*?\*/[ \t]*)?\r?\n").match(text, end)
    return rest.end() if rest else end


def _segments(items: Sequence[Item]) -> Iterator[tuple[int, Item]]:
    """Each item, with the number of frames before it."""
    count = 0
    for item in items:
        yield count, item
        count += item.declaration.kind == "frame"
