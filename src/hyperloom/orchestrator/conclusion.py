"""From the finished branches to the run's record."""

from collections.abc import Sequence

from hyperloom.judge.scope import objections
from hyperloom.judge.validation import Candidate
from hyperloom.orchestrator.state import Branch
from hyperloom.records.judging import OFFERED, REFUSED, Decision, Variant, Verdict
from hyperloom.records.run import Dispatched
from hyperloom.records.triage import Kernel
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.profile import source_of

PRECEDENCE: tuple[Decision, ...] = (
    "wrong",
    "failed",
    "slower",
    "inconclusive",
    "keep",
    "unmeasured",
    "within_noise",
)
"""One patch has one decision: the first of these that any of its kernels met."""


def candidates(branches: Sequence[Branch], kernels: Sequence[Kernel]) -> list[Candidate]:
    """The patches that may ship. One that fails a kernel is no candidate, whatever it does for another."""
    found = []
    for variant in dict.fromkeys(branch.finalist for branch in branches if branch.finalist):
        judged = [
            (each, each.verdict)
            for each in branches
            if each.finalist == variant and each.verdict and not each.verdict.untouched
        ]
        if (
            judged
            and joint_decision([verdict.decision for _, verdict in judged]) in OFFERED
            and not unjudged(variant, branches)
        ):
            shares = [(kernels[each.position].share or 0, verdict.speedup) for each, verdict in judged]
            found.append(
                Candidate(
                    variant=variant,
                    kernels=tuple(each.function for each, _ in judged),
                    share=sum(share for share, _ in shares),
                    saved=sum(share * (1 - 1 / speedup.estimate) for share, speedup in shares if speedup),
                    sources=tuple(variant.root / name for branch, _ in judged for name in branch.sources),
                )
            )
    return found


def unjudged(variant: Variant, branches: Sequence[Branch]) -> list[str]:
    """What someone's patch does that no call of any of its kernels can prove. Each goes on from "it"."""
    judged = [each for each in branches if each.finalist == variant and each.baseline]
    # Of a fused chain's patch, a guard is known only while the file is as its run wrote it.
    if not variant.is_supplied or (variant.guard and variant.guard.chain):
        return []
    is_copied = bool(variant.guard and variant.guard.draft)
    verdicts = [each.verdict for each in judged if each.verdict]
    # A kernel on which it fails has stopped before it could run its own lines.
    is_refused = any(each.decision in REFUSED for each in verdicts)
    unrun = [each.unrun for each in verdicts if each.unrun is not None and not is_refused]
    by_none = [part for part in next(iter(unrun), ()) if all(part in own for own in unrun)]
    # A copy stands beside the shipped code, and has other names for all that its base had added.
    whole = variant.model_copy(update={"base": ""}) if is_copied else variant
    beyond = objections(whole, [each.recording for each in judged], is_copied)
    return beyond or [f"{part}, which no call runs" for part in by_none]


def joint_decision(decisions: Sequence[Decision]) -> Decision:
    return next((each for each in PRECEDENCE if each in decisions), "inconclusive")


def combined_speedup(kernels: Sequence[Dispatched]) -> float | None:
    if not kernels or not all(kernel.speedup and kernel.time_us for kernel in kernels):
        return None
    return sum(each.time_us for each in kernels) / sum(each.time_us / (each.speedup or 1) for each in kernels)


def _served(kernel: Kernel, branch: Branch) -> float | None:
    """Calls that no case stands for count as not served."""
    if not branch.finalist or not branch.finalist.guard:
        return None
    names, cases = {name for row in branch.finalist.guard.rows for name in row.cases}, branch.recording.cases
    total = max(kernel.calls, sum(case.calls for case in cases))
    return round(sum(case.calls for case in cases if case.name in names) / total, 4)


def dispatched(
    kernel: Kernel, branch: Branch, verdict: Verdict, is_offered: bool, folder: RunFolder, suffix: str = ""
) -> Dispatched:
    notes, patch = branch.notes + verdict.remarks, None
    source = source_of(branch.recording.cases[0].launch.kernel)
    if not kernel.gemm_key and (not kernel.source or kernel.source.path.resolve() != source.path):
        if kernel.source:
            notes += (f"The workload runs it from {source.path}, and not from {kernel.source.path}.",)
        seen = {
            "kind": "triton",
            "status": "patchable",
            "source": source,
            "method": "observed",
            "advice": None,
        }
        kernel = kernel.model_copy(
            update={**seen, "reason": "The workload was seen to launch this function."}
        )
    if is_offered and branch.finalist:
        name = branch.folder.partition("-")[2] + suffix
        patch = folder.write(f"{branch.folder}/{name}.patch", branch.finalist.diff)
    return Dispatched(
        **dict(kernel),
        decision=verdict.decision,
        detail=verdict.detail,
        speedup=verdict.speedup.estimate if verdict.speedup else None,
        interval=verdict.speedup,
        lead=verdict.lead,
        noise=verdict.noise,
        checked=verdict.checked,
        bitwise=verdict.bitwise,
        domain=verdict.domain,
        served=_served(kernel, branch) if patch else None,
        patch=patch,
        patch_root=branch.finalist.root if branch.finalist else None,
        patch_base=branch.patch_base,
        sources=branch.sources if patch else {},
        cases=verdict.cases,
        remarks=notes,
        search_s=branch.search_s,
        backend=branch.finalist.backend if branch.finalist else None,
        diagnosis=branch.diagnosis,
        tokens=branch.tokens,
        attempts=branch.attempts,
    )
