"""Judges the variants of one kernel. Nothing else produces numbers."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from hyperloom.judge import scope
from hyperloom.judge.baseline import usable_baseline
from hyperloom.judge.confirmation import Confirmer, Save
from hyperloom.judge.decision import burden_on_the_host
from hyperloom.judge.domains.patterns import exact_domain
from hyperloom.judge.fit import needs, promise
from hyperloom.judge.instruments import Instruments
from hyperloom.judge.journal import Journal
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.pool.process import WorkerError
from hyperloom.judge.proof import Proof
from hyperloom.judge.refusals import (
    REFUSALS,
    UnprovedError,
    WrongError,
    screened,
    screening_of,
    verdict_of,
)
from hyperloom.judge.statistics import speedup, typical
from hyperloom.judge.timing import QUICK, THOROUGH
from hyperloom.patches.diff import PatchError, overlay_with
from hyperloom.patches.guards.guarding import as_guarded_copy
from hyperloom.records.domain import GuardRow
from hyperloom.records.judging import (
    Attempt,
    BaseCase,
    Baseline,
    Recording,
    Screening,
    Variant,
    Verdict,
)
from hyperloom.records.run import Conditions
from hyperloom.runtime.requests import (
    ChainForm,
    Compiled,
    Overlay,
    Picked,
    ReadSettings,
    SettingsRead,
    TraceChain,
)
from hyperloom.runtime.wire import Case, Host
from hyperloom.settings import Settings
from hyperloom.store.recorded_calls import open_calls
from hyperloom.store.run_folder import RunFolder

BYTES_TIMED_TOGETHER = 8 << 30
TO_BE_TIMED = Screening(outcome="checked")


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
        self.recording, self.baseline, self._workers = recording, baseline, workers
        self.journal, self._on_attempt = journal, on_attempt
        self.floor = settings.noise_floor
        self._compiling: dict[str, threading.Lock] = {}
        self.tools = Instruments(recording, baseline, workers, settings.patience_s)

    @classmethod
    @contextlib.contextmanager
    def start(
        cls, host: Host, recording: Recording, conditions: Conditions, settings: Settings, journal: Journal
    ) -> Iterator["Session"]:
        """With workers of its own, on which it tries the original anew."""
        with (
            tempfile.TemporaryDirectory(prefix="hyperloom-", ignore_cleanup_errors=True) as scratch,
            contextlib.closing(Workers(host, conditions, settings, journal.run, Path(scratch))) as workers,
        ):
            yield cls(recording, usable_baseline(recording, workers), workers, settings, journal)

    @classmethod
    def open(cls, run: RunFolder, kernel: str, settings: Settings) -> AbstractContextManager["Session"]:
        """On the calls that a finished run recorded, with no new start of its workload."""
        conditions, (folder, host, recording) = run.load().conditions, open_calls(run, kernel)
        assert conditions
        return cls.start(host, recording, conditions, settings, Journal(run, folder))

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
        return self._workers.ask(TraceChain(case, may_broadcast), ChainForm, self.tools.running_limit())

    def settings_of(self, case: Case, expressions: tuple[str, ...]) -> SettingsRead:
        """As variants meet them."""
        with contextlib.suppress(WorkerError):
            return self._workers.ask(
                ReadSettings(case, expressions), SettingsRead, self.tools.running_limit()
            )
        return SettingsRead({}, expressions)

    def picked(self, case: Case, overlay: Overlay) -> tuple[Picked, ...]:
        """The configs that a chooser's table gives to all token counts."""
        return self.tools.prover.tables.picked(case, overlay)

    def host_times(self, variant: Variant, base: BaseCase) -> tuple[float, ...]:
        """What a call of a chain costs the host, as it ships and fused. Like a rank, it proves nothing."""

        def time() -> tuple[float, ...]:
            with self._workers.runner() as worker:
                return self.tools.timer.time(worker, base, ({}, overlay_with(variant)), THOROUGH).host_us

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
            return self._workers.surviving(
                lambda: Confirmer(self.tools, self.floor).confirm(variant, rival, save)
            )
        except REFUSALS as error:
            return verdict_of(error)

    def fault_in_company(
        self, variant: Variant, others: Sequence[Variant], is_thorough: bool
    ) -> Verdict | None:
        """Checks this kernel's calls in the files as `apply` writes them for all these patches."""
        try:
            overlay = overlay_with(variant, *others)
            self._workers.surviving(lambda: self.tools.prover.in_company(variant, overlay, is_thorough))
        except REFUSALS as error:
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
        found = self._workers.in_parallel(
            lambda variant: screened(lambda: self._ready(variant, cases, thorough)), variants
        )
        ready = [place for place, screening in enumerate(found) if screening is TO_BE_TIMED]
        # Each side of a timing keeps results of its own on the GPU.
        together = max(1, BYTES_TIMED_TOGETHER // (1 + max(base.case.size for base in cases)))
        batches = [ready[start : start + together] for start in range(0, len(ready), together)]
        for batch in batches:
            overlays = [overlay_with(variants[place]) for place in batch]
            try:
                with self._workers.runner() as worker:
                    ratios = self.tools.timer.ratios(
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
            compiled = self.tools.compile(
                overlay_with(variant), cases, is_hasty=not thorough and self._workers.measured
            )
        names = [each.case.name for each in cases]
        if not self._workers.measured:
            proof = self.tools.finished(self.tools.prover.values_only(variant, names)) if thorough else None
            return self._untimed(compiled, proof)
        self.tools.finished(self.tools.prover.indices_only(variant, names, thorough))
        return TO_BE_TIMED

    def _check(self, draft: Variant, objection: str | None) -> Screening:
        if objection := objection or next(
            (f"it {each}" for each in scope.objections(draft, [self.recording], True)), None
        ):
            raise PatchError(objection)
        cases = self.baseline.cases
        compiled = self.tools.compile(overlay_with(draft), cases)
        proof = self.tools.finished(self.tools.prover.of_a_draft(draft))
        if unrun := self.tools.prover.unrun(proof):
            raise UnprovedError(f"it {unrun[0]}, which no call runs")
        self.guarded(draft)  # What cannot be guarded cannot be offered, and its author should know now.
        if not self._workers.measured:
            return self._untimed(compiled, proof)
        with self._workers.runner() as worker:
            arms: tuple[Overlay, ...] = ({}, proof.overlay)
            measured = [self.tools.timer.time(worker, each, arms, THOROUGH, with_host=True) for each in cases]
        timed = [each.samples_us for each in measured]
        for each, (original, edited) in zip(measured, timed, strict=True):
            if burden := burden_on_the_host(
                each.host_us[0], each.host_us[1], typical(original) - typical(edited)
            ):
                raise UnprovedError(f"it {burden}")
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
