"""Searches a C++ kernel's settings. One choice serves all of its cases."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.agents.kernel.backends.backend import Proposal, Screen, Task
from hyperloom.agents.kernel.backends.budget import RAN_OUT
from hyperloom.agents.kernel.backends.tune.cpp.knobs import Setting, settings_of
from hyperloom.agents.kernel.backends.tune.search.generations import explore
from hyperloom.agents.kernel.backends.tune.search.group import Group
from hyperloom.agents.kernel.backends.tune.search.local import Search
from hyperloom.agents.kernel.backends.tune.search.moves import neighbours
from hyperloom.agents.kernel.backends.tune.space.knobs import Config
from hyperloom.patches.diff import make_diff, patch_root
from hyperloom.patches.library_sources import texts_of
from hyperloom.records.judging import Attempt, Variant
from hyperloom.runtime.wire import Library

FINALISTS = 3


def tune_cpp(task: Task, screen: Screen) -> Proposal:
    launch = task.baseline.cases[0].case.launch
    assert launch.entry
    root, texts = patch_root(Path(launch.kernel.path), task.source_roots), texts_of(launch)
    found = settings_of(texts, launch.kernel.path, launch.kernel.function)
    settings = [each for each in found if Path(each.place[0]).is_relative_to(root)]
    if not settings:
        return Proposal(finalist=None, notes=("It has no size constant of its own, launch bounds or loop.",))
    tuner = CppTuner(task, screen, launch.entry.library, settings, texts, root)
    best, is_complete = tuner.untimed() if task.baseline.method is None else tuner.timed()
    notes = [f"Knobs: {', '.join(each.knob.name for each in settings)}."]
    if not is_complete:
        notes.append(f"{RAN_OUT.capitalize()}.")
    return Proposal(finalist=tuner.variant(best) if best else None, notes=notes, is_draft=True)


@dataclass(frozen=True)
class CppTuner:
    task: Task
    screen: Screen
    library: Library
    settings: Sequence[Setting]
    texts: Mapping[str, str]
    root: Path

    def timed(self) -> tuple[Config | None, bool]:
        """The best config, and whether the search reached its end."""
        group, budget = self._group, self.task.budget

        def rank(_: Search, configs: Sequence[Config], to_beat: float) -> list[Attempt]:
            return self.screen(list(map(self.variant, configs)), group.cases)

        search = Search(group.shipped, group.knobs, group.copy_share)
        # A tree has one mirror, in which one variant is built at a time.
        cut_short = explore({search: group.recoverable}, rank, budget, is_serial=bool(self.library.tree))
        ranks = {
            config: found for config in search.leaders[:FINALISTS] if (found := self._examine(config).rank)
        }
        return max(ranks, key=ranks.__getitem__, default=None), not cut_short

    def untimed(self) -> tuple[Config | None, bool]:
        """One move. What nothing has checked is offered only if it cannot change a result."""
        for config in neighbours(self._group.shipped, self._group.knobs):
            if self._is_late:
                return None, False
            is_safe = all(each.keeps_results for each, _ in self._changed(config))
            if is_safe or not self.library.has_device_code:
                outcome = self._examine(config).outcome
                if outcome == "checked" or (is_safe and outcome == "compiled"):
                    return config, True
        return None, True

    def variant(self, config: Config) -> Variant:
        changed, edited = self._changed(config), dict[str, str]()
        for setting, value in sorted(changed, key=lambda pair: pair[0].place, reverse=True):
            path, start, end = setting.place
            text = edited.get(path, self.texts[path])
            edited[path] = text[:start] + setting.spelling.format(value) + text[end:]
        diffs = (make_diff(self.root, Path(path), self.texts[path], edited[path]) for path in sorted(edited))
        summary = ", ".join(f"{setting.knob.name}={value}" for setting, value in changed)
        return Variant(
            backend="tune", summary=summary, diff="".join(diffs), root=self.root, is_mechanical=True
        )

    @property
    def _group(self) -> Group:
        shipped = tuple((each.knob.name, each.shipped) for each in self.settings)
        return Group("", self.task.baseline.cases, tuple(each.knob for each in self.settings), shipped)

    @property
    def _is_late(self) -> bool:
        return time.monotonic() > self.task.budget.deadline

    def _examine(self, config: Config) -> Attempt:
        return self.screen([self.variant(config)], self.task.baseline.cases, thorough=True)[0]

    def _changed(self, config: Config) -> list[tuple[Setting, int]]:
        pairs = zip(self.settings, config, strict=True)
        return [(each, value) for each, (_, value) in pairs if value != each.shipped]
