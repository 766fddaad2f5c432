"""Judges the variants of one kernel. Nothing else produces numbers."""

import json
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

from hyperloom.judge.baseline import shapes_of
from hyperloom.judge.decision import decide, noise_of
from hyperloom.judge.guards import overlay_of
from hyperloom.judge.statistics import Blocks, shuffled_blocks, speedup, typical
from hyperloom.judge.unmeasured import UnfitError, WrongError, interpret, promise, require_fit
from hyperloom.judge.worker import TooSlowError, Worker, WorkerError
from hyperloom.judge.workers import Workers
from hyperloom.patches.diff import Patched, PatchError, apply_diff
from hyperloom.records.judging import Attempt, BaseCase, Baseline, CaseResult, Variant, Verdict
from hyperloom.runtime.requests import (
    Check,
    Checked,
    Compile,
    Compiled,
    Measure,
    Measured,
    Overlay,
    Resources,
)
from hyperloom.settings import Settings

QUICK, THOROUGH, CONFIRMING = (2, 3), (10, 3), (30, 5)
"""Blocks, and repeats in each. Fixed beforehand: sampling until a result looks good would find one."""
SLOWER_THAN_ORIGINAL = 8
"""A step may take this many times as long as it took the original, on top of the patience setting."""


class UnprovedError(Exception):
    pass


class Judge:
    def __init__(
        self,
        baseline: Baseline,
        workers: Workers,
        settings: Settings,
        save: Callable[[str, str], str],
        on_attempt: Callable[[Attempt], None] = lambda attempt: None,
    ) -> None:
        """`save(name, text)` stores a file in the kernel's folder and returns its path in the run."""
        self.baseline, self._workers, self._settings = baseline, workers, settings
        self._save, self._on_attempt = save, on_attempt
        self.attempts: list[Attempt] = []
        self._started = 0
        self._lock = threading.Lock()

    def screen(self, variant: Variant, cases: Sequence[BaseCase], thorough: bool = False) -> Attempt:
        """A search's look at a variant. Safe to call from many threads."""
        with self._lock:
            self._started += 1
            patch = self._save(f"attempts/{self._started:04}.patch", variant.diff)
        found: dict[str, Any]
        try:
            found = self._screen(apply_diff(variant.diff, variant.root), cases, thorough)
        except WrongError as error:
            found = {"outcome": "wrong", "detail": str(error)}
        except (UnfitError, UnprovedError) as error:
            found = {"outcome": "dropped", "detail": str(error)}
        except (WorkerError, PatchError) as error:
            found = {"outcome": "failed", "detail": str(error)}
        attempt = Attempt(backend=variant.backend, summary=variant.summary, patch=patch, **found)
        with self._lock:
            self.attempts.append(attempt)
            self._on_attempt(attempt)
        return attempt

    def confirm(self, variant: Variant) -> Verdict:
        """The decision, on every case."""
        try:
            files = apply_diff(variant.diff, variant.root)
            self._compile(overlay_of(files), self.baseline.cases)
            return (
                self._measure_afresh(overlay_of(files)) if self._workers.measured else self._unmeasured(files)
            )
        except WrongError as error:
            return Verdict(decision="wrong", detail=f"The variant is wrong: {error}.")
        except UnprovedError as error:
            return Verdict(decision="inconclusive", detail=f"Nothing is proved: {error}.")
        except (UnfitError, WorkerError, PatchError) as error:
            return Verdict(decision="failed", detail=f"The variant failed: {error}")

    def _screen(self, files: list[Patched], cases: Sequence[BaseCase], thorough: bool) -> dict[str, Any]:
        overlay = overlay_of(files)
        resources = self._compile(overlay, cases)
        if self._workers.measured:
            with self._workers.runner() as worker:
                self._check(worker, overlay, cases)
                timed = [
                    self._time(worker, each, ({}, overlay), THOROUGH if thorough else QUICK) for each in cases
                ]
            ratio = speedup([each.case.calls for each in cases], *zip(*timed, strict=True)).estimate
            return {"outcome": "timed", "speedup": ratio, "rank": ratio}
        rank = sum(promise(each, self._workers.target) for each in resources) / len(resources)
        used = resources[0][-1]
        detail = f"{used.registers} registers, {used.shared_memory} bytes of LDS or shared memory"
        if not thorough:
            return {"outcome": "compiled", "detail": detail, "rank": rank}
        if reason := self._interpret(files, cases):
            return {"outcome": "compiled", "detail": f"{detail}; not checked: {reason}", "rank": rank}
        return {"outcome": "checked", "detail": detail, "rank": rank}

    def _compile(self, overlay: Overlay, cases: Sequence[BaseCase]) -> list[tuple[Resources, ...]]:
        """With a GPU, this fills the cache, so that the GPU never waits for the compiler."""
        compiled = []
        limit_s = self._limit(max(each.compile_s for each in self.baseline.cases))
        for each in cases:
            if each.resources:
                try:
                    with self._workers.compiler() as worker:
                        launches = worker.ask(Compile(each.case, overlay), Compiled, limit_s).launches
                except TooSlowError:
                    raise UnfitError(f"it takes over {limit_s:.0f} s to compile") from None
                changed = [launch for launch in launches if launch not in each.resources]
                require_fit(changed, self._workers.target, math.inf if self._workers.measured else 0)
                if not launches:
                    raise UnprovedError("it launches no Triton kernel")
                compiled.append(launches)
        return compiled

    def _check(self, worker: Worker, overlay: Overlay, cases: Sequence[BaseCase]) -> None:
        changes = set()
        for each in cases:
            checked = worker.ask(Check(each.case, overlay), Checked, self._running_limit)
            if checked.mismatch:
                raise WrongError(f"on {shapes_of(each.case)}, {checked.mismatch}")
            changes.add(checked.change)
        if changes == {"none"}:
            raise UnprovedError("the changed launch did not run on any case")

    def _time(
        self, worker: Worker, base: BaseCase, arms: tuple[Overlay, ...], effort: tuple[int, int]
    ) -> Sequence[Blocks]:
        blocks, repeats = effort
        request = Measure(
            base.case, arms, shuffled_blocks(len(arms), blocks), repeats, self.baseline.method or "graph"
        )
        expected_s = len(arms) * blocks * repeats * (base.time_us or 0) / 1e6
        return worker.ask(request, Measured, self._running_limit + self._limit(expected_s)).samples_us

    def _measure_afresh(self, overlay: Overlay) -> Verdict:
        cases = self.baseline.cases
        with self._workers.fresh_runner(max(each.case.size for each in cases)) as worker:
            self._check(worker, overlay, cases)
            timed = [self._time(worker, each, ({}, {}, overlay), CONFIRMING) for each in cases]
        arms = ("original", "original_again", "variant")
        samples = {
            each.case.name: dict(zip(arms, one, strict=True)) for each, one in zip(cases, timed, strict=True)
        }
        self._save(
            "samples.json", json.dumps({"schema_version": 1, "method": self.baseline.method, "us": samples})
        )
        calls, (original, again, variant) = [each.case.calls for each in cases], zip(*timed, strict=True)
        results = tuple(
            _result(each).model_copy(
                update={
                    "original_us": typical(old),
                    "variant_us": typical(new),
                    "speedup": speedup([1], [old], [new]),
                }
            )
            for each, old, new in zip(cases, original, variant, strict=True)
        )
        overall, noise = speedup(calls, original, variant), noise_of(speedup(calls, original, again))
        decision, detail = decide(overall, noise, results, self._settings.noise_floor)
        return Verdict(
            decision=decision, detail=detail, speedup=overall, noise=noise, checked=True, cases=results
        )

    def _unmeasured(self, files: list[Patched]) -> Verdict:
        reason = self._interpret(files, self.baseline.cases)
        check = f"not checked: {reason}" if reason else "checked in the interpreter"
        detail = (
            f"Compiled for {self._workers.target.arch} and {check}. It has not been timed, and may be slower."
        )
        results = tuple(map(_result, self.baseline.cases))
        return Verdict(decision="unmeasured", detail=detail, checked=not reason, cases=results)

    def _interpret(self, files: list[Patched], cases: Sequence[BaseCase]) -> str | None:
        small = self.baseline.small_cases
        with self._workers.runner() as worker:
            return interpret(files, small or [each.case for each in cases], bool(small), worker)

    @property
    def _running_limit(self) -> float:
        return self._limit(max(each.check_s for each in self.baseline.cases))

    def _limit(self, original_s: float) -> float:
        return self._settings.patience_s + SLOWER_THAN_ORIGINAL * original_s


def _result(base: BaseCase) -> CaseResult:
    return CaseResult(name=base.case.name, shapes=shapes_of(base.case), calls=round(base.case.calls, 1))
