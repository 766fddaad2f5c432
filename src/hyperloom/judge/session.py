"""Judges the variants of one kernel. Nothing else produces numbers."""

import contextlib
import math
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from hyperloom.errors import InputError
from hyperloom.judge import limits, scope
from hyperloom.judge.baseline import establish, shapes_of
from hyperloom.judge.decision import decide, losing
from hyperloom.judge.domains import chains
from hyperloom.judge.domains.description import UNGUARDED, describe_guard
from hyperloom.judge.domains.patterns import exact_domain
from hyperloom.judge.fit import compile_limit, needs, promise, require_fit
from hyperloom.judge.journal import Journal
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.pool.process import TooSlowError, WorkerError
from hyperloom.judge.proof import Proof, Prover
from hyperloom.judge.refusals import UnfitError, UnprovedError, WrongError, screened, screening_of, verdict_of
from hyperloom.judge.statistics import speedup, typical
from hyperloom.judge.timing import CONFIRMING, QUICK, THOROUGH, Timer, evidence_of
from hyperloom.patches.diff import PatchError, compose, overlay_of
from hyperloom.patches.guards.guarding import as_guarded_copy, with_rows
from hyperloom.records.domain import GuardRow
from hyperloom.records.judging import (
    Attempt,
    BaseCase,
    Baseline,
    CaseResult,
    Recording,
    Screening,
    Variant,
    Verdict,
)
from hyperloom.runtime.requests import (
    ChainForm,
    Compile,
    Compiled,
    Failure,
    Overlay,
    Picked,
    ReadSettings,
    SettingsRead,
    TraceChain,
    Trial,
)
from hyperloom.runtime.wire import Case
from hyperloom.settings import Settings
from hyperloom.store.recorded_calls import open_calls
from hyperloom.store.run_folder import RunFolder

SLOWER_THAN_ORIGINAL = 8
"""A step may take this many times as long as it took the original, on top of the patience setting."""
STALLED = 0.2
BYTES_TIMED_TOGETHER = 8 << 30
TO_BE_TIMED = Screening(outcome="checked")
TOLERABLE_SPILLS = 128
"""The fastest config often spills a few registers. None that spills many is worth timing."""
Save = Callable[[str, str], object]
"""Stores a text under a name, in the kernel's folder."""


class Session:
    """`rank` is a search's quick look, `check` a close one at a free edit, and only `confirm` decides."""

    def __init__(
        self,
        recording: Recording,
        baseline: Baseline,
        workers: Workers,
        settings: Settings,
        journal: Journal,
        on_attempt: Callable[[Attempt], None] = lambda attempt: None,
    ) -> None:
        self.recording, self.baseline, self._workers, self._settings = recording, baseline, workers, settings
        self.journal, self._on_attempt = journal, on_attempt
        self.floor = settings.noise_floor
        self._compiling: dict[str, threading.Lock] = {}
        self._compiles_s: list[float] = []
        self._prover = Prover(recording, baseline, workers, self._running_limit)
        self._timer = Timer(
            baseline.method or "graph", lambda seconds: self._running_limit() + self._limit(seconds)
        )

    @classmethod
    @contextlib.contextmanager
    def open(cls, run: RunFolder, kernel: str, settings: Settings) -> Iterator["Session"]:
        """On the calls that a finished run recorded, with no new start of its workload."""
        conditions, (folder, host, recording) = run.load().conditions, open_calls(run, kernel)
        assert conditions
        with (
            tempfile.TemporaryDirectory(prefix="hyperloom-", ignore_cleanup_errors=True) as scratch,
            contextlib.closing(Workers(host, conditions, settings, run, Path(scratch))) as workers,
        ):
            # Times from another day are not compared with today's, so the original is tried anew.
            baseline = establish(recording, workers)
            if isinstance(baseline, Verdict):
                raise InputError(baseline.detail)
            yield cls(recording, baseline, workers, settings, Journal(run, folder))

    @property
    def attempts(self) -> list[Attempt]:
        return [each.whole for each in list(self.journal.entries)]

    def rank(
        self,
        variants: Sequence[Variant],
        cases: Sequence[BaseCase],
        thorough: bool = False,
        to_beat: float = 0,
    ) -> list[Attempt]:
        """Side by side against one original, on these cases as recorded. Thread-safe.

        A variant that is far from `to_beat` on the first case meets no other.
        """
        manner = [each.case.name for each in cases], thorough
        return self._attempts(variants, manner, lambda new: self._rank(new, cases, thorough, to_beat))

    def check(self, draft: Variant, objection: str | None = None) -> Attempt:
        """On all that its guarded copy will have to pass, but for the held-back calls. Thread-safe."""
        return self._attempts([draft], None, lambda _: [screened(lambda: self._check(draft, objection))])[0]

    def form_of(self, case: Case, may_broadcast: bool) -> ChainForm:
        """A chain's graph, traced on the device that ran it."""

        def trace() -> ChainForm:
            with self._workers.runner() as worker:
                return worker.ask(TraceChain(case, may_broadcast), ChainForm, self._running_limit())

        return self._workers.surviving(trace)

    def settings_of(self, case: Case, expressions: tuple[str, ...]) -> SettingsRead:
        """As variants meet them."""

        def read() -> SettingsRead:
            with contextlib.suppress(WorkerError), self._workers.runner() as worker:
                return worker.ask(ReadSettings(case, expressions), SettingsRead, self._running_limit())
            return SettingsRead({}, expressions)

        return self._workers.surviving(read)

    def picked(self, case: Case, overlay: Overlay) -> tuple[Picked, ...]:
        """The configs that a chooser's table gives to all token counts."""
        return self._workers.surviving(lambda: self._prover.tables.picked(case, overlay))

    def host_times(self, variant: Variant, base: BaseCase) -> tuple[float, ...]:
        """What a call of a chain costs the host, as it ships and fused. Like a rank, it proves nothing."""

        def time() -> tuple[float, ...]:
            with self._workers.runner() as worker:
                return self._timer.time(worker, base, ({}, Proof(variant).overlay), THOROUGH).host_us

        return self._workers.surviving(time)

    def guarded(self, draft: Variant) -> Variant:
        """A free edit as a copy for the heaviest callee's recorded calls. `confirm` widens its guard."""
        if draft.guard:  # That of the fused kernel which it edits.
            return draft
        cases, is_timed = [each.case for each in self.baseline.cases], self._workers.measured
        rows = [
            GuardRow(domain=exact_domain(case, is_timed), cases=(case.name,), config={"copy": True})
            for case in cases
            if (case.callee, case.launch.entry) == (cases[0].callee, cases[0].launch.entry)
        ]
        return as_guarded_copy(draft, cases[0], rows, self._workers.target, is_timed)

    def confirm(
        self, variant: Variant, rival: Variant | None = None, save: Save = lambda *_: None
    ) -> Verdict:
        """The decision, on every case and on inputs that no search met. A `rival` is timed as original."""
        try:
            return self._workers.surviving(lambda: self._confirm(variant, rival, save))
        except (WrongError, UnprovedError, UnfitError, WorkerError, PatchError) as error:
            return verdict_of(error)

    def fault_in_company(
        self, variant: Variant, others: Sequence[Variant], is_thorough: bool
    ) -> Verdict | None:
        """Checks this kernel's calls in the files as `apply` writes them for all these patches."""
        try:
            overlay = overlay_of(compose((each.diff, each.root) for each in (variant, *others)))
            self._workers.surviving(lambda: self._prover.in_company(variant, overlay, is_thorough))
        except (WrongError, UnprovedError, WorkerError, PatchError) as error:
            return verdict_of(error)
        return None

    def _attempts(
        self, variants: Sequence[Variant], manner: object, look: Callable[[list[Variant]], list[Screening]]
    ) -> list[Attempt]:
        """`manner` is None for a `check`."""
        questions = [self.journal.question(variant, manner) for variant in variants]
        attempts = {question: known for question in questions if (known := self.journal.recall(question))}
        new = {
            question: variant
            for question, variant in zip(questions, variants, strict=True)
            if question not in attempts
        }
        patches = list(map(self.journal.begin, new.values()))
        screenings = self._workers.surviving(lambda: look(list(new.values()))) if new else []
        for (question, variant), patch, found in zip(new.items(), patches, screenings, strict=True):
            attempts[question] = Attempt(
                backend=variant.backend, summary=variant.summary, patch=patch, **dict(found)
            )
            self.journal.finish(question, attempts[question], manner is None)
            self._on_attempt(attempts[question])
        return [attempts[question] for question in questions]

    def _rank(
        self, variants: Sequence[Variant], cases: Sequence[BaseCase], thorough: bool, to_beat: float
    ) -> list[Screening]:
        found = self._prover.examiner.in_parallel(
            lambda variant: screened(lambda: self._ready(variant, cases, thorough)), variants
        )
        ready = [place for place, screening in enumerate(found) if screening is TO_BE_TIMED]
        # Each side of a timing keeps results of its own on the GPU.
        together = max(1, BYTES_TIMED_TOGETHER // (1 + max(base.case.size for base in cases)))
        batches = [ready[start : start + together] for start in range(0, len(ready), together)]
        for batch in batches:
            overlays = [Proof(variants[place]).overlay for place in batch]
            try:
                with self._workers.runner() as worker:
                    ratios = self._timer.ratios(
                        worker, cases, overlays, THOROUGH if thorough else QUICK, to_beat
                    )
            except (WrongError, WorkerError) as error:
                if len(batch) == 1:
                    found[batch[0]] = screening_of(error)
                else:  # One of them has spoiled it for all.
                    batches += [[place] for place in batch]
                continue
            for place, ratio in zip(batch, ratios, strict=True):
                found[place] = Screening(outcome="timed", speedup=ratio, rank=ratio)
        return found

    def _ready(self, variant: Variant, cases: Sequence[BaseCase], thorough: bool) -> Screening:
        # Shapes mostly share a binary, so one compiles it while the others wait for the cache.
        with self._compiling.setdefault(variant.summary, threading.Lock()):
            compiled = self._compile(
                Proof(variant).overlay, cases, is_hasty=not thorough and self._workers.measured
            )
        names = [each.case.name for each in cases]
        if not self._workers.measured:
            proof = self._finished(self._prover.values_only(variant, names)) if thorough else None
            return self._untimed(compiled, proof)
        self._finished(self._prover.indices_only(variant, names, thorough))
        return TO_BE_TIMED

    def _check(self, draft: Variant, objection: str | None) -> Screening:
        if objection := objection or next(
            (f"it {each}" for each in scope.objections(draft, [self.recording], True)), None
        ):
            raise PatchError(objection)
        cases = self.baseline.cases
        compiled = self._compile(Proof(draft).overlay, cases)
        proof = self._finished(self._prover.of_a_draft(draft))
        if unrun := self._prover.unrun(proof):
            raise UnprovedError(f"it {unrun[0]}, which no call runs")
        self.guarded(draft)  # What cannot be guarded cannot be offered, and its author should know now.
        if not self._workers.measured:
            return self._untimed(compiled, proof)
        with self._workers.runner() as worker:
            timed = [
                self._timer.time(worker, each, ({}, proof.overlay), THOROUGH).samples_us for each in cases
            ]
        ratio = speedup([each.case.calls for each in cases], *zip(*timed, strict=True)).estimate
        times = tuple(typical(samples) for _, samples in timed)
        return Screening(outcome="timed", speedup=ratio, rank=ratio, times_us=times)

    def _untimed(self, compiled: Sequence[Compiled], proof: Proof | None) -> Screening:
        rank = sum(promise(each.launches, self._workers.target) for each in compiled) / len(compiled)
        detail = needs(compiled[0].launches)
        if proof and proof.unchecked:
            detail += f"; not checked: {proof.unchecked}"
        return Screening(
            outcome="checked" if proof and not proof.unchecked else "compiled", detail=detail, rank=rank
        )

    def _finished(self, proof: Proof) -> Proof:
        with self._workers.runner() as worker:
            return self._prover.finish(proof, worker)

    def _confirm(self, variant: Variant, rival: Variant | None, save: Save, may_drop: bool = True) -> Verdict:
        compiled = self._compile(
            Proof(variant).overlay, self.baseline.cases, reads_ir=not variant.is_mechanical
        )
        proof = self._prover.of_a_patch(variant)
        if proof.variant != variant:
            self._compile(proof.overlay, self.baseline.cases)
        if self._workers.measured:
            proof, verdict = self._measured(proof, Proof(rival).overlay if rival else {}, save)
        else:
            proof = self._finished(proof)
            verdict = self._unmeasured(proof, compiled)
        if may_drop and not rival and (fewer := self._without_losses(variant, verdict)):
            again = self._confirm(fewer, None, save, may_drop=False)
            dropped = f"The shipped code stays on the calls where the variant lost. {verdict.detail}"
            return again.model_copy(update={"remarks": (*again.remarks, dropped)})
        return self._described(verdict, proof, compiled)

    def _without_losses(self, variant: Variant, verdict: Verdict) -> Variant | None:
        """A loss on some rows of a guard is no reason to give up the gain on the others."""
        if verdict.decision != "slower" or not variant.guard or variant.is_supplied:
            return None
        lost = {case.name for case in verdict.cases if losing(case, self.floor)}
        rows = [row for row in variant.guard.rows if lost.isdisjoint(row.cases)]
        return with_rows(variant, rows) if rows and len(rows) < len(variant.guard.rows) else None

    def _described(self, verdict: Verdict, proof: Proof, compiled: Sequence[Compiled]) -> Verdict:
        variant, unrun = proof.variant, self._prover.unrun(proof)
        if unrun and not variant.is_supplied:  # `verify` asks the patch's other kernels too.
            raise UnprovedError(f"it {unrun[0]}, which no call runs")
        if variant.guard:
            remarks = describe_guard(variant.guard)
        else:
            remarks = list(proof.rows) or [UNGUARDED.format(count=len(proof.answers))]
            remarks += limits.shorter_grids(proof.answers, self._prover.examiner)
        if compiled:
            remarks += limits.narrower_offsets(
                self.baseline.cases[0].wide_products, compiled[0].wide_products
            )
        bitwise = all(each.checked.is_exact for each in proof.answers) if verdict.checked else None
        if verdict.checked:
            remarks.append(
                f"Its results are the original's {'bit for bit' if bitwise else 'within rounding'}."
            )
        found = {
            "variant": variant,
            "domain": variant.guard.domains if variant.guard else (),
            "bitwise": bitwise,
            "remarks": tuple(remarks),
            "unrun": None if unrun is None else tuple(unrun),
        }
        return verdict.model_copy(update=found)

    def _compile(
        self, overlay: Overlay, cases: Sequence[BaseCase], is_hasty: bool = False, reads_ir: bool = False
    ) -> list[Compiled]:
        """With a GPU, this fills the cache, so that the GPU never waits for the compiler."""
        usual_s = self._limit(max(each.compile_s for each in self.baseline.cases)) / (2 if is_hasty else 1)

        def compile_one(base: BaseCase) -> Compiled | None:
            limit_s = self._workers.build_limit_s if base.case.callee.kind == "native" else usual_s
            try:
                with self._workers.compiler() as worker:
                    if is_hasty and base.case.callee.is_triton:
                        worker.preload(base.case)  # Its imports are no fault of this variant.
                        limit_s = min(limit_s, compile_limit(self._compiles_s))
                    compiled = worker.ask(Compile(base.case, overlay, Trial(), reads_ir), Compiled, limit_s)
                    self._compiles_s.append(worker.last_duration_s)
            except TooSlowError:
                raise UnfitError(f"it takes over {limit_s:.0f} s to compile") from None
            except WorkerError as error:
                if error.failure is Failure.MISCONDUCT:
                    raise WrongError(str(error)) from None
                if error.failure is Failure.STALE_BUILD:
                    raise UnprovedError(str(error)) from None
                # It may need the device, for a stream say, and then the device has the last word.
                if self._workers.measured and error.failure is not Failure.COMPILATION:
                    return None
                raise
            changed = [launch for launch in compiled.launches if launch not in base.resources]
            spills = sum(each.spills for each in base.resources) + TOLERABLE_SPILLS if is_hasty else math.inf
            require_fit(changed, self._workers.target, spills if self._workers.measured else 0)
            return compiled

        possible = [each for each in cases if each.resources or not each.case.callee.is_triton]
        # A search keeps the compilers busy by itself, and one library is built once.
        if is_hasty or not self._workers.measured or not cases[0].case.callee.is_triton:
            return list(filter(None, map(compile_one, possible)))
        return list(filter(None, self._prover.examiner.in_parallel(compile_one, possible)))

    def _measured(self, proof: Proof, rival: Overlay, save: Save) -> tuple[Proof, Verdict]:
        cases, examiner = self.baseline.cases, self._prover.examiner
        refills = [bool(examiner.survey(each.case, examiner.refilling)) for each in cases]
        with self._workers.fresh_runner([each.case for each in cases]) as worker:
            proof = self._prover.finish(proof, worker)
            timed = [
                self._timer.time(worker, each, (rival, rival, proof.overlay), CONFIRMING, refill)
                for each, refill in zip(cases, refills, strict=True)
            ]
        evidence = [
            evidence_of(base, measured, _is_served(proof.variant, base.case))
            for base, measured in zip(cases, timed, strict=True)
        ]
        save("samples.json", self._timer.samples(evidence))
        warnings = sorted(examiner.waived)
        if (stalled := max(each.stalled for each in timed)) > STALLED:
            warnings.append(
                f"Something else was using the GPU: it took {stalled:.0%} of the time during a measurement."
            )
        return proof, decide(evidence, self.floor).model_copy(update={"warnings": tuple(warnings)})

    def _unmeasured(self, proof: Proof, compiled: Sequence[Compiled]) -> Verdict:
        reason, first = proof.unchecked, self.baseline.cases[0]
        target = f"Compiled for {self._workers.target.arch}"
        if first.case.callee.is_triton or first.case.callee.chain:
            state = f"{target} and {f'not checked: {reason}' if reason else 'checked in the interpreter'}"
        elif first.case.launch.entry and first.case.launch.entry.library.has_device_code:
            state = f"{target} and not checked"
            if compiled[0].launches:
                state += (
                    f". It needs {needs(compiled[0].launches)}, and the original {needs(first.resources)}"
                )
        else:
            state = f"Not checked: {reason}" if reason else "Checked on the CPU"
        detail = f"{state}. It has not been timed, and may be slower."
        results = tuple(
            CaseResult(name=each.case.name, shapes=shapes_of(each.case), calls=round(each.case.calls, 1))
            for each in self.baseline.cases
        )
        return Verdict(decision="unmeasured", detail=detail, checked=not reason, cases=results)

    def _running_limit(self) -> float:
        if not self._workers.measured:
            return self._limit(self._settings.patience_s)
        return self._limit(max(each.check_s + each.compile_s for each in self.baseline.cases))

    def _limit(self, original_s: float) -> float:
        return self._settings.patience_s + SLOWER_THAN_ORIGINAL * original_s


def _is_served(variant: Variant, case: Case) -> bool:
    guard = variant.guard
    return not guard or not guard.chain or any(chains.serves(domain, case) for domain in guard.domains)
