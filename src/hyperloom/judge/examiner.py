"""Correctness: a variant against the original, on recorded calls and on inputs that no backend has seen."""

import contextlib
import dataclasses
import secrets
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from hyperloom.judge.baseline import shapes_of
from hyperloom.judge.domains.patterns import call_of, is_index, leaves, sizes_of
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.pool.process import Worker, WorkerError
from hyperloom.judge.refusals import UnprovedError, WrongError
from hyperloom.judge.trials import other_indices, other_values, what_a_guard_pins
from hyperloom.runtime.requests import (
    Check,
    Checked,
    Compile,
    Compiled,
    Failure,
    Overlay,
    Resize,
    Sketch,
    Survey,
    Surveyed,
    Trial,
)
from hyperloom.runtime.wire import Case, Launch

CASES_WITH_OTHER_CALLS = 4
MOST_CRASHES = 8
"""Of the original, at other sizes than a case's. Each costs a new process, and a sweep tries dozens."""
SAY_NOTHING_OF_VALUES = (Failure.DIED, Failure.NO_START, Failure.OUT_OF_MEMORY)
Question = tuple[Case, Trial]
INPUTS = {
    "refilled": "called again with other values in the same tensors",
    "random": "with random values",
    "large": "with large values",
    "small": "with small values",
    "padded": "with padded rows",
    "transposed": "with transposed tensors",
    "stepped": "with tensors that take every second element",
    "shifted": "with tensors that are not aligned",
    "aliased": "with one tensor for two arguments",
}


@dataclass(frozen=True)
class Answer:
    case: Case
    trial: Trial
    checked: Checked


class Examiner:
    def __init__(self, workers: Workers, limit_s: Callable[[], float]) -> None:
        self.workers, self._limit_s, self.measured = workers, limit_s, workers.measured
        self.seed = secrets.randbits(30)
        self.waived: set[str] = set()
        self._surveys: dict[tuple[str, Trial], Surveyed | None] = {}
        self._refusals: dict[tuple[str, Trial], str | None] = {}
        self._crashes = Counter[str]()
        self._sketches: dict[tuple[str, Trial], tuple[Launch, ...] | None] = {}

    @property
    def refilling(self) -> Trial:
        return Trial("refilled", self.seed)

    def values_for_other_calls(self, case: Case, sighted: Trial) -> Trial:
        """Rotated, so that an output cannot hold the answer from an earlier call."""
        if sighted.kind == "random":
            return sighted
        call, rotated, random = call_of(case, False), Trial("rotated", self.seed), Trial("random", self.seed)
        if not any(map(is_index, leaves(call))):
            return rotated
        recorded = self.survey(case, Trial())
        preferred = (random, rotated) if recorded and recorded.has_tiny_values else (rotated, random)
        # Either may be values that the original has no use for, as in a mask.
        same = tuple(Resize(*slot, size) for slot, size in list(sizes_of(call).items())[:1])
        taken = (
            values
            for values in preferred
            if self.survey(case, dataclasses.replace(values, sizes=same, spread="untouched"))
        )
        return next(taken, rotated)

    def unseen(
        self,
        recorded: Sequence[Question],
        held_back: Sequence[Case],
        overlay: Overlay,
        is_mechanical: bool,
        is_guarded: bool,
    ) -> list[Question]:
        """Other values, indices and layouts, at the recorded sizes, where the original takes them."""
        questions: list[Question] = []
        for number, (case, sighted) in enumerate(recorded):
            trials = list(other_values(case, sighted, self.seed, self.measured))
            if (case.callee.is_operators or not is_mechanical) and case.callee.kind != "launch":
                trials.append(dataclasses.replace(sighted, layout="shifted"))
            if number < CASES_WITH_OTHER_CALLS:
                trials += other_indices(case, self.values_for_other_calls(case, sighted))
                trials += () if is_guarded else what_a_guard_pins(case, sighted)
            questions += [(case, trial) for trial in trials]
        questions += [(case, Trial()) for case in held_back]
        self.precompile(
            [each for each in questions if each[1].layout != "recorded" or each[1].scalar], overlay
        )
        return self.accepted(questions)

    def accepted(self, questions: Iterable[Question]) -> list[Question]:
        return [question for question in questions if self.survey(*question)]

    def survey(self, case: Case, trial: Trial, may_give_up: bool = False) -> Surveyed | None:
        """None if the original is no reference on these inputs, or has crashed too often to be asked."""
        key = case.name, trial
        if key not in self._surveys:
            if may_give_up and self._crashes[case.name] >= MOST_CRASHES:
                self.waived.add(
                    f"The original crashed at {MOST_CRASHES} other sizes of {shapes_of(case)}, "
                    "so the patch may serve fewer sizes than it could."
                )
                return None
            with self.workers.runner() as worker:
                if key not in self._surveys:
                    self._surveys[key] = self._survey(worker, case, trial)
        return self._surveys[key]

    def refusal(self, case: Case, trial: Trial) -> str | None:
        """Why the original is no reference on these inputs, if it is none."""
        self.survey(case, trial)
        return self._refusals[case.name, trial]

    def sketch(self, case: Case, trial: Trial) -> tuple[Launch, ...] | None:
        """What the original would launch, where that shows without running it."""
        if (case.name, trial) not in self._sketches and case.callee.is_triton:
            self._sketches[case.name, trial] = None
            with contextlib.suppress(WorkerError), self.workers.compiler() as worker:
                self._sketches[case.name, trial] = worker.ask(
                    Sketch(case, trial), tuple[Launch, ...], self._limit_s()
                )
        return self._sketches.get((case.name, trial))

    def examine(
        self, worker: Worker, overlay: Overlay, questions: Sequence[Question], each_config: bool = False
    ) -> list[Answer]:
        """With `each_config`, also as a first call for each config of an autotuner that the patch changes."""
        answers = []
        for case, trial in questions:
            checked = self._check(worker, Check(case, overlay, trial))
            answers.append(Answer(case, trial, checked))
            if each_config and checked.configs > 1:
                for config in range(checked.configs):
                    first = self._check(worker, Check(case, overlay, trial, config), checked.configs)
                    answers.append(Answer(case, trial, first))
        return answers

    def try_out(self, overlay: Overlay, question: Question, each_config: bool) -> Answer | None:
        """None if the variant fails, in whatever way."""
        try:
            with self.workers.runner() as worker:
                answers = self.examine(worker, overlay, [question], each_config)
        except (WrongError, WorkerError) as error:
            if isinstance(error, WorkerError) and error.failure is Failure.NO_START:
                raise
            return None
        return min(answers, key=lambda answer: answer.checked.is_exact)

    def precompile(self, questions: Sequence[Question], overlay: Overlay) -> None:
        """Other sizes may need binaries of their own on each side, and the GPU should not wait for them."""

        def compile_one(request: Compile) -> None:
            with contextlib.suppress(WorkerError), self.workers.compiler() as worker:
                worker.ask(request, Compiled, self._limit_s())

        requests = []
        for case, trial in questions if self.measured else ():
            if case.callee.is_triton and (case.name, trial) not in self._surveys:
                requests.append(Compile(case, {}, trial))
            if case.callee.is_triton and overlay and self._surveys.get((case.name, trial), True):
                requests.append(Compile(case, overlay, trial))
        # Sizes that are alike mostly share a binary. One of each kind goes first, and fills the cache.
        first = {(each.case.name, bool(each.overlay), _kind_of(each.trial)): each for each in requests}
        self.workers.in_parallel(compile_one, list(first.values()))
        self.workers.in_parallel(compile_one, [each for each in requests if each not in first.values()])

    def _survey(self, worker: Worker, case: Case, trial: Trial) -> Surveyed | None:
        try:
            surveyed = worker.ask(Survey(case, trial), Surveyed, self._limit_s())
        except WorkerError as error:
            if error.failure is Failure.NO_START:  # That says nothing of the input.
                raise
            self._crashes[case.name] += bool(trial.sizes) and error.is_fatal
            if error.failure is Failure.OUT_OF_MEMORY:
                self.waived.add(f"The GPU had no room to check {shapes_of(case)} on all unseen inputs.")
            self._refusals[case.name, trial] = str(error)
            return None
        self._refusals[case.name, trial] = surveyed.refusal
        return None if surveyed.refusal else surveyed

    def _check(self, worker: Worker, request: Check, compiles: int = 1) -> Checked:
        try:
            checked = worker.ask(request, Checked, compiles * self._limit_s())
        except WorkerError as error:
            if error.failure is Failure.MISCONDUCT:
                raise WrongError(str(error)) from None
            if error.failure is Failure.UNCOMPARABLE:
                raise UnprovedError(str(error)) from None
            if request.trial != Trial() and error.failure not in SAY_NOTHING_OF_VALUES:
                raise WrongError(
                    f"{_where(request)}, which the original accepts, it raises {error}"
                ) from None
            raise
        if checked.mismatch:
            # The values of a held-back call would let the next variant fit them.
            what = checked.mismatch if request.case.calls else "its results are not the original's"
            raise WrongError(f"{_where(request)}, {what}")
        return checked


def _kind_of(trial: Trial) -> tuple[object, ...]:
    return (
        trial.layout,
        trial.scalar,
        *((each.leaf, each.axis, each.size == 1, each.size % 16 == 0) for each in trial.sizes),
    )


def _where(request: Check) -> str:
    case, trial = request.case, request.trial
    parts = [f"on {'' if case.calls else 'a held-back call of '}{shapes_of(case)}"]
    recorded = sizes_of(call_of(case, False))
    changes = [(recorded.get((each.leaf, each.axis), each.size), each.size) for each in trial.sizes]
    if changed := next((pair for pair in changes if pair[0] != pair[1]), None):
        parts.append(
            f"with {changed[0]} {'shortened' if changed[1] < changed[0] else 'grown'} to {changed[1]}"
        )
    parts += filter(None, map(INPUTS.get, (trial.kind, trial.layout)))
    if trial.reindex:
        parts.append(f"with {trial.reindex.how} indices or lengths")
    if trial.scalar:
        parts.append(f"with {trial.scalar.value} for a scalar")
    if trial.is_reversed:
        parts.append("with the order of its programs reversed")
    if request.config is not None:
        parts.append(f"as a first call, on which its autotuner chooses config {request.config + 1}")
    return " ".join(parts)
