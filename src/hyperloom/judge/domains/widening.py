"""Widens a guard's rows from the recorded calls to all that the variant can be shown to serve."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hyperloom.judge.baseline import shapes_of
from hyperloom.judge.domains.marks import Marks, marks_in_python, marks_in_table, marks_of_changes
from hyperloom.judge.domains.patterns import (
    admits,
    bucket,
    by_parameter,
    call_of,
    exact_domain,
    function_of,
    shape_of,
    widths_of,
)
from hyperloom.judge.domains.ranges import Proposed, Ranges
from hyperloom.judge.domains.sizes import sizes_to_try
from hyperloom.judge.domains.variables import Resizer, Variable
from hyperloom.judge.examiner import Answer, Examiner, Question
from hyperloom.judge.refusals import WrongError
from hyperloom.patches.diff import apply_diff, overlay_with, read_text
from hyperloom.patches.guards.guarding import with_rows
from hyperloom.records.domain import GuardRow, Pattern, SizeRange
from hyperloom.records.judging import Variant
from hyperloom.runtime.loading.syntax import line_range
from hyperloom.runtime.requests import Overlay, Trial
from hyperloom.runtime.wire import Case

ROUNDS = 4
"""Of narrowing. A row that still fails then is pinned to its recorded call."""
CASES_WITH_OTHER_WIDTHS = 2
MOST_MARKS = 48
MOST_BYTES = {True: 4 << 30, False: 16 << 20}
"""Of a call that is grown to a threshold, with a GPU and without."""
MOST_INTERPRETED_PROGRAMS, PROGRAMS_PAST_A_TILE = 4096, 256
MOST_GROWTH = 64


@dataclass
class _Row:
    row: GuardRow
    case: Case
    marks: Marks
    failed: set[Trial] = field(default_factory=set)
    is_pinned: bool = False


class Domains:
    def __init__(self, recorded: Sequence[Question], examiner: Examiner) -> None:
        """`recorded` has each case that can be checked, with inputs on which a broken kernel would show."""
        self._recorded, self._examiner = recorded, examiner
        cases = [case for case, _ in recorded]
        self._resizers = {case.name: Resizer(case, trial, examiner, True, cases) for case, trial in recorded}
        self._ranges = {name: Ranges(each, cases, examiner) for name, each in self._resizers.items()}

    def prove(self, variant: Variant) -> tuple[Variant, list[Answer]]:
        """The variant with the widest guard, and the checks that this very text has passed."""
        assert variant.guard
        edits = marks_of_changes(apply_diff(variant.guard.draft, variant.root))
        rows = [
            _Row(row.model_copy(update={"cases": (name,)}), case, edits | _shipped_marks(case))
            for row in variant.guard.rows
            for name in row.cases
            if name in self._resizers
            for case in [self._resizers[name].case]
        ]
        # Without a trial there is nothing to widen them by.
        others = [row for row in variant.guard.rows if self._resizers.keys().isdisjoint(row.cases)]
        failures: list[dict[str, Pattern]] = []
        for number in range(ROUNDS + len(rows)):
            proposed = self._proposals(rows, failures)
            widened = with_rows(variant, [*(row for _, row, _ in proposed), *others])
            overlay = overlay_with(widened)
            questions = [(row, (row.case, trial)) for row, _, trials in proposed for trial in trials]
            self._examiner.precompile([question for _, question in questions], overlay)
            answers = [
                self._examiner.try_out(overlay, each, not variant.is_mechanical) for _, each in questions
            ]
            # Where a pin beside the table steps aside, the shipped code was tried, and not the variant.
            unproved = [
                (row, trial, answer)
                for (row, (_, trial)), answer in zip(questions, answers, strict=True)
                if not answer or (row.row.pins and answer.checked.change == "none")
            ]
            if not unproved:
                return widened, list(filter(None, answers))
            for row, trial, answer in unproved:
                row.failed.add(trial)
                row.is_pinned |= number + 1 >= ROUNDS
                if not answer:
                    failures.append(self._call_of(row.case, trial))
        return variant, []

    def trials_for_a_draft(self, variant: Variant, overlay: Overlay) -> list[Question]:
        """Those that its guarded copy would meet."""
        edits = marks_of_changes([] if variant.is_mechanical else apply_diff(variant.diff, variant.root))
        rows = [
            _Row(GuardRow(domain=exact_domain(each.case, False), cases=(name,)), each.case, edits)
            for name, each in self._resizers.items()
        ]
        questions = [(row.case, trial) for row, _, trials in self._proposals(rows) for trial in trials]
        self._examiner.precompile(questions, overlay)
        return questions

    def trials_without_a_guard(self, variant: Variant, overlay: Overlay) -> list[Question]:
        """For a patch that is judged as it is: other token counts and widths, and its own thresholds."""
        marks = marks_of_changes(apply_diff(variant.diff, variant.root))
        if variant.guard:
            spans = [span for domain in variant.guard.domains for span in domain.sizes.values()]
            marks = Marks(keys=frozenset(size for span in spans for size in sizes_to_try(span)))
        questions: list[Question] = []
        resizers = {case.name: Resizer(case, trial, self._examiner, False) for case, trial in self._recorded}
        # Cases that differ only in their token counts would get much the same trials.
        alike = {(widths_of(each.case), _tokens(each)): each for each in reversed(resizers.values())}
        chosen = [each for each in resizers.values() if each in alike.values()]
        for number, resizer in enumerate(
            chosen if self._examiner.measured else chosen[:CASES_WITH_OTHER_WIDTHS]
        ):
            tokens = resizer.token_variables()
            widths = resizer.width_variables(tokens) if number < CASES_WITH_OTHER_WIDTHS else []
            for variable in (*tokens, *widths):
                size = variable.recorded
                span = SizeRange(low=size // 2 + 1, high=2 * size + 1)
                sizes = {*sizes_to_try(span), size - 1} - {0}
                if variable in tokens:
                    sizes |= {0, 1}
                if self._examiner.measured or not number:
                    marked = marks.sizes(variable.factors, span)
                    sizes.update(
                        [each for each in marked if self._fits(resizer, variable, each)][:MOST_MARKS]
                    )
                    # One tile may have taken a loop's place.
                    past = [tile + 1 for tile in marks.tiles if 2 * size < tile <= MOST_GROWTH * size]
                    sizes.update(
                        each for each in past if self._fits(resizer, variable, each, PROGRAMS_PAST_A_TILE)
                    )
                nearest_first = sorted(sizes - {size}, key=lambda each: abs(each - size))
                questions += [(resizer.case, resizer.trial_at([variable], [each])) for each in nearest_first]
        self._examiner.precompile(questions, overlay)
        return [(case, trial) for case, trial in questions if resizers[case.name].accepted(trial)]

    def _fits(
        self, resizer: Resizer, variable: Variable, size: int, most_programs: int = MOST_INTERPRETED_PROGRAMS
    ) -> bool:
        growth, measured = size / variable.recorded, self._examiner.measured
        growing = {place for place, _ in variable.ties}
        elements = sum(math.prod(shape_of(resizer.leaves[place])) for place in growing)
        programs = math.prod(resizer.case.launch.grid) * growth
        is_quick = measured or growth <= 2 or programs <= most_programs
        return is_quick and (growth <= 2 or 4 * elements * growth <= MOST_BYTES[measured])

    def _proposals(
        self, rows: Sequence[_Row], failures: Sequence[Mapping[str, Pattern]] = ()
    ) -> list[tuple[_Row, GuardRow, tuple[Trial, ...]]]:
        """No row admits one of the `failures`, even another row's: the first that fits serves a call.

        A case that an earlier row admits with the same config needs no row of its own.
        """
        groups = defaultdict(list)
        for row in rows:
            groups[repr(row.row.config), self._kind_of(row.case)].append(row)

        def of_group(members: Sequence[_Row]) -> list[tuple[_Row, GuardRow, tuple[Trial, ...]]]:
            found: list[tuple[_Row, GuardRow, tuple[Trial, ...]]] = []
            own, kind = {row.case.name for row in members}, self._kind_of(members[0].case)
            rivals = [
                case for case, _ in self._recorded if case.name not in own and self._kind_of(case) == kind
            ]
            for row in members:
                exact = exact_domain(row.case, self._examiner.measured)
                place = next(
                    (at for at, each in enumerate(found) if admits(each[1].domain, exact.arguments)), None
                )
                if place is not None:
                    owner, wider, trials = found[place]
                    found[place] = (
                        owner,
                        wider.model_copy(update={"cases": (*wider.cases, row.case.name)}),
                        trials,
                    )
                    continue
                ranges = self._ranges[row.case.name]
                proposed = (
                    Proposed(exact, ()) if row.is_pinned else ranges.propose(row.marks, row.failed, rivals)
                )
                if any(admits(proposed.domain, call) for call in failures):
                    proposed = Proposed(exact, ())
                if any(admits(exact, call) for call in failures):
                    raise WrongError(f"on {shapes_of(row.case)} it fails with other sequences or routes")
                found.append((row, row.row.model_copy(update={"domain": proposed.domain}), proposed.trials))
            return found

        found = self._examiner.workers.in_parallel(of_group, groups.values())
        return [each for group in found for each in group]

    def _kind_of(self, case: Case) -> tuple[tuple[int, ...], range]:
        return widths_of(case), _tokens(self._resizers[case.name])

    def _call_of(self, case: Case, trial: Trial) -> dict[str, Pattern]:
        surveyed = self._examiner.survey(case, trial)
        assert surveyed
        return by_parameter(case, call_of(case, self._examiner.measured, surveyed.arguments))


def _tokens(resizer: Resizer) -> range:
    return bucket(next((shape_of(leaf)[0] for leaf in resizer.leaves if leaf.shape), 0))


def _shipped_marks(case: Case) -> Marks:
    """Where the shipped launcher changes its own choices, a tuned one meets other company."""
    marks = Marks()
    if case.callee.is_function:
        function, text = function_of(case), read_text(Path(case.callee.path))
        marks = marks_in_python(text, line_range(function).__contains__)
    for lookup in (each for each in case.lookups if each.widths is not None):
        with contextlib.suppress(OSError, ValueError):
            marks |= marks_in_table(read_text(Path(lookup.path)))
    return marks
