"""From a finalist to its verdict."""

from collections.abc import Callable, Sequence

from hyperloom.judge import limits
from hyperloom.judge.baseline import shapes_of
from hyperloom.judge.decision import decide, losing
from hyperloom.judge.domains import chains
from hyperloom.judge.domains.description import UNGUARDED, describe_guard
from hyperloom.judge.fit import needs
from hyperloom.judge.instruments import Instruments
from hyperloom.judge.proof import Proof
from hyperloom.judge.refusals import UnprovedError
from hyperloom.judge.timing import CONFIRMING, evidence_of
from hyperloom.patches.diff import overlay_with
from hyperloom.patches.guards.guarding import with_rows
from hyperloom.records.judging import (
    CaseResult,
    Variant,
    Verdict,
)
from hyperloom.runtime.requests import (
    Compiled,
    Overlay,
)
from hyperloom.runtime.wire import Case

STALLED = 0.2
Save = Callable[[str, str], object]
"""Stores a text under a name, in the kernel's folder."""


class Confirmer:
    def __init__(self, tools: Instruments, floor: float) -> None:
        self._tools, self._baseline, self._workers, self._floor = tools, tools.baseline, tools.workers, floor

    def confirm(self, variant: Variant, rival: Variant | None, save: Save, may_drop: bool = True) -> Verdict:
        compiled = self._tools.compile(
            overlay_with(variant), self._baseline.cases, reads_ir=not variant.is_mechanical
        )
        proof = self._tools.prover.of_a_patch(variant)
        if proof.variant != variant:
            self._tools.compile(proof.overlay, self._baseline.cases)
        if self._workers.measured:
            proof, verdict = self._measured(proof, overlay_with(rival) if rival else {}, save)
        else:
            proof = self._tools.finished(proof)
            verdict = self._unmeasured(proof, compiled)
        if may_drop and not rival and (fewer := self._without_losses(variant, verdict)):
            again = self.confirm(fewer, None, save, may_drop=False)
            dropped = f"The shipped code stays on the calls where the variant lost. {verdict.detail}"
            return again.model_copy(update={"remarks": (*again.remarks, dropped)})
        return self._described(verdict, proof, compiled)

    def _without_losses(self, variant: Variant, verdict: Verdict) -> Variant | None:
        """A loss on some rows of a guard is no reason to give up the gain on the others."""
        if verdict.decision != "slower" or not variant.guard or variant.is_supplied:
            return None
        lost = {case.name for case in verdict.cases if losing(case, self._floor)}
        rows = [row for row in variant.guard.rows if lost.isdisjoint(row.cases)]
        return with_rows(variant, rows) if rows and len(rows) < len(variant.guard.rows) else None

    def _described(self, verdict: Verdict, proof: Proof, compiled: Sequence[Compiled]) -> Verdict:
        variant, unrun = proof.variant, self._tools.prover.unrun(proof)
        if unrun and not variant.is_supplied:  # `verify` asks the patch's other kernels too.
            raise UnprovedError(f"it {unrun[0]}, which no call runs")
        if dropped := self._tools.prover.dropped(proof):
            raise UnprovedError(f"it {dropped[0]}, which no call runs")
        if variant.guard:
            remarks = describe_guard(variant.guard)
        else:
            remarks = list(proof.rows) or [UNGUARDED.format(count=len(proof.answers))]
            remarks += limits.shorter_grids(proof.answers, self._tools.prover.examiner)
        if compiled:
            remarks += limits.narrower_offsets(
                self._baseline.cases[0].wide_products, compiled[0].wide_products
            )
        remarks += limits.more_memory(proof.answers)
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
            "warnings": (*sorted(self._tools.prover.examiner.waived), *verdict.warnings),
            "unrun": None if unrun is None else tuple(unrun),
        }
        return verdict.model_copy(update=found)

    def _measured(self, proof: Proof, rival: Overlay, save: Save) -> tuple[Proof, Verdict]:
        cases, examiner = self._baseline.cases, self._tools.prover.examiner
        refills = [bool(examiner.survey(each.case, examiner.refilling)) for each in cases]
        with self._workers.fresh_runner([each.case for each in cases]) as worker:
            proof = self._tools.prover.finish(proof, worker)
            timed = [
                self._tools.timer.time(worker, each, (rival, rival, proof.overlay), CONFIRMING, refill)
                for each, refill in zip(cases, refills, strict=True)
            ]
        evidence = [
            evidence_of(base, measured, _is_served(proof.variant, base.case))
            for base, measured in zip(cases, timed, strict=True)
        ]
        save("samples.json", self._tools.timer.samples(evidence))
        warnings = []
        if (stalled := max(each.stalled for each in timed)) > STALLED:
            warnings.append(
                f"Something else was using the GPU: it took {stalled:.0%} of the time during a measurement."
            )
        return proof, decide(evidence, self._floor).model_copy(update={"warnings": tuple(warnings)})

    def _unmeasured(self, proof: Proof, compiled: Sequence[Compiled]) -> Verdict:
        reason, first = proof.unchecked, self._baseline.cases[0]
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
            for each in self._baseline.cases
        )
        return Verdict(decision="unmeasured", detail=detail, checked=not reason, cases=results)


def _is_served(variant: Variant, case: Case) -> bool:
    guard = variant.guard
    return not guard or not guard.chain or any(chains.serves(domain, case) for domain in guard.domains)
