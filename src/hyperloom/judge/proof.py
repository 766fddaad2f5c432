"""Shows that a variant is right: on which calls, how exactly, and what of it none of them ran."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from hyperloom.judge import coverage
from hyperloom.judge.baseline import sighted_trial
from hyperloom.judge.domains import chains
from hyperloom.judge.domains.patterns import exact_domain
from hyperloom.judge.domains.widening import Domains
from hyperloom.judge.examiner import Answer, Examiner, Question
from hyperloom.judge.forcing import forced_overlays
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.pool.process import TooSlowError, Worker, WorkerError
from hyperloom.judge.refusals import NotRunError, UnprovedError
from hyperloom.judge.tables import Tables
from hyperloom.judge.trials import other_indices
from hyperloom.patches.diff import Patched, apply_diff, is_only_tables, overlay_with, texts_before
from hyperloom.patches.guards.guarding import with_rows
from hyperloom.records.domain import GuardRow
from hyperloom.records.judging import Baseline, Recording, Variant
from hyperloom.runtime.requests import Covered, Overlay, Trial

INTERPRETING_LIMIT_S = 120
INTERPRETED_WITH_UNSEEN_INPUTS = 2
"""Of the cases. The interpreter is slow."""
EXACT_ROW = "It serves only the recorded sizes, dtypes and layout."


@dataclass(frozen=True)
class Proof:
    variant: Variant
    """With its guard as wide as was proved."""
    answers: tuple[Answer, ...] = ()
    pending: tuple[Question, ...] = ()
    """The checks that are still to be made."""
    unchecked: str | None = None
    """Why the checks show nothing, if they do not."""
    rows: tuple[str, ...] = ()
    """What was shown of a chooser's table, or of a GEMM's row."""

    @functools.cached_property
    def overlay(self) -> Overlay:
        return overlay_with(self.variant)


class Prover:
    def __init__(
        self, recording: Recording, baseline: Baseline, workers: Workers, limit_s: Callable[[], float]
    ) -> None:
        self._recording, self._baseline, self._workers, self._limit_s = recording, baseline, workers, limit_s
        self.examiner = Examiner(workers, limit_s)
        self.tables = Tables(workers, self.examiner, limit_s)
        self._sighted: dict[str, Question | Exception] = {}
        self._cases = [each.case for each in baseline.cases]
        self._is_for_one_form = self._cases[0].callee.kind == "gemm"
        """A row's key is its guard, and has every size and stride in it."""

    def values_only(self, variant: Variant, names: Sequence[str]) -> Proof:
        """For these cases at their recorded sizes."""
        return self._begin(variant, names, lambda proof: proof)

    def indices_only(self, variant: Variant, names: Sequence[str], is_thorough: bool) -> Proof:
        """For a timed search. A config that relies on the recorded indices should not become its finalist."""
        recorded = self._recorded(names)
        if not is_thorough:
            return Proof(variant, pending=tuple(recorded))
        case, sighted = recorded[0]
        others = list(other_indices(case, self.examiner.values_for_other_calls(case, sighted)))
        if case.callee.picker:  # One wrong row would cost the whole table.
            others.append(Trial("random", self.examiner.seed))
        return Proof(variant, pending=(*recorded, *self.examiner.accepted((case, each) for each in others)))

    def of_a_draft(self, variant: Variant) -> Proof:
        """For a free edit, on all that a guarded copy of it would have to pass."""

        def resized(proof: Proof) -> Proof:
            if variant.guard and variant.guard.chain:
                return _asking(proof, chains.questions(variant, self._recorded(None)))
            return _asking(proof, self._domains.trials_for_a_draft(variant, proof.overlay))

        return self._begin(variant, None, resized, True)

    def of_a_patch(self, variant: Variant) -> Proof:
        def widen(proof: Proof) -> Proof:
            if self._is_for_one_form:
                return dataclasses.replace(proof, rows=(EXACT_ROW,))
            if self._is_for_a_chooser(variant):
                answers, rows = self.tables.prove(self._cases, proof.overlay)
                return dataclasses.replace(proof, answers=tuple(answers), rows=tuple(rows))
            if variant.guard and variant.guard.chain and variant.is_supplied:
                return _asking(proof, chains.questions(variant, self._recorded(None)))
            if not variant.guard or variant.is_supplied:
                return _asking(proof, self._domains.trials_without_a_guard(variant, proof.overlay))
            with self._workers.runner() as worker:  # A fault on a recorded call is no matter of narrowing.
                self.examiner.examine(worker, proof.overlay, self._recorded(None))
            if self._recording.small_cases:  # The recorded sizes cannot be run here, and so stay pinned.
                return proof
            if variant.guard.chain:
                widened, answers = chains.prove(variant, self._recorded(None), self.examiner)
            else:
                widened, answers = self._domains.prove(variant)
            return Proof(widened, tuple(answers), proof.pending)

        return self._begin(variant, None, widen)

    def in_company(self, variant: Variant, overlay: Overlay, is_thorough: bool) -> None:
        """Raises if the variant's calls go wrong under an overlay that holds other patches too."""
        with contextlib.suppress(_NoReferenceError):
            questions = self._recorded(None)
            if is_thorough and self._is_for_a_chooser(variant):
                self.tables.prove(self._cases, overlay)
            elif is_thorough and not self._recording.small_cases:
                guarded = variant.guard and not variant.is_supplied
                sized = self._domains.trials_for_a_draft if guarded else self._domains.trials_without_a_guard
                questions += sized(variant, overlay)
            with self._workers.runner() as worker:
                self.examiner.examine(worker, overlay, questions)

    def finish(self, proof: Proof, worker: Worker) -> Proof:
        """Makes the pending checks."""
        if proof.unchecked:
            return proof
        variant, examine = proof.variant, functools.partial(self.examiner.examine, worker)
        answers = examine(proof.overlay, proof.pending, not variant.is_mechanical)
        for overlay in self._forced(variant, apply_diff(variant.diff, variant.root)):
            answers += examine(
                overlay, [each for each in proof.pending if not each[1].sizes], not variant.is_mechanical
            )
        changes = {
            each.checked.change
            for each in answers
            if not each.trial.is_another_call and each.trial.layout == "recorded"
        }
        if changes == {"none"}:
            raise NotRunError
        is_ignored = "code" not in changes and not self._workers.measured
        unchecked = "it changes only launch options, which the interpreter ignores" if is_ignored else None
        return Proof(variant, (*proof.answers, *answers), (), unchecked, proof.rows)

    def unrun(self, proof: Proof) -> list[str] | None:
        """None where that is not looked at."""
        variant = proof.variant
        names = {case.name for case in self._cases}
        # The rows of a launcher's guard are proved by one of its kernels.
        is_anothers = variant.guard and all(names.isdisjoint(row.cases) for row in variant.guard.rows)
        if variant.is_mechanical or not proof.answers or (is_anothers and not variant.is_supplied):
            return None
        if self._is_for_a_chooser(variant):
            idle = self.tables.idle(self._cases, proof.overlay)
            tables = apply_diff(variant.diff, variant.root)
            return coverage.unread([file for file in tables if str(file.path) in idle], ())
        is_copy = bool(variant.guard and variant.guard.draft)
        files = apply_diff(variant.guard.draft if variant.guard and is_copy else variant.diff, variant.root)
        before = texts_before(files, variant.base, variant.root)
        with self._workers.runner() as worker:
            return coverage.unrun(
                [file for file in files if file.text != before.get(file.path)],
                before,
                proof.answers,
                self._workers.target,
                lambda request: worker.ask(request, Covered, self._limit_s()),
                lambda marked: () if is_copy else self._forced(variant, marked),
                is_guarded=bool(variant.guard) or not variant.is_supplied,
            )

    def dropped(self, proof: Proof) -> list[str]:
        """Of someone's own patch. What a backend writes gets a guard, behind which the helpers stay."""
        variant = proof.variant
        if not variant.is_supplied or variant.guard:
            return []
        files = apply_diff(variant.diff, variant.root)
        with self._workers.runner() as worker:
            return coverage.dropped(
                files,
                texts_before(files, variant.base, variant.root),
                proof.answers,
                lambda request: worker.ask(request, Covered, self._limit_s()),
            )

    def _is_for_a_chooser(self, variant: Variant) -> bool:
        return bool(self._cases[0].callee.picker) and is_only_tables(variant.diff)

    @functools.cached_property
    def _domains(self) -> Domains:
        return Domains(self._recorded(None), self.examiner)

    def _begin(
        self,
        variant: Variant,
        names: Sequence[str] | None,
        widen: Callable[[Proof], Proof],
        is_draft: bool = False,
    ) -> Proof:
        try:
            recorded = self._recorded(names)
        except _NoReferenceError as error:
            return Proof(variant, unchecked=f"the interpreter cannot run the original ({error})")
        varied = recorded if self._workers.measured else recorded[:INTERPRETED_WITH_UNSEEN_INPUTS]
        held_back = () if is_draft else self._recording.held_back
        is_guarded = is_draft or bool(variant.guard) or self._is_for_one_form
        unseen = self.examiner.unseen(
            varied, held_back, overlay_with(variant), variant.is_mechanical, is_guarded
        )
        return widen(Proof(variant, (), (*recorded, *unseen)))

    def _recorded(self, names: Sequence[str] | None) -> list[Question]:
        """Each case that can check a variant, with inputs on which a broken kernel would show."""
        chosen = [each for each in self._baseline.cases if names is None or each.case.name in names]
        if self._workers.measured:
            return [(each.case, each.trial) for each in chosen]
        found: list[Question | Exception] = []
        for case in self._recording.small_cases or [each.case for each in chosen]:
            if case.name not in self._sighted:
                try:
                    with self._workers.runner() as worker:
                        self._sighted[case.name] = case, sighted_trial(case, worker, INTERPRETING_LIMIT_S)[0]
                except (WorkerError, UnprovedError) as error:
                    self._sighted[case.name] = error
            found.append(self._sighted[case.name])
            if isinstance(found[-1], TooSlowError):
                break
        if questions := [each for each in found if not isinstance(each, Exception)]:
            return questions
        raise found[0] if isinstance(found[0], UnprovedError) else _NoReferenceError(found[0])

    def _forced(self, variant: Variant, files: Sequence[Patched]) -> Iterable[Overlay]:
        """A preset's small cases miss the guards that its full sizes meet. A user's cases are real."""
        small = self._recording.small_cases
        if not small or not variant.guard:
            return forced_overlays(files) if small else ()
        configs = {repr(row.config): row.config for row in variant.guard.rows}.values()
        tables = (
            [GuardRow(domain=exact_domain(case, False), cases=(), config=config) for case in small]
            for config in configs
        )
        return [overlay_with(with_rows(variant, rows)) for rows in tables]


class _NoReferenceError(Exception):
    """The interpreter cannot run the original."""


def _asking(proof: Proof, questions: Sequence[Question]) -> Proof:
    return dataclasses.replace(proof, pending=(*proof.pending, *questions))
