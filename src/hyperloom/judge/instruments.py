"""What ranking and confirming both work with: the compilers, the prover, the timer and their patience."""

import math
from collections.abc import Sequence

from hyperloom.judge.fit import compile_limit, require_fit
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.pool.process import TooSlowError, WorkerError
from hyperloom.judge.proof import Proof, Prover
from hyperloom.judge.refusals import UnfitError, UnprovedError, WrongError
from hyperloom.judge.timing import Timer
from hyperloom.records.judging import (
    BaseCase,
    Baseline,
    Recording,
)
from hyperloom.runtime.requests import (
    Compile,
    Compiled,
    Failure,
    Overlay,
    Trial,
)

SLOWER_THAN_ORIGINAL = 8
"""A step may take this many times as long as it took the original, on top of the patience setting."""
TOLERABLE_SPILLS = 128
"""The fastest config often spills a few registers. None that spills many is worth timing."""


class Instruments:
    def __init__(self, recording: Recording, baseline: Baseline, workers: Workers, patience_s: float) -> None:
        self.baseline, self.workers, self._patience_s = baseline, workers, patience_s
        self._compiles_s: list[float] = []
        self.prover = Prover(recording, baseline, workers, self.running_limit)
        self.timer = Timer(
            baseline.method or "graph", lambda seconds: self.running_limit() + self._limit(seconds)
        )

    def compile(
        self, overlay: Overlay, cases: Sequence[BaseCase], is_hasty: bool = False, reads_ir: bool = False
    ) -> list[Compiled]:
        """With a GPU, this fills the cache, so that the GPU never waits for the compiler."""
        usual_s = self._limit(max(each.compile_s for each in self.baseline.cases)) / (2 if is_hasty else 1)

        def compile_one(base: BaseCase) -> Compiled | None:
            limit_s = self.workers.build_limit_s if base.case.callee.kind == "native" else usual_s
            try:
                with self.workers.compiler() as worker:
                    if base.case.callee.is_triton:
                        worker.preload(base.case)  # Its imports are no fault of this variant.
                        limit_s = min(limit_s, compile_limit(self._compiles_s)) if is_hasty else limit_s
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
                if self.workers.measured and error.failure is not Failure.COMPILATION:
                    return None
                raise
            changed = [launch for launch in compiled.launches if launch not in base.resources]
            spills = sum(each.spills for each in base.resources) + TOLERABLE_SPILLS if is_hasty else math.inf
            require_fit(changed, self.workers.target, spills if self.workers.measured else 0)
            return compiled

        possible = [each for each in cases if each.resources or not each.case.callee.is_triton]
        # A search keeps the compilers busy by itself, and one library is built once.
        if is_hasty or not self.workers.measured or not cases[0].case.callee.is_triton:
            return list(filter(None, map(compile_one, possible)))
        return list(filter(None, self.workers.in_parallel(compile_one, possible)))

    def finished(self, proof: Proof) -> Proof:
        with self.workers.runner() as worker:
            return self.prover.finish(proof, worker)

    def running_limit(self) -> float:
        if not self.workers.measured:
            return self._limit(self._patience_s)
        return self._limit(max(each.check_s + each.compile_s for each in self.baseline.cases))

    def _limit(self, original_s: float) -> float:
        return self._patience_s + SLOWER_THAN_ORIGINAL * original_s
