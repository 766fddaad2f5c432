"""Applies a model's edits to the code that it was shown."""

from collections.abc import Sequence

from hyperloom.agents.kernel.backends.agent.answers import Replacement
from hyperloom.agents.kernel.backends.task.sources import Sources, Texts
from hyperloom.patches.diff import PatchError


def edited(sources: Sources, texts: Texts, edits: Sequence[Replacement]) -> Texts:
    """Text that recurs in a part of the file that the model never saw is no ambiguity."""
    shown = sources.excerpts(texts)
    parts = {name: _split(texts[name], runs) for name, runs in shown.items()}
    for number, edit in enumerate(edits, 1):
        named = [name for name in parts if f"/{name}".endswith("/" + edit.file.removeprefix("./"))]
        if edit.file and not named and len(parts) > 1:
            raise PatchError(f"edit {number} is to {edit.file}, and not to one of {', '.join(parts)}")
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
    return plain.replace("\n", "\r\n") if "\r\n" in text else plain
