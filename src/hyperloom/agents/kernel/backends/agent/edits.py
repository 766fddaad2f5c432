"""Applies a model's edits to the code that it was shown."""

import ast
from collections.abc import Iterator, Mapping, Sequence

from hyperloom.agents.kernel.backends.agent.answers import Replacement
from hyperloom.agents.kernel.backends.task.sources import Texts, span_of
from hyperloom.parsing.python import Function, names_in, parse
from hyperloom.patches.diff import PatchError, lines_of, newline_of


def edited(texts: Texts, shown: Mapping[str, Sequence[str]], edits: Sequence[Replacement]) -> Texts:
    """Text that recurs in a part of the file that the model never saw is no ambiguity."""
    parts = {name: _split(texts[name], runs) for name, runs in shown.items()}
    for number, edit in enumerate(edits, 1):
        named = [name for name in parts if f"/{name}".endswith("/" + edit.file.removeprefix("./"))]
        if (edit.file or not edit.old) and not named and len(parts) > 1:
            raise PatchError(f"edit {number} is to {edit.file!r}, and not to one of {', '.join(parts)}")
        if not edit.old:
            name = next(iter(named or parts))
            try:
                _define(parts[name], _fitted(edit.new.rstrip() + "\n", texts[name]))
            except (SyntaxError, ValueError) as error:
                raise PatchError(f"edit {number} has no `old`, so it must be whole Python: {error}") from None
            continue
        places = [
            (name, index)
            for name in named or parts
            for index in range(1, len(parts[name]), 2)
            for _ in range(parts[name][index].count(_fitted(edit.old, texts[name])))
        ]
        if len(places) != 1:
            raise PatchError(
                f"the `old` text of edit {number} occurs {len(places)} times, and must occur once"
            )
        [(name, index)] = places
        old, new = (_fitted(each, texts[name]) for each in (edit.old, edit.new))
        parts[name][index] = parts[name][index].replace(old, new)
    result = {**texts, **{name: "".join(each) for name, each in parts.items()}}
    if result == texts:
        raise PatchError("the edits change nothing")
    return result


def _define(parts: list[str], code: str) -> None:
    """Each statement replaces its namesake. A new one goes above the next that does, or the last function."""
    lines, gap, added = lines_of(code), 2 * newline_of(code), ""

    def shown() -> Iterator[tuple[int, ast.stmt]]:
        return ((index, node) for index in range(1, len(parts), 2) for node in parse(parts[index]).body)

    def put(index: int, node: ast.stmt, text: str, replaces: bool) -> None:
        own = lines_of(parts[index])
        first, last = span_of(node, own)
        parts[index] = "".join([*own[:first], text, *own[last if replaces else first :]])

    for new in parse(code).body:
        text = "".join(lines[slice(*span_of(new, lines))])
        if namesakes := [each for each in shown() if _name(each[1]) == _name(new)]:
            put(*namesakes[-1], added + text, replaces=True)
            added = ""
        else:
            added += text + gap
    if added:
        functions = [each for each in shown() if isinstance(each[1], Function | ast.ClassDef)]
        put(*(functions or list(shown()))[-1], added, replaces=False)


def _name(node: ast.stmt) -> object:
    if isinstance(node, Function | ast.ClassDef):
        return {node.name}
    return names_in(node, ast.Store) if isinstance(node, ast.Assign | ast.AnnAssign) else ast.dump(node)


def _split(text: str, runs: Sequence[str]) -> list[str]:
    """Unseen and seen text in turn."""
    parts = []
    for run in runs:
        start = ("\n" + text).index("\n" + run)
        parts += [text[:start], run]
        text = text[start + len(run) :]
    return [*parts, text]


def _fitted(snippet: str, text: str) -> str:
    plain = snippet.encode(errors="replace").decode().replace("\r\n", "\n")
    return plain.replace("\n", newline_of(text))
