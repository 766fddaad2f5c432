"""Tunes each range of shapes on its own, and joins the winners into one patch."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.backend import Proposal, Screen, Task
from hyperloom.agents.kernel.backends.budget import RAN_OUT, Claim
from hyperloom.agents.kernel.backends.tune.config_files.chosen import InTable, PickRows, files_of
from hyperloom.agents.kernel.backends.tune.config_files.delivery import as_config_files
from hyperloom.agents.kernel.backends.tune.cpp.tuner import tune_cpp
from hyperloom.agents.kernel.backends.tune.emit.forms import Form, GuardedConfig, form_for
from hyperloom.agents.kernel.backends.tune.emit.globals_read import ReadSettings
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import GRID, DeclinedError
from hyperloom.agents.kernel.backends.tune.search.generations import explore
from hyperloom.agents.kernel.backends.tune.search.group import Group
from hyperloom.agents.kernel.backends.tune.search.local import GAIN, Search, score
from hyperloom.agents.kernel.backends.tune.search.moves import moved, moves
from hyperloom.agents.kernel.backends.tune.search.problem import Problems
from hyperloom.agents.kernel.backends.tune.search.starts import fitted, starts_from
from hyperloom.agents.kernel.backends.tune.space.kernel_source import KernelSource
from hyperloom.agents.kernel.backends.tune.space.knobs import Config, in_use, shipped_config
from hyperloom.errors import InputError
from hyperloom.judge.domains.patterns import widths_of
from hyperloom.patches.diff import patch_root
from hyperloom.records.judging import Attempt, BaseCase, Variant
from hyperloom.records.tuning import Finding, Recalled, TritonProblem, TritonTuning
from hyperloom.runtime.requests import SettingsRead
from hyperloom.store.tuning_memory import recall
from hyperloom.text import counted

MOST_GROUPS = 12
LEAST_SHARE = 0.01
CASES_PER_GROUP = 2
FINALISTS = 3
REFITS = 4
"""For a table, which has no rewrites to start again from."""
ALIKE = 0.95
"""Two timings of one config agree this well."""


@dataclass(frozen=True)
class Best:
    """A group's best config other than the shipped one, which may be better still."""

    group: Group
    config: Config
    attempt: Attempt
    finding: Finding | None = None
    """None where no timed search was made."""


@dataclass(frozen=True)
class Start:
    group: Group
    search: Search
    problem: TritonProblem
    stored: TritonTuning | None
    again: list[Best]
    """The stored config, if it has passed today's look."""


def tune(
    task: Task,
    screen: Screen,
    read: ReadSettings = lambda case, expressions: SettingsRead({}, expressions),
    pick: PickRows = lambda case, overlay: (),
) -> Proposal:
    is_chosen = bool(task.baseline.cases[0].case.callee.picker)
    cases = list(task.baseline.cases) if is_chosen else _from_busiest_line(task.baseline.cases)
    if cases[0].case.launch.entry:
        return tune_cpp(task, screen)
    if not cases[0].case.callee.is_triton:
        return Proposal(finalist=None, notes=("The tuner knows no knob of a FlyDSL kernel.",))
    try:
        source = KernelSource.of(cases[0].case.launch)
        calls = [each.case for each in cases]
        form = (
            InTable.of(calls, files_of(calls, task.source_roots, pick), source, task.target)
            if is_chosen
            else form_for(calls, source, task.target, read)
        )
        problems = Problems(task, form, source, cases[0].case) if form else None
    except (OSError, UnicodeDecodeError, SyntaxError) as error:
        return Proposal(finalist=None, notes=(f"Its source cannot be read: {error}",))
    if form is None or problems is None or not form.knobs:
        return Proposal(finalist=None, notes=("No tile size or launch option of it can be changed.",))
    tuner = Tuner(task, form, source, problems, screen)
    groups, minor = tuner.groups(cases)
    winners = tuner.winners(groups)
    notes = [f"Knobs: {', '.join(dict.fromkeys(knob.name for each in groups for knob in each.knobs))}."]
    gains = [
        each for each in winners if tuner.is_gain(each.attempt) and not (is_chosen and tuner.has_loss(each))
    ]
    lent = list(filter(None, (tuner.lent(group, gains) for group in minor[:MOST_GROUPS])))
    gains += lent
    tuned = [*groups, *(each.group for each in lent)]
    if left := len(task.baseline.cases) - sum(len(group.cases) for group in tuned):
        notes.append(f"The shipped config stays on {counted(left, 'minor case')}, which the search left out.")
    # With no gain anywhere, the nearest miss still goes to the judge, whose figure the report then gives.
    # That of a table would be timed at every batch size, and most are as shipped.
    chosen = gains if gains or is_chosen else winners[:1]
    finalist = tuner.variant([(each.group, each.config) for each in chosen]) if chosen else None
    fallback = tuner.without_rewrites(gains)
    try:
        if gains and (as_files := tuner.in_config_files(gains)):
            finalist, fallback = as_files, finalist
            notes.append("The result is written to the JSON file from which the launcher takes its config.")
    except DeclinedError as error:
        notes.append(f"The launcher is patched, and not a JSON config file: {error}.")
    return Proposal(
        finalist=finalist,
        fallback=fallback,
        notes=(*notes, *tuner.notes(len(groups))),
        findings=tuple(each.finding for each in winners if each.finding),
    )


def _from_busiest_line(cases: Sequence[BaseCase]) -> list[BaseCase]:
    by_line = defaultdict(list)
    for each in cases:
        by_line[each.case.site.path, each.case.site.line, each.case.callee].append(each)
    return max(by_line.values(), key=lambda members: sum(each.weight for each in members))


class Tuner:
    def __init__(
        self, task: Task, form: Form, source: KernelSource, problems: Problems, screen: Screen
    ) -> None:
        self._task, self._form, self._problems, self._screen = task, form, problems, screen
        self._root = patch_root(form.path, task.source_roots)
        self._may_rewrite = source.path.is_relative_to(self._root)
        self._plain: dict[str, Config | None] = {}
        self._database_error: InputError | None = None
        self._remarks: dict[str, set[str]] = defaultdict(set)

    def groups(self, cases: Sequence[BaseCase]) -> tuple[list[Group], list[Group]]:
        """Those that are worth a search, and the others."""
        alike, table = defaultdict(list), self._form if isinstance(self._form, InTable) else None
        for each in cases:
            alike[(table or self._problems).likeness(each.case)].append(each)
        groups = []
        for name, members in alike.items():
            case = members[0].case
            rewrites = self._form.rewrites(case) if self._may_rewrite else []
            knobs = (*self._form.knobs, *(each.knob for each in rewrites if each.is_promising))
            groups.append(
                Group(name, tuple(members), knobs, shipped_config(knobs, case.launch, self._task.target))
            )
        groups.sort(key=lambda each: -each.weight)
        if table:  # It outlives this traffic, so every batch size gets a search.
            return groups, []
        least = LEAST_SHARE * sum(each.weight for each in self._task.baseline.cases)
        count = 1 + sum(group.weight >= least for group in groups[1:MOST_GROUPS])
        return groups[:count], groups[count:]

    def lent(self, group: Group, gains: Sequence[Best]) -> Best | None:
        """The winner of the nearest size, if it gains here too. A server may meet these calls more."""
        case = group.cases[0].case
        alike = [each for each in gains if widths_of(each.group.cases[0].case) == widths_of(case)]
        if not alike or self._task.baseline.method is None:
            return None
        nearest = min(alike, key=lambda each: abs(each.group.cases[0].case.size - case.size))
        config = fitted(dict(nearest.config), group.knobs, group.shipped)
        passed = self._examine(group, [config]) if config != group.shipped else []
        return next((best for best in passed if self.is_gain(best.attempt) and not self.has_loss(best)), None)

    def variant(self, choices: Sequence[tuple[Group, Config]]) -> Variant:
        guarded = [
            GuardedConfig(config, tuple(each.case for each in group.cases)) for group, config in choices
        ]
        diff, guard = self._form.write(guarded, self._root, self._task.baseline.method is not None)
        summary = "; ".join(
            ", ".join(f"{name}={value}" for name, value in _named(*choice).items()) for choice in choices
        )
        return Variant(
            backend="tune", summary=summary, diff=diff, root=self._root, guard=guard, is_mechanical=True
        )

    def without_rewrites(self, winners: Sequence[Best]) -> Variant | None:
        """The gains of the shipped kernel's own knobs. A rewrite is likelier to fail on unseen inputs."""
        if all(self._is_plain(each.config) for each in winners):
            return None
        choices = [
            (each.group, config)
            for each in winners
            if (config := each.config if self._is_plain(each.config) else self._plain.get(each.group.name))
        ]
        return self.variant(choices) if choices else None

    def in_config_files(self, winners: Sequence[Best]) -> Variant | None:
        """The same configs as a change to JSON files, once the judge has seen each of them take effect."""
        choices = [(each.group, each.config) for each in winners]
        diff = as_config_files(choices, self._form, self._task, self._root)
        if not diff:
            return None
        variant = self.variant(choices).model_copy(update={"diff": diff, "guard": None})
        for best in winners:
            [found] = self._screen([variant], best.group.cases, thorough=True)
            if found.outcome != best.attempt.outcome:
                raise DeclinedError(f"the file did not pass the judge ({found.detail.rstrip('.')})")
            if (found.rank or 0) < ALIKE * (best.attempt.rank or 0):
                raise DeclinedError("the file did not bring the same gain")
        return variant

    def is_gain(self, attempt: Attempt) -> bool:
        return (attempt.speedup or float("inf")) > 1 + self._task.noise_floor

    def has_loss(self, best: Best) -> bool:
        """On one of several cases. The judge would drop a guard's row for that, and cannot drop a table's."""
        variant, cases = self.variant([(best.group, best.config)]), best.group.cases
        alone = (self._screen([variant], [each], thorough=True)[0] for each in cases if len(cases) > 1)
        return any((each.rank or 0) < 1 - self._task.noise_floor / 2 for each in alone)

    def notes(self, groups: int) -> list[str]:
        notes = [
            f"On {len(where)} of {counted(groups, 'shape range')}, {what}."
            for what, where in self._remarks.items()
        ]
        if self._database_error:
            notes.append(f"No remembered tuning was used: {self._database_error}.")
        return notes

    def winners(self, groups: Sequence[Group]) -> list[Best]:
        with ThreadPoolExecutor(MOST_GROUPS) as pool:
            if self._task.baseline.method is None:
                return list(filter(None, pool.map(self._untimed, groups)))
            begun = list(pool.map(self._begin, groups))
            by_search = {start.search: start.group for start in begun}

            def rank(search: Search, configs: Sequence[Config], to_beat: float) -> list[Attempt]:
                return self._rank(by_search[search], configs, to_beat=to_beat)

            weights = {search: group.recoverable for search, group in by_search.items()}
            cut_short = explore(weights, rank, self._task.budget)
            return list(
                filter(None, pool.map(lambda start: self._end(start, start.search not in cut_short), begun))
            )

    def _begin(self, group: Group) -> Start:
        problem = self._problems.of([each.case for each in group.cases])
        try:
            recalled = recall(self._task.tunings, problem)
        except InputError as error:
            recalled, self._database_error = Recalled(), error
        starts = starts_from(recalled, group.knobs, group.shipped)
        refits = REFITS if isinstance(self._form, InTable) else 0
        search = Search(
            group.shipped, group.knobs, group.copy_share, starts.borrowed, starts.searches, refits
        )
        # Even with no budget left, so that a hurried run does not lose what a long one found.
        again = self._examine(group, [starts.remembered]) if starts.remembered else []
        if starts.remembered:
            search.tell(starts.remembered, again[0].attempt.rank if again else None)
        if starts.remembered or starts.borrowed:
            self._remarks["the search started from remembered configs"].add(group.name)
        return Start(group, search, problem, recalled.exact, again)

    def _end(self, start: Start, is_complete: bool) -> Best | None:
        group, search = start.group, start.search
        if not is_complete:
            self._remarks[RAN_OUT].add(group.name)
        ahead = search.faster_than(1 + self._task.noise_floor)
        self._plain[group.name] = next(filter(self._is_plain, ahead), None)
        remembered = [best.config for best in start.again]
        finalists = [config for config in search.leaders[:FINALISTS] if config not in remembered]

        def merit(best: Best) -> float:
            """A remembered config gives way only to a clear gain, so that noise changes no patch."""
            return score(best.config, group.knobs, best.attempt.rank or 0) * (
                GAIN if best.config in remembered else 1
            )

        best = max([*start.again, *self._examine(group, finalists)], key=merit, default=None)
        if best is None:
            return None
        finding = Finding(
            problem=start.problem,
            cases=tuple(each.case.name for each in group.cases),
            shipped=dict(group.shipped),
            best=dict(_named(group, best.config)),
            is_gain=self.is_gain(best.attempt),
            is_complete=is_complete,
            started_from=start.stored,
        )
        return Best(group, best.config, best.attempt, finding)

    def _untimed(self, group: Group) -> Best | None:
        """The compiler's figures are too weak a guide for a search, so this makes one move."""
        knobs, budget, claim = group.knobs, self._task.budget, Claim(group.recoverable)
        # A change of tiles or of the grid goes first, as the interpreter can check it.
        rings = defaultdict(list)
        for move in moves(group.shipped, knobs):
            knob = knobs[move[0]]
            if not knob.first or (knob.family == GRID and knob.load):
                rings[0 if knob.is_tile else 1 if knob.first else 2].append(moved(group.shipped, move, knobs))
        for _, ring in sorted(rings.items()):
            if not budget.take_turn(claim):
                self._remarks[RAN_OUT].add(group.name)
                break
            try:
                ranks = {
                    config: found.rank
                    for config, found in zip(ring, self._rank(group, ring), strict=True)
                    if found.rank is not None
                }
            finally:
                budget.end_turn()
            for config in sorted(ranks, key=lambda config: -ranks[config]):
                if passed := self._examine(group, [config]):
                    return passed[0]
        return None

    def _is_plain(self, config: Config) -> bool:
        return {name for name, value in config if value} <= {knob.name for knob in self._form.knobs}

    def _examine(self, group: Group, configs: Sequence[Config]) -> list[Best]:
        """Those that pass a close look."""
        attempts = zip(configs, self._rank(group, configs, thorough=True), strict=True)
        return [Best(group, config, attempt) for config, attempt in attempts if attempt.rank is not None]

    def _rank(
        self, group: Group, configs: Sequence[Config], thorough: bool = False, to_beat: float = 0
    ) -> list[Attempt]:
        variants, attempts = {}, {}
        for config in configs:
            try:
                variants[config] = self.variant([(group, config)])
            except DeclinedError as error:  # Two rewrites that each apply alone.
                attempts[config] = Attempt(
                    backend="tune", summary="", patch="", outcome="failed", detail=str(error)
                )
        cases = group.cases if thorough else group.cases[:CASES_PER_GROUP]
        attempts.update(
            zip(variants, self._screen(list(variants.values()), cases, thorough, to_beat), strict=True)
        )
        return [attempts[config] for config in configs]


def _named(group: Group, config: Config) -> dict[str, int]:
    return in_use(config, group.knobs, group.cases[0].case.launch)
