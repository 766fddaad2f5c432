"""Tunes each range of shapes on its own, and joins the winners into one patch."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.backend import Proposal, Screen, Task
from hyperloom.agents.kernel.backends.tune.forms import Branch, Form, form_for
from hyperloom.agents.kernel.backends.tune.guard import Guard
from hyperloom.agents.kernel.backends.tune.knobs import Config, shipped_config
from hyperloom.agents.kernel.backends.tune.search import Ranks, best_first, descend, neighbours
from hyperloom.patches.diff import make_diff, patch_root
from hyperloom.records.judging import Attempt, BaseCase, Variant
from hyperloom.text import counted

MOST_GROUPS = 12
LEAST_SHARE = 0.01
CASES_PER_GROUP = 2
FINALISTS = 3


@dataclass(frozen=True)
class Group:
    """The cases that one guard admits, heaviest first."""

    guard: Guard
    cases: tuple[BaseCase, ...]

    @property
    def weight(self) -> float:
        return sum(each.weight for each in self.cases)


def tune(task: Task, screen: Screen) -> Proposal:
    lines = Counter[int]()
    for each in task.baseline.cases:
        lines[each.case.site.line] += round(each.weight)
    cases = [each for each in task.baseline.cases if each.case.site.line == lines.most_common(1)[0][0]]
    try:
        form = form_for([each.case for each in cases], task.target)
    except (OSError, UnicodeDecodeError, SyntaxError) as error:
        return Proposal(finalist=None, notes=(f"Its source cannot be read: {error}",))
    if form is None or not form.knobs:
        return Proposal(finalist=None, notes=("No tile size or launch option of it can be changed.",))
    by_guard = defaultdict(list)
    for each in cases:
        by_guard[form.guard(each.case)].append(each)
    groups = sorted(
        (Group(guard, tuple(members)) for guard, members in by_guard.items()), key=lambda each: -each.weight
    )
    total = sum(each.weight for each in task.baseline.cases)
    groups = [
        group for group in groups[:MOST_GROUPS] if group is groups[0] or group.weight >= LEAST_SHARE * total
    ]
    notes = [f"Knobs: {', '.join(knob.name for knob in form.knobs)}."]
    if left := len(task.baseline.cases) - sum(len(group.cases) for group in groups):
        notes.append(f"The shipped config stays on {counted(left, 'minor case')}, which the search left out.")
    with ThreadPoolExecutor(task.width) as trials, ThreadPoolExecutor(len(groups)) as searches:
        tuner = Tuner(task, form, screen, trials)
        winners = [each for each in searches.map(tuner.winner, groups) if each]
    if tuner.ran_out:
        notes.append("The budget ran out before the search ended; a larger --budget may find more.")
    # With no gain anywhere, the nearest miss still goes to the judge, whose figure the report then gives.
    gains = [
        branch for branch, attempt in winners if (attempt.speedup or float("inf")) > 1 + task.noise_floor
    ]
    branches = gains or [branch for branch, _ in winners[:1]]
    return Proposal(finalist=tuner.variant(branches) if branches else None, notes=tuple(notes))


class Tuner:
    def __init__(self, task: Task, form: Form, screen: Screen, trials: ThreadPoolExecutor) -> None:
        self._task, self._form, self._screen, self._trials = task, form, screen, trials
        self._root = patch_root(form.path, task.source_roots)
        self._compiling: dict[Config, threading.Lock] = {}
        self._unfit: set[Config] = set()
        self._leaders: dict[Guard, tuple[float, Config]] = {}
        self.ran_out = False

    def variant(self, branches: Sequence[Branch]) -> Variant:
        form = self._form
        summary = "; ".join(", ".join(f"{name}={value}" for name, value in each.config) for each in branches)
        diff = make_diff(self._root, form.path, form.text, form.render(branches))
        return Variant(backend="tune", summary=summary, diff=diff, root=self._root)

    def winner(self, group: Group) -> tuple[Branch, Attempt] | None:
        knobs, case = self._form.knobs, group.cases[0].case
        start = shipped_config(knobs, case.launch, self._task.target)
        is_timed = self._task.baseline.method is not None
        if is_timed:
            order = best_first(descend(start, knobs, lambda configs: self._rank(group, configs), self._hints))
        else:
            # The compiler's figures are too weak a guide for a descent. New tiles go first, as only they
            # can be checked.
            def tiles(config: Config) -> list[int]:
                return [value for knob, (_, value) in zip(knobs, config, strict=True) if knob.is_tile]

            nearby = neighbours(start, knobs)
            retiled = [each for each in nearby if tiles(each) != tiles(start)]
            order = best_first(self._rank(group, retiled)) or best_first(
                self._rank(group, nearby[len(retiled) :])
            )
        passed = []
        for config in order[: FINALISTS if is_timed else None]:
            branch = Branch(group.guard, config, case)
            attempt = self._screen(self.variant([branch]), group.cases, thorough=True)
            if attempt.rank is not None:
                passed.append((branch, attempt))
                if not is_timed:
                    break
        return max(passed, key=lambda each: each[1].rank or 0, default=None)

    def _hints(self) -> list[Config]:
        """What leads on the other shapes is compiled already, and often good here too."""
        return [config for _, config in list(self._leaders.values())]

    def _rank(self, group: Group, configs: list[Config]) -> Ranks:
        attempts = zip(
            configs, self._trials.map(lambda config: self._try(group, config), configs), strict=True
        )
        ranks = {config: found[0] for config, found in attempts if found}
        for config, rank in ranks.items():
            if rank and rank > self._leaders.get(group.guard, (1.0,))[0]:
                self._leaders[group.guard] = rank, config
        return ranks

    def _try(self, group: Group, config: Config) -> tuple[float | None] | None:
        # Shapes mostly share a binary, so one compiles it while the others wait for the cache.
        with self._compiling.setdefault(config, threading.Lock()):
            if config in self._unfit:
                return (None,)
            if time.monotonic() > self._task.deadline:
                self.ran_out = True
                return None
            branch = Branch(group.guard, config, group.cases[0].case)
            attempt = self._screen(self.variant([branch]), group.cases[:CASES_PER_GROUP])
            if attempt.outcome == "dropped":
                self._unfit.add(config)
            return (attempt.rank,)
