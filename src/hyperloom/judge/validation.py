"""The whole workload, with and without the kept patches."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from hyperloom.judge import engine_figures, outputs, steady_state
from hyperloom.judge.statistics import mean_interval
from hyperloom.judge.workload_runs import ACCURACY, UNPROFILED, WORKLOAD, FaultError, Outcome, Role, Runner
from hyperloom.patches.folder import Patch
from hyperloom.patches.gemm_tables import is_row
from hyperloom.records.base import Record
from hyperloom.records.judging import Decision, Interval, SteadyState, Validation, Variant, Verdict
from hyperloom.settings import Settings
from hyperloom.workload.workload import Workload

LEAST_WORK = 0.9
"""Of the unpatched side's counts. Rounding alone can make a model's answers a little shorter."""
PAIRS, ENGINE_PAIRS = 3, 1
PAIRS_TO_WITHDRAW = 3
"""By wall time, which differs from one process to the next far more than GPU time does."""


class Candidate(Record):
    """A patch that passed alone."""

    variant: Variant
    kernels: tuple[str, ...]
    share: float
    saved: float
    """The fraction of all GPU time that its kernels' speed-ups predict it saves."""
    sources: tuple[Path, ...] = ()

    @property
    def patch(self) -> Patch:
        return Patch(self.variant.diff, self.variant.root, self.sources)

    @property
    def files(self) -> set[str]:
        return set(map(str, self.patch.files))


class Validated(Record):
    validation: Validation | None = None
    dropped: dict[str, Verdict] = {}
    """By kernel."""


class UnpatchedError(Exception):
    """A command fails without the patches, and so can say nothing for them."""


class Validator:
    def __init__(self, workload: Workload, settings: Settings, logs: Path) -> None:
        self._workload, self._settings, self._logs = workload, settings, logs
        self._unpatched: dict[Role, list[Outcome]] = defaultdict(list)
        self._dropped: dict[str, Verdict] = {}
        self._accurate: bool | None = None

    def validate(self, candidates: Sequence[Candidate]) -> Validated:
        kept = sorted(candidates, key=lambda candidate: -candidate.saved)
        files = tuple(sorted({file for candidate in kept for file in candidate.files}))
        kernels = tuple(name for candidate in kept for name in candidate.kernels)
        self._runner = Runner(self._workload, self._settings, self._logs, files, kernels)
        try:
            self._original(WORKLOAD)
            kept, first = self._working_set(kept)
            validation = self._measure(kept, first) if first else Validation(accurate=self._accurate)
            edits = [each for each in kept if not any(map(is_row, each.files))]
            # Every GEMM pays the host for a look-up of its row, which no kernel's time shows.
            if edits and edits != kept and edits[0].kernels[0] in self._dropped:
                for name in (name for each in edits for name in each.kernels):
                    del self._dropped[name]
                kept = edits
                note = "The GEMMs' rows are withdrawn, since the whole workload is slower with them."
                validation = _noted(self._measure(kept, self._prove(kept)), note)
        except (FaultError, UnpatchedError) as error:
            decision = error.decision if isinstance(error, FaultError) else "inconclusive"
            self._withdraw(kept, decision, str(error))
            validation = Validation(
                accurate=self._accurate, notes=(f"The patches are withdrawn, since {error}.",)
            )
        return Validated(validation=validation, dropped=self._dropped)

    def _withdraw(
        self, patches: Sequence[Candidate], decision: Decision, cause: str, company: str = ""
    ) -> None:
        together = f" together with the patch for {company}" if company else ""
        detail = f"It passed alone, and is withdrawn after a run of the whole workload{together}: {cause}."
        for name in (name for patch in patches for name in patch.kernels):
            self._dropped.setdefault(name, Verdict(decision=decision, detail=detail))

    def _working_set(self, candidates: list[Candidate]) -> tuple[list[Candidate], Outcome | None]:
        """The most valuable patch goes in first, so it is the lesser of two that clash which goes."""
        try:
            return candidates, self._prove(candidates)
        except FaultError as error:
            if len(candidates) == 1:
                self._withdraw(candidates, error.decision, str(error))
                return [], None
        kept: list[Candidate] = []
        outcome = None
        for candidate in candidates:
            try:
                outcome = self._prove([*kept, candidate])
                kept.append(candidate)
            except FaultError as error:
                company = ", ".join(name for patch in kept for name in patch.kernels)
                self._withdraw([candidate], error.decision, str(error), company)
        return kept, outcome

    def _prove(self, patches: Sequence[Candidate]) -> Outcome:
        outcome = self._patched(WORKLOAD, patches)
        self._require_like_outputs(outcome)
        if self._settings.accuracy:
            self._accurate = False
            accuracy = self._patched(ACCURACY, patches)
            if any(not patch.files & accuracy.loaded for patch in patches):
                cause = (
                    f"the {ACCURACY} never loaded a file of the patch, so it shows nothing ({accuracy.log})"
                )
                raise FaultError("inconclusive", cause)
            self._accurate = True
        return outcome

    def _patched(self, role: Role, patches: Sequence[Candidate]) -> Outcome:
        """A run under the patches, in which nothing may go wrong that goes well without them."""
        decision: Decision = "wrong" if role == ACCURACY else "failed"
        try:
            outcome = self._runner.run(role, [candidate.patch for candidate in patches])
        except FaultError as error:
            self._original(role)
            raise FaultError(decision, str(error)) from None
        if outcome.faults and (new := outcome.faults - self._original(role).faults):
            cause = f"a process of the {role} {min(new)}, which it does not without patches ({outcome.log})"
            raise FaultError(decision, cause)
        if role == WORKLOAD:
            self._require_same_work(outcome)
            if self._original(role).figure and not outcome.figure:
                raise FaultError(decision, outcome.no_figure)
        return outcome

    def _require_same_work(self, outcome: Outcome) -> None:
        """Shows an error that the workload swallowed, by the counts that repeat without patches."""
        for name, count in self._original(WORKLOAD).work.items():
            if outcome.work[name] < LEAST_WORK * count:
                self._original(WORKLOAD, 1)
                if all(original.work[name] == count for original in self._unpatched[WORKLOAD]):
                    counts = f"{name} fell from {count} to {outcome.work[name]}"
                    raise FaultError("failed", f"the workload did less work, as its {counts} ({outcome.log})")

    def _require_like_outputs(self, outcome: Outcome) -> None:
        original = self._original(WORKLOAD)

        def gross_change(repeated: Outcome) -> str | None:
            if original.sweep and repeated.sweep and outcome.sweep:
                return engine_figures.gross_change(original.sweep, repeated.sweep, outcome.sweep)
            return outputs.gross_change(original, repeated, outcome)

        if gross_change(original) and (change := gross_change(self._repeated())):
            raise FaultError("wrong", f"{change} ({outcome.log})")

    def _repeated(self) -> Outcome:
        """A second run without patches, of either kind."""
        return next(iter(self._unpatched[UNPROFILED]), None) or self._original(WORKLOAD, 1)

    def _original(self, role: Role, number: int = 0) -> Outcome:
        """A run without patches, made when it is first needed."""
        outcomes = self._unpatched[role]
        if number == len(outcomes):
            try:
                outcomes.append(self._runner.run(role, ()))
            except FaultError as error:
                raise UnpatchedError(str(error)) from None
        return outcomes[number]

    def _measure(self, kept: Sequence[Candidate], first: Outcome) -> Validation:
        accurate = True if self._settings.accuracy else None
        if not first.loaded:
            note = "The workload never loaded a patched file, so it shows nothing."
            return Validation(accurate=accurate, notes=(note,))
        original = self._original(WORKLOAD)
        timed = self._time(kept, first) if self._workload.conditions.measured else Validation()
        has_second = len(self._unpatched[WORKLOAD]) > 1 or self._unpatched[UNPROFILED]
        change, notes = outputs.compare(original, self._repeated() if has_second else None, first)
        found: dict[str, object] = {"accurate": accurate, "outputs": change, "notes": timed.notes + notes}
        if original.sweep and first.sweep:
            found["greedy"] = engine_figures.greedy_outputs(original.sweep, first.sweep)
        if self._workload.has_sweep:
            found["launches"] = engine_figures.patched_launches(original, first)
        elif first.launches or original.launches:
            found |= {"original_launches": original.launches, "patched_launches": first.launches}
        return timed.model_copy(update=found)

    def _time(self, kept: Sequence[Candidate], first: Outcome) -> Validation:
        """A model's pairs are shared between GPU time and wall time, since a run can give only one."""
        pairs, original = self._settings.validation_pairs or PAIRS, self._original(WORKLOAD)
        if original.sweep and not self._settings.metric:
            return self._by_engine(kept, first, self._settings.validation_pairs or ENGINE_PAIRS)
        if self._settings.metric or not any(original.model_calls):
            return self._weighed(kept, self._by_figure(kept, first, pairs))
        timed = None
        try:
            steady_state.of([original], [first])
            timed = self._by_figure(kept, first, pairs - pairs // 2)
            steady = self._by_wall_time(kept, pairs // 2, timed.gain)
        except steady_state.UnsteadyError as error:
            timed = self._weighed(kept, timed or self._by_figure(kept, first, pairs))
            return _noted(timed, f"There is no wall time, since {error}.")
        return self._weighed(kept, timed.model_copy(update={"steady_state": steady}))

    def _by_engine(self, kept: Sequence[Candidate], first: Outcome, pairs: int) -> Validation:
        runs = [first, *(self._pair(WORKLOAD, kept, pair) for pair in range(1, pairs))]
        sides = self._unpatched[WORKLOAD][:pairs], runs
        for run in (run for side in sides for run in side if not run.sweep or not run.sweep.seconds):
            return Validation(
                notes=(f"There is no figure, since the engine's time never got steady ({run.log}).",)
            )
        batches = engine_figures.batch_results(*([run.sweep for run in side if run.sweep] for side in sides))
        asked = batches[0]
        if pairs < PAIRS_TO_WITHDRAW and self._is_slower(asked.gain):
            return self._by_engine(kept, first, PAIRS_TO_WITHDRAW)
        return Validation(
            gain=asked.gain,
            original=tuple(asked.batch.tokens / seconds for seconds in asked.original_s),
            patched=tuple(asked.batch.tokens / seconds for seconds in asked.patched_s),
            batches=batches,
            notes=self._weigh(kept, asked.gain, share=0),
        )

    def _by_figure(self, kept: Sequence[Candidate], first: Outcome, pairs: int) -> Validation:
        settings, runs = self._settings, []
        if self._original(WORKLOAD).figure:
            # A user's figure may include compiling the patched kernels, which the first run paid for.
            runs = [self._patched(WORKLOAD, kept) if settings.metric else first]
            runs += [self._pair(WORKLOAD, kept, pair) for pair in range(1, pairs)]
        if causes := [outcome.no_figure for outcome in self._unpatched[WORKLOAD] if not outcome.figure]:
            return Validation(notes=(f"The whole workload is not timed, since {causes[0]}.",))
        original = tuple(map(self._runner.without_set_up, self._unpatched[WORKLOAD][:pairs]))
        patched = tuple(map(self._runner.without_set_up, runs))
        ratios = [
            new / old if settings.higher_is_better else old / new
            for old, new in zip(original, patched, strict=True)
        ]
        gain, share = mean_interval(ratios) if pairs > 1 else None, sum(patch.share for patch in kept)
        return Validation(
            metric=settings.metric,
            gain=gain,
            predicted=1 / (1 - sum(patch.saved for patch in kept)) if share else None,
            original=original,
            patched=patched,
        )

    def _by_wall_time(self, kept: Sequence[Candidate], pairs: int, gpu_gain: Interval | None) -> SteadyState:
        def over(count: int) -> SteadyState:
            patched.extend(self._pair(UNPROFILED, kept, pair) for pair in range(len(patched), count))
            return steady_state.of(self._unpatched[UNPROFILED], patched)

        patched: list[Outcome] = []
        steady = over(pairs)
        is_at_risk = self._is_loss(steady.gain) or (self._is_slower(gpu_gain) and not self._wins(steady))
        return over(PAIRS_TO_WITHDRAW) if is_at_risk and self._rules(steady) else steady

    def _pair(self, role: Role, kept: Sequence[Candidate], pair: int) -> Outcome:
        """Runs both sides, in the opposite order to the last pair. Returns the patched one."""
        if pair % 2 == 0:
            self._original(role, pair)
        outcome = self._patched(role, kept)
        self._original(role, pair)
        return outcome

    def _is_loss(self, gain: float) -> bool:
        return gain * (1 + self._settings.noise_floor) < 1

    def _rules(self, steady: SteadyState) -> bool:
        """Not where most of the work lies outside the model's calls, as a backward pass does."""
        return steady.original_us[0] >= self._runner.without_set_up(self._original(WORKLOAD)) / 2

    def _is_slower(self, gain: Interval | None) -> bool:
        return gain is not None and self._is_loss(gain.estimate) and gain.high < 1

    def _wins(self, steady: SteadyState) -> bool:
        return self._rules(steady) and self._is_loss(1 / steady.gain)

    def _weighed(self, kept: Sequence[Candidate], timed: Validation) -> Validation:
        """Wall time comes first, since a workload that waits for the host has GPU time to spare."""
        steady, gain = timed.steady_state, timed.gain
        if steady and self._is_loss(steady.gain):
            if not self._rules(steady) or not steady.interval:
                note = (
                    "The model's calls may be slower with the patches, but most GPU time lies outside them."
                )
                timed = _noted(timed, note)
            else:
                timed = _noted(timed, *self._weigh(kept, steady.interval, share=0, measure=" by wall time"))
                if self._is_slower(steady.interval):
                    return timed
        if gain and steady and self._is_loss(gain.estimate) and self._wins(steady):
            return _noted(timed, "The patches take more GPU time, and are kept since they save wall time.")
        share = sum(patch.share for patch in kept)
        return _noted(timed, *self._weigh(kept, gain, share)) if gain else timed

    def _weigh(
        self, kept: Sequence[Candidate], gain: Interval, share: float, measure: str = ""
    ) -> tuple[str, ...]:
        """Withdraws patches that make the whole slower. Returns what the reader should know of the gain."""
        slower = f"slower{measure} with"
        if self._is_slower(gain):
            self._withdraw(kept, "slower", f"that is {slower} the patches, at {gain}")
            return (f"The patches are withdrawn, since the whole workload is {slower} them.",)
        if self._is_loss(gain.estimate):
            return (
                f"The whole workload may be {slower} the patches; --validate with more pairs would tell.",
            )
        if share and gain.low * (1 - share) > 1 + self._settings.noise_floor:
            return (f"The gain is more than kernels with {share:.0%} of the GPU time can explain.",)
        return ()


def _noted(validation: Validation, *notes: str) -> Validation:
    return validation.model_copy(update={"notes": validation.notes + notes})
