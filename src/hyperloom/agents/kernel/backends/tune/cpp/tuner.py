"""Searches a C++ kernel's settings. One choice serves all of its cases."""

import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hyperloom.agents.kernel.backends.backend import UNGUARDED, Proposal, Screen, Task
from hyperloom.agents.kernel.backends.tune.cpp.knobs import Setting, settings_of
from hyperloom.agents.kernel.backends.tune.group import Group, explore
from hyperloom.agents.kernel.backends.tune.knobs import Config
from hyperloom.agents.kernel.backends.tune.search import neighbours
from hyperloom.agents.kernel.library_sources import texts_of
from hyperloom.patches.diff import make_diff, patch_root
from hyperloom.records.judging import Attempt, Variant

FINALISTS = 3


def tune_cpp(task: Task, screen: Screen) -> Proposal:
    cases, launch = task.baseline.cases, task.baseline.cases[0].case.launch
    assert launch.entry
    root, texts = patch_root(Path(launch.kernel.path), task.source_roots), texts_of(launch)
    settings = [
        each
        for each in settings_of(texts, launch.kernel.path, launch.kernel.function)
        if Path(each.place[0]).is_relative_to(root)
    ]
    if not settings:
        return Proposal(
            finalist=None, notes=("It has no size constant of its own, launch bounds or loop to tune.",)
        )
    knobs = tuple(each.knob for each in settings)
    group = Group((), cases, knobs, tuple((each.knob.name, each.shipped) for each in settings))
    notes = [f"Knobs: {', '.join(knob.name for knob in knobs)}."]

    def attempt(config: Config, thorough: bool = False) -> Attempt:
        if (
            not thorough and time.monotonic() > task.budget.deadline
        ):  # It has waited for the tree's one mirror.
            return Attempt(backend="tune", summary="", patch="", outcome="failed")
        return screen(_variant(config, settings, texts, root), cases, thorough=thorough)

    if task.baseline.method is None:
        finalist = None
        for config in neighbours(group.shipped, knobs):
            if time.monotonic() > task.budget.deadline:
                break
            # What nothing has checked is offered only if it cannot change a result.
            is_safe = all(each.keeps_results for each, _ in _changed(config, settings))
            if is_safe or not launch.entry.library.has_device_code:
                found = attempt(config, thorough=True)
                if found.outcome == "checked" or (is_safe and found.outcome == "compiled"):
                    finalist = config
                    break
    else:
        search = group.search(tuple)
        with ThreadPoolExecutor(1 if launch.entry.library.tree else task.budget.width) as pool:
            if not explore(search, attempt, task.budget, group.recoverable, pool):
                notes.append("The budget ran out before the search ended; a larger --budget may find more.")
        ranks = {config: attempt(config, thorough=True).rank for config in search.leaders[:FINALISTS]}
        finalist = max(
            (each for each in ranks if ranks[each]), key=lambda each: ranks[each] or 0, default=None
        )
    if finalist is None:
        return Proposal(finalist=None, notes=notes)
    return Proposal(finalist=_variant(finalist, settings, texts, root), notes=(*notes, UNGUARDED))


def _changed(config: Config, settings: Sequence[Setting]) -> list[tuple[Setting, int]]:
    return [(each, value) for each, (_, value) in zip(settings, config, strict=True) if value != each.shipped]


def _variant(config: Config, settings: Sequence[Setting], texts: Mapping[str, str], root: Path) -> Variant:
    changed, edited = _changed(config, settings), dict[str, str]()
    for setting, value in sorted(changed, key=lambda pair: pair[0].place, reverse=True):
        path, start, end = setting.place
        text = edited.get(path, texts[path])
        edited[path] = text[:start] + setting.spelling.format(value) + text[end:]
    return Variant(
        backend="tune",
        summary=", ".join(f"{setting.knob.name}={value}" for setting, value in changed),
        diff="".join(make_diff(root, Path(path), texts[path], text) for path, text in sorted(edited.items())),
        root=root,
    )
