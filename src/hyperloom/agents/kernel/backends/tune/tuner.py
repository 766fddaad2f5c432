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
from hyperloom.agents.kernel.backends.tune.problem import Problems
from hyperloom.agents.kernel.backends.tune.search import Ranks, best_first, descend, neighbours
from hyperloom.agents.kernel.backends.tune.starts import starts_from
from hyperloom.errors import InputError
from hyperloom.patches.diff import make_diff, patch_root
from hyperloom.records.judging import Attempt, BaseCase, Variant
from hyperloom.records.tuning import Finding, Recalled
from hyperloom.store.tuning_memory import recall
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


@dataclass(frozen=True)
class Best:
    """A group's best config other than the shipped one, which may be better still."""

    branch: Branch
    attempt: Attempt
    finding: Finding | None = None
    """None where nothing was timed."""


def tune(task: Task, screen: Screen) -> Proposal:
    lines = Counter[int]()
    for each in task.baseline.cases:
        lines[each.case.site.line] += round(each.weight)
    cases = [each for each in task.baseline.cases if each.case.site.line == lines.most_common(1)[0][0]]
    try:
        form = form_for([each.case for each in cases], task.target)
        problems = Problems(task, form, cases[0].case) if form else None
    except (OSError, UnicodeDecodeError, SyntaxError) as error:
        return Proposal(finalist=None, notes=(f"Its source cannot be read: {error}",))
    if form is None or problems is None or not form.knobs:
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
        tuner = Tuner(task, form, problems, screen, trials)
        winners = [each for each in searches.map(tuner.winner, groups) if each]
    notes += tuner.database_notes(len(groups))
    if tuner.ran_out:
        notes.append("The budget ran out before the search ended; a larger --budget may find more.")
    # With no gain anywhere, the nearest miss still goes to the judge, whose figure the report then gives.
    chosen = [each for each in winners if tuner.is_gain(each.attempt)] or winners[:1]
    return Proposal(
        finalist=tuner.variant([each.branch for each in chosen]) if chosen else None,
        notes=tuple(notes),
        findings=tuple(each.finding for each in winners if each.finding),
    )


class Tuner:
    def __init__(
        self, task: Task, form: Form, problems: Problems, screen: Screen, trials: ThreadPoolExecutor
    ) -> None:
        self._task, self._form, self._screen, self._trials = task, form, screen, trials
        self._root = patch_root(form.path, task.source_roots)
        self._compiling: dict[Config, threading.Lock] = {}
        self._unfit: set[Config] = set()
        self._leaders: dict[Guard, tuple[float, Config]] = {}
        self._problems = problems
        self._database_error: InputError | None = None
        self._spared: set[Guard] = set()
        self._seeded: set[Guard] = set()
        self.ran_out: set[Guard] = set()

    def variant(self, branches: Sequence[Branch]) -> Variant:
        form = self._form
        summary = "; ".join(", ".join(f"{name}={value}" for name, value in each.config) for each in branches)
        diff = make_diff(self._root, form.path, form.text, form.render(branches))
        return Variant(backend="tune", summary=summary, diff=diff, root=self._root)

    def is_gain(self, attempt: Attempt) -> bool:
        return (attempt.speedup or float("inf")) > 1 + self._task.noise_floor

    def database_notes(self, groups: int) -> list[str]:
        notes = [f"No remembered tuning was used: {self._database_error}."] if self._database_error else []
        for guards, what in (
            (self._spared, "an earlier search's result was timed again, in place of a new search"),
            (self._seeded, "the search started from remembered configs"),
        ):
            notes += [f"On {len(guards)} of {counted(groups, 'shape range')}, {what}."] if guards else []
        return notes

    def winner(self, group: Group) -> Best | None:
        start = shipped_config(self._form.knobs, group.cases[0].case.launch, self._task.target)
        return (
            self._untimed(group, start) if self._task.baseline.method is None else self._timed(group, start)
        )

    def _timed(self, group: Group, start: Config) -> Best | None:
        problem = self._problems.of([each.case for each in group.cases])
        try:
            recalled = recall(self._task.tunings, problem)
        except InputError as error:
            recalled, self._database_error = Recalled(), error
        starts = starts_from(recalled, self._form.knobs, start)
        # Even with no budget left, so that a hurried run does not lose what a long one found.
        again = self._examine(group, starts.remembered) if starts.remembered else None
        passed = [again] if again else []
        if again and starts.is_final and (self.is_gain(again.attempt) or not starts.has_won):
            self._spared.add(group.guard)
        else:
            known = self._rank(group, list(starts.borrowed))
            if starts.remembered:
                known[starts.remembered] = again.attempt.rank if again else None
            finalists = [each for each in self._descend(group, start, known) if each != starts.remembered]
            passed += filter(None, (self._examine(group, each) for each in finalists))
        best = max(passed, key=lambda each: each.attempt.rank or 0, default=None)
        if best is None:
            return None
        finding = Finding(
            problem=problem,
            cases=tuple(each.case.name for each in group.cases),
            shipped=dict(start),
            best=dict(best.branch.config),
            is_gain=self.is_gain(best.attempt),
            is_complete=group.guard not in self.ran_out,
            started_from=recalled.exact,
        )
        return Best(best.branch, best.attempt, finding)

    def _descend(self, group: Group, start: Config, known: Ranks) -> list[Config]:
        """`known` is handed over as the first round's result, so the descent goes on from the best of it."""
        first = [known] if known else []
        if known:
            self._seeded.add(group.guard)

        def rank(configs: list[Config]) -> Ranks:
            return first.pop() if first else self._rank(group, configs)

        return best_first(descend(start, self._form.knobs, rank, self._hints))[:FINALISTS]

    def _untimed(self, group: Group, start: Config) -> Best | None:
        """The compiler's figures are too weak a guide for a descent."""
        knobs = self._form.knobs

        def tiles(config: Config) -> list[int]:
            return [value for knob, (_, value) in zip(knobs, config, strict=True) if knob.is_tile]

        # New tiles go first, as only they can be checked.
        nearby = neighbours(start, knobs)
        retiled = [each for each in nearby if tiles(each) != tiles(start)]
        order = best_first(self._rank(group, retiled)) or best_first(
            self._rank(group, nearby[len(retiled) :])
        )
        return next(filter(None, (self._examine(group, each) for each in order)), None)

    def _examine(self, group: Group, config: Config) -> Best | None:
        branch = Branch(group.guard, config, group.cases[0].case)
        attempt = self._screen(self.variant([branch]), group.cases, thorough=True)
        return None if attempt.rank is None else Best(branch, attempt)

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
                self.ran_out.add(group.guard)
                return None
            branch = Branch(group.guard, config, group.cases[0].case)
            attempt = self._screen(self.variant([branch]), group.cases[:CASES_PER_GROUP])
            if attempt.outcome == "dropped":
                self._unfit.add(config)
            return (attempt.rank,)
