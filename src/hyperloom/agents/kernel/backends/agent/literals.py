"""Tunes an edit: the integers that its author declared free, and the options of its launches."""

import ast
import dataclasses
import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.task.bundle import TUNED_IN, Bundle, Draft, own_words
from hyperloom.agents.kernel.backends.task.sources import Sources, Texts
from hyperloom.agents.kernel.backends.tune.search.generations import explore
from hyperloom.agents.kernel.backends.tune.search.local import Search
from hyperloom.agents.kernel.backends.tune.space.knobs import Config, Knob, default_options, option_knobs
from hyperloom.agents.kernel.backends.tune.space.usage import usage_of
from hyperloom.parsing.launch_site import launches_in
from hyperloom.parsing.python import parse
from hyperloom.patches.diff import lines_of
from hyperloom.patches.editor import Editor
from hyperloom.patches.guards.python_dispatch import last_name
from hyperloom.records.judging import Attempt
from hyperloom.runtime.loading.syntax import line_range
from hyperloom.runtime.wire import Target

MOST_KNOBS, MOST_VALUES, FINALISTS = 10, 12, 2


@dataclass(frozen=True)
class Literal:
    name: str
    file: str
    node: ast.expr
    value: int
    is_new: bool


class _Space:
    def __init__(self, bundle: Bundle, draft: Draft, free: Mapping[str, Sequence[int]]) -> None:
        self._bundle, self._summary = bundle, draft.attempt.summary
        self._texts, options = _with_options(bundle.sources, draft.texts, bundle.task.target)
        kinds = {name: Knob(name, tuple(values[:MOST_VALUES])) for name, values in free.items()}
        kinds |= {name: knob for name, knob in options.items() if name not in kinds}
        written = list(_literals(bundle.sources, self._texts))
        self._literals = [each for name in kinds for each in _named(name, written)][:MOST_KNOBS]
        self.as_written = tuple((f"{each.name}:{at}", each.value) for at, each in enumerate(self._literals))
        self.knobs = [
            dataclasses.replace(kind, name=name, values=tuple(sorted({value, *kind.values})))
            for name, value in self.as_written
            for kind in [kinds[name.rpartition(":")[0]]]
        ]

    def rank(self, configs: Sequence[Config], to_beat: float = 0) -> list[Attempt]:
        variants = [self._bundle.variant(*self._filled(config)) for config in configs]
        return self._bundle.judge.rank(variants, self._bundle.task.baseline.cases, to_beat=to_beat)

    def vet(self, config: Config) -> Draft:
        return self._bundle.vet(*self._filled(config))

    def _filled(self, config: Config) -> tuple[Texts, str]:
        editors = {each.file: Editor(self._texts[each.file]) for each in self._literals}
        pairs = [(each, value) for each, (_, value) in zip(self._literals, config, strict=True)]
        for literal, value in pairs:
            editors[literal.file].replace(literal.node, str(value))
        named = ", ".join(f"{literal.name}={value}" for literal, value in pairs)
        texts = {**self._texts, **{file: editor.result() for file, editor in editors.items()}}
        return texts, f"{named}{TUNED_IN}{own_words(self._summary)}"


def tuned(bundle: Bundle, draft: Draft, free: Mapping[str, Sequence[int]]) -> Draft:
    """Its fastest form that passes. What the search finds also joins the bundle's drafts."""
    if not (speedup := draft.attempt.speedup) or not (space := _Space(bundle, draft, free)).knobs:
        return draft
    search = Search(space.as_written, space.knobs, (bundle.task.baseline.bandwidth or 0) * speedup)

    def rank(_: Search, configs: Sequence[Config], to_beat: float) -> list[Attempt]:
        attempts = space.rank(configs, to_beat * speedup)
        return [found.model_copy(update={"rank": found.rank and found.rank / speedup}) for found in attempts]

    explore({search: 1}, rank, bundle.task.budget)
    for config in search.leaders[: FINALISTS if search.has_gained else 0]:
        if ((found := space.vet(config)).attempt.speedup or 0) > speedup:
            return found
    return draft


def fitted(bundle: Bundle, draft: Draft, free: Mapping[str, Sequence[int]]) -> Draft:
    """With fewer stages or a smaller tile, if it is too large for the GPU. Its author could only guess."""
    if not draft.attempt.is_unfit:
        return draft
    space = _Space(bundle, draft, free)
    lighter = [
        tuple((name, value if name == knob.name else own) for name, own in space.as_written)
        for knob, (_, written) in zip(space.knobs, space.as_written, strict=True)
        for value in [each for each in knob.values if each < written and knob.load >= 0][-2:]
    ]
    ranks = {
        config: each.rank for config, each in zip(lighter, space.rank(lighter), strict=True) if each.rank
    }
    return space.vet(max(ranks, key=ranks.__getitem__)) if ranks else draft


def _with_options(sources: Sources, texts: Texts, target: Target) -> tuple[Texts, dict[str, Knob]]:
    """The defaults spelled out in each launch that the edit wrote, or whose kernel it changed."""
    modules = {name: parse(texts[name]) for name in sources.editable if name.endswith(".py")}
    new = {name: _new_lines(sources.start[name], texts[name]) for name in modules}
    kernels = {
        node.name: (node, not new[name].isdisjoint(line_range(node)))
        for name, module in modules.items()
        for node in module.body
        if isinstance(node, ast.FunctionDef) and "jit" in map(last_name, node.decorator_list)
    }
    spelled, options = dict(texts), dict[str, Knob]()
    for name, module in modules.items():
        editor, shown = Editor(texts[name]), sources.lines_shown(texts, name)
        for call, launched in launches_in(module):
            kernel, is_changed = kernels.get(ast.unparse(launched.value), (None, False))
            is_written = not new[name].isdisjoint(line_range(call))
            if not kernel or call.lineno not in shown or not (is_changed or is_written):
                continue
            usage = usage_of(kernel, [each for each, _ in kernels.values() if each is not kernel])
            own = {knob.name: knob for knob in option_knobs(usage, target) if not knob.first}
            given = {each.arg for each in call.keywords} | {each.arg for each in kernel.args.args}
            options |= own
            # A dict or an autotuner may supply them.
            if None not in given and len(kernel.decorator_list) == 1 and (lacking := own.keys() - given):
                defaults = default_options(target)
                editor.add_argument(call, ", ".join(f"{each}={defaults[each]}" for each in sorted(lacking)))
        spelled[name] = editor.result()
    return spelled, options


def _named(name: str, literals: Sequence[Literal]) -> list[Literal]:
    """An old one only if it is alone. Of several, some may serve shapes that no case has."""
    own = [each for each in literals if each.name == name]
    return own if len(own) == 1 else [each for each in own if each.is_new]


def _literals(sources: Sources, texts: Texts) -> Iterator[Literal]:
    for file in (name for name in sources.editable if name.endswith(".py")):
        new, shown = _new_lines(sources.start[file], texts[file]), sources.lines_shown(texts, file)
        for name, node in _bindings(parse(texts[file])):
            if isinstance(node, ast.Constant) and type(node.value) is int and node.lineno in shown:
                yield Literal(name, file, node, node.value, node.lineno in new)


def _new_lines(before: str, after: str) -> set[int]:
    matcher = difflib.SequenceMatcher(None, lines_of(before), lines_of(after), autojunk=False)
    changes = (each for each in matcher.get_opcodes() if each[0] != "equal")
    return {line + 1 for *_, start, end in changes for line in range(start, end)}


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
