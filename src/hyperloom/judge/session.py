"""Judges the variants of one kernel. Nothing else produces numbers."""

import json
import math
import secrets
from collections.abc import Callable, Sequence

from hyperloom.judge.baseline import shapes_of
from hyperloom.judge.decision import Evidence, decide
from hyperloom.judge.examiner import Examiner, Question
from hyperloom.judge.fit import needs, promise, require_fit
from hyperloom.judge.guards import overlay_of
from hyperloom.judge.interpreted import interpret
from hyperloom.judge.journal import Journal
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.pool.process import TooSlowError, Worker, WorkerError
from hyperloom.judge.refusals import NotRunError, UnfitError, UnprovedError, WrongError
from hyperloom.judge.statistics import shuffled_blocks, speedup, typical
from hyperloom.patches.diff import Patched, PatchError, apply_diff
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
from hyperloom.runtime.requests import Compile, Compiled, Measure, Measured, Overlay, Resources, Trial
from hyperloom.settings import Settings

QUICK, THOROUGH, CONFIRMING = (2, 3), (10, 3), (30, 3)
"""Blocks, and repeats in each. Fixed beforehand: sampling until a result looks good would find one."""
SLOWER_THAN_ORIGINAL = 8
"""A step may take this many times as long as it took the original, on top of the patience setting."""
SHORT_CALL_US, SHORT_CALL_GRAPHS = 50, 10
"""Two graphs of one call differ by up to 0.3 us, which is more than the floor of a short one."""
STALLED = 0.2
HOPELESS = 0.7
TOLERABLE_SPILLS = 128
"""The fastest config often spills a few registers. None that spills many is worth timing."""


class Session:
    def __init__(
        self,
        recording: Recording,
        baseline: Baseline,
        workers: Workers,
        settings: Settings,
        save: Callable[[str, str], str],
        journal: Journal,
        on_attempt: Callable[[Attempt], None] = lambda attempt: None,
    ) -> None:
        """`save(name, text)` stores a file in the kernel's folder and returns its path in the run."""
        self.recording, self.baseline, self._workers, self._settings = recording, baseline, workers, settings
        self._save, self.journal, self._on_attempt = save, journal, on_attempt
        self._examiner = Examiner(workers, lambda: self._running_limit)

    @property
    def attempts(self) -> list[Attempt]:
        return [each.whole for each in list(self.journal.entries)]

    def screen(
        self, variant: Variant, cases: Sequence[BaseCase], thorough: bool = False, to_beat: float = 0
    ) -> Attempt:
        """A search's look at a variant, cut short if it is far from `to_beat`. Thread-safe."""
        manner = [each.case.name for each in cases], thorough
        return self._attempt(variant, manner, lambda files: self._screen(files, cases, thorough, to_beat))

    def vet(self, variant: Variant, objection: str | None = None) -> Attempt:
        """A closer look, for free-form code: every case, and all but the held-back inputs. Thread-safe."""

        def look(files: list[Patched]) -> Screening:
            if objection:
                raise PatchError(objection)
            if not self._workers.measured:
                return self._screen(files, self.baseline.cases, thorough=True, to_beat=0)
            overlay, cases = overlay_of(files), self.baseline.cases
            self._compile(overlay, cases)
            unseen = self._examiner.unseen([each.case for each in cases], (), overlay)
            with self._workers.runner() as worker:
                self._check(worker, overlay, cases, unseen)
                timed = [self._time(worker, each, ({}, overlay), THOROUGH).samples_us for each in cases]
            ratio = speedup([each.case.calls for each in cases], *zip(*timed, strict=True)).estimate
            times = tuple(typical(samples) for _, samples in timed)
            return Screening(outcome="timed", speedup=ratio, rank=ratio, times_us=times)

        return self._attempt(variant, None, look)

    def confirm(self, variant: Variant, rival: Variant | None = None) -> Verdict:
        """The decision, on every case and on inputs that no search met. A `rival` is timed as original."""
        return self._workers.surviving(lambda: self._confirm(variant, rival))

    def _confirm(self, variant: Variant, rival: Variant | None) -> Verdict:
        try:
            files = apply_diff(variant.diff, variant.root)
            resources = self._compile(overlay_of(files), self.baseline.cases)
            if not self._workers.measured:
                return self._unmeasured(files, next(iter(resources), ()))
            return self._measured(
                overlay_of(files), overlay_of(apply_diff(rival.diff, rival.root)) if rival else {}
            )
        except WrongError as error:
            return Verdict(decision="wrong", detail=f"The variant is wrong: {error}.")
        except UnprovedError as error:
            is_untouched = isinstance(error, NotRunError)
            return Verdict(
                decision="inconclusive", detail=f"Nothing is proved: {error}.", untouched=is_untouched
            )
        except (UnfitError, WorkerError, PatchError) as error:
            return Verdict(decision="failed", detail=f"The variant failed: {error}")

    def _attempt(
        self, variant: Variant, manner: object, look: Callable[[list[Patched]], Screening]
    ) -> Attempt:
        """`manner` is None for a vetting."""
        question = self.journal.question(variant, manner)
        if known := self.journal.recall(question):
            return known
        patch = self.journal.begin(variant)
        try:
            found = self._workers.surviving(lambda: look(apply_diff(variant.diff, variant.root)))
        except WrongError as error:
            found = Screening(outcome="wrong", detail=str(error))
        except (UnfitError, UnprovedError) as error:
            found = Screening(outcome="dropped", detail=str(error))
        except (WorkerError, PatchError) as error:
            found = Screening(outcome="failed", detail=str(error))
        attempt = Attempt(backend=variant.backend, summary=variant.summary, patch=patch, **dict(found))
        self.journal.finish(question, attempt, manner is None)
        self._on_attempt(attempt)
        return attempt

    def _screen(
        self, files: list[Patched], cases: Sequence[BaseCase], thorough: bool, to_beat: float
    ) -> Screening:
        overlay = overlay_of(files)
        resources = self._compile(overlay, cases, is_hasty=not thorough and self._workers.measured)
        if self._workers.measured:
            with self._workers.runner() as worker:
                self._check(worker, overlay, cases)
                timed = []
                for count, base in enumerate(cases, 1):
                    timed.append(
                        self._time(worker, base, ({}, overlay), THOROUGH if thorough else QUICK).samples_us
                    )
                    ratio = speedup(
                        [each.case.calls for each in cases[:count]], *zip(*timed, strict=True)
                    ).estimate
                    if ratio < HOPELESS * to_beat:
                        break
            return Screening(outcome="timed", speedup=ratio, rank=ratio)
        rank = sum(promise(each, self._workers.target) for each in resources) / len(resources)
        detail = needs(resources[0])
        if not thorough:
            return Screening(outcome="compiled", detail=detail, rank=rank)
        if reason := self._interpret(files, cases):
            return Screening(outcome="compiled", detail=f"{detail}; not checked: {reason}", rank=rank)
        return Screening(outcome="checked", detail=detail, rank=rank)

    def _compile(
        self, overlay: Overlay, cases: Sequence[BaseCase], is_hasty: bool = False
    ) -> list[tuple[Resources, ...]]:
        """With a GPU, this fills the cache, so that the GPU never waits for the compiler."""
        compiled = []
        limit_s = self._limit(max(each.compile_s for each in self.baseline.cases)) / (2 if is_hasty else 1)
        for each in (each for each in cases if each.resources or not each.case.launch.is_triton):
            limit_s = self._workers.build_limit_s if each.case.launch.entry else limit_s
            try:
                with self._workers.compiler() as worker:
                    launches = worker.ask(Compile(each.case, overlay, Trial()), Compiled, limit_s).launches
            except TooSlowError:
                raise UnfitError(f"it takes over {limit_s:.0f} s to compile") from None
            except WorkerError as error:
                if error.kind == "MisconductError":
                    raise WrongError(str(error)) from None
                if error.kind == "StaleError":
                    raise UnprovedError(str(error)) from None
                # It may need the device, for a stream say, and then the device has the last word.
                if self._workers.measured and error.kind not in ("CompilationError", "SyntaxError"):
                    continue
                raise
            changed = [launch for launch in launches if launch not in each.resources]
            spills = (
                sum(launch.spills for launch in each.resources) + TOLERABLE_SPILLS if is_hasty else math.inf
            )
            require_fit(changed, self._workers.target, spills if self._workers.measured else 0)
            compiled.append(launches)
        return compiled

    def _check(
        self, worker: Worker, overlay: Overlay, cases: Sequence[BaseCase], unseen: Sequence[Question] = ()
    ) -> None:
        changes = self._examiner.examine(worker, overlay, [(each.case, each.trial) for each in cases])
        self._examiner.examine(worker, overlay, unseen)
        if changes == {"none"}:
            raise NotRunError

    def _time(
        self,
        worker: Worker,
        base: BaseCase,
        arms: tuple[Overlay, ...],
        effort: tuple[int, int],
        seed: int | None = None,
    ) -> Measured:
        blocks, repeats = effort
        order, method = shuffled_blocks(len(arms), blocks), self.baseline.method or "graph"
        is_final = effort == CONFIRMING
        graphs = SHORT_CALL_GRAPHS if is_final and (base.time_us or 0) < SHORT_CALL_US else 1
        request = Measure(base.case, arms, order, repeats, method, is_final, seed, graphs)
        expected_s = len(arms) * blocks * repeats * (base.time_us or 0) / 1e6
        try:
            measured = worker.ask(request, Measured, self._running_limit + self._limit(expected_s))
        except WorkerError as error:
            raise WrongError(str(error)) if error.kind == "MisconductError" else error from None
        if measured.mismatch:
            raise WrongError(f"on {shapes_of(base.case)}, {measured.mismatch}")
        return measured

    def _measured(self, overlay: Overlay, rival: Overlay) -> Verdict:
        cases, examiner = self.baseline.cases, self._examiner
        unseen = examiner.unseen([each.case for each in cases], self.recording.held_back, overlay)
        seeds = [
            secrets.randbits(31) if examiner.accepts(each.case, examiner.refilling) else None
            for each in cases
        ]
        with self._workers.fresh_runner([each.case for each in cases]) as worker:
            self._check(worker, overlay, cases, unseen)
            timed = [
                self._time(worker, each, (rival, rival, overlay), CONFIRMING, seed)
                for each, seed in zip(cases, seeds, strict=True)
            ]
        evidence = list(map(_evidence, cases, timed))
        samples = {
            "schema_version": 1,
            "method": self.baseline.method,
            "cases": [each.model_dump() for each in evidence],
        }
        self._save("samples.json", json.dumps(samples))
        verdict = decide(evidence, self._settings.noise_floor)
        warnings = sorted(examiner.waived)
        if (stalled := max(each.stalled for each in timed)) > STALLED:
            warnings.append(
                f"Something else was using the GPU: it took {stalled:.0%} of the time during a measurement."
            )
        return verdict.model_copy(update={"warnings": tuple(warnings)})

    def _unmeasured(self, files: list[Patched], resources: Sequence[Resources]) -> Verdict:
        reason, first = self._interpret(files, self.baseline.cases), self.baseline.cases[0]
        compiled = f"Compiled for {self._workers.target.arch}"
        if first.case.launch.is_triton:
            state = f"{compiled} and {f'not checked: {reason}' if reason else 'checked in the interpreter'}"
        elif first.case.launch.entry and first.case.launch.entry.library.has_device_code:
            needed = f". It needs {needs(resources)}, and the original {needs(first.resources)}"
            state = f"{compiled} and not checked{needed * bool(resources)}"
        else:
            state = f"Not checked: {reason}" if reason else "Checked on the CPU"
        detail = f"{state}. It has not been timed, and may be slower."
        results = tuple(
            CaseResult(name=each.case.name, shapes=shapes_of(each.case), calls=round(each.case.calls, 1))
            for each in self.baseline.cases
        )
        return Verdict(decision="unmeasured", detail=detail, checked=not reason, cases=results)

    def _interpret(self, files: list[Patched], cases: Sequence[BaseCase]) -> str | None:
        return interpret(files, [each.case for each in cases], self.recording, self._examiner, self._workers)

    @property
    def _running_limit(self) -> float:
        if not self._workers.measured:
            return self._limit(self._settings.patience_s)
        return self._limit(max(each.check_s + each.compile_s for each in self.baseline.cases))

    def _limit(self, original_s: float) -> float:
        return self._settings.patience_s + SLOWER_THAN_ORIGINAL * original_s


def _evidence(base: BaseCase, measured: Measured) -> Evidence:
    original, again, variant = measured.samples_us
    return Evidence(
        name=base.case.name,
        shapes=shapes_of(base.case),
        calls=base.case.calls,
        original=original,
        original_again=again,
        variant=variant,
        original_host_us=measured.host_us[0],
        variant_host_us=measured.host_us[2],
        bound_us=base.bound_us,
    )
