"""Tunes the integers that a model wrote and declared free."""

import ast
import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.agent.answers import FreeValue
from hyperloom.agents.kernel.backends.task.bundle import Bundle, Draft
from hyperloom.agents.kernel.backends.task.sources import Texts
from hyperloom.agents.kernel.backends.tune.search.generations import explore
from hyperloom.agents.kernel.backends.tune.search.local import Search
from hyperloom.agents.kernel.backends.tune.space.knobs import Config, Knob
from hyperloom.parsing.launch_site import parse
from hyperloom.patches.diff import lines_of
from hyperloom.patches.editor import Editor
from hyperloom.records.judging import Attempt

MOST_KNOBS, MOST_VALUES, FINALISTS = 8, 12, 2


@dataclass(frozen=True)
class Literal:
    name: str
    file: str
    node: ast.expr
    value: int


def tune_literals(bundle: Bundle, draft: Draft, free: Sequence[FreeValue]) -> list[Draft]:
    """What it finds also joins the bundle's drafts."""
    values = {each.name: each.values[:MOST_VALUES] for each in free}
    literals = [each for each in _written(bundle.sources.start, draft.texts) if each.name in values][
        :MOST_KNOBS
    ]
    if not literals or not (speedup := draft.attempt.speedup):
        return []
    knobs = [
        Knob(f"{each.name}:{number}", tuple(sorted({each.value, *values[each.name]})))
        for number, each in enumerate(literals)
    ]
    search = Search(tuple((knob.name, each.value) for knob, each in zip(knobs, literals, strict=True)), knobs)

    def filled(config: Config) -> tuple[Texts, str]:
        editors = {each.file: Editor(draft.texts[each.file]) for each in literals}
        pairs = [(each, value) for each, (_, value) in zip(literals, config, strict=True)]
        for literal, value in pairs:
            editors[literal.file].replace(literal.node, str(value))
        named = ", ".join(f"{literal.name}={value}" for literal, value in pairs)
        texts = {**draft.texts, **{file: editor.result() for file, editor in editors.items()}}
        return texts, f"{named} in: {draft.attempt.summary}"

    def rank(_: Search, configs: Sequence[Config], to_beat: float) -> list[Attempt]:
        variants = [bundle.variant(*filled(config)) for config in configs]
        attempts = bundle.judge.rank(variants, bundle.task.baseline.cases)
        return [found.model_copy(update={"rank": found.rank and found.rank / speedup}) for found in attempts]

    explore({search: 1}, rank, bundle.task.budget)
    leaders = search.leaders[: FINALISTS if search.best_speedup > 1 else 0]
    return [bundle.vet(*filled(config)) for config in leaders]


def _written(before: Texts, after: Texts) -> Iterator[Literal]:
    """On new lines only: an old one may serve shapes that no case has."""
    for file in (name for name in after if name.endswith(".py")):
        matcher = difflib.SequenceMatcher(None, lines_of(before[file]), lines_of(after[file]), autojunk=False)
        old = {
            line + 1
            for _, start, size in matcher.get_matching_blocks()
            for line in range(start, start + size)
        }
        for name, node in _bindings(parse(after[file])):
            if isinstance(node, ast.Constant) and type(node.value) is int and node.lineno not in old:
                yield Literal(name, file, node, node.value)


def _bindings(module: ast.Module) -> Iterator[tuple[str, ast.expr | None]]:
    for node in ast.walk(module):
        if isinstance(node, ast.keyword):
            yield node.arg or "", node.value
        elif isinstance(node, ast.Dict):
            yield from zip((str(getattr(key, "value", "")) for key in node.keys), node.values, strict=True)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(map(ast.unparse, target.elts), node.value.elts, strict=False)
            else:
                yield ast.unparse(target), node.value
