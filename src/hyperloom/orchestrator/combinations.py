"""Patches that pass alone, in the files as `apply` writes them for any choice among them."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from hyperloom.judge.scope import is_reached
from hyperloom.judge.session import Session
from hyperloom.judge.validation import Candidate
from hyperloom.orchestrator.state import Branch
from hyperloom.records.judging import Verdict
from hyperloom.workload.capture import sources_of

MOST_ON_ONE_CALLEE = 8
"""Each choice among them is checked, and each further patch doubles their number."""


def clashes(
    candidates: Sequence[Candidate], branches: Sequence[Branch], session_of: Callable[[Branch], Session]
) -> dict[str, Verdict]:
    """By kernel. The most valuable patch goes in first, so it is the lesser of two that clash which goes."""
    kept: list[Candidate] = []
    dropped: dict[str, Verdict] = {}
    for candidate in sorted(candidates, key=lambda each: -each.saved):
        if verdict := next(faults_of(candidate, kept, branches, session_of), None):
            dropped |= dict.fromkeys(candidate.kernels, verdict)
        else:
            kept.append(candidate)
    return dropped


def faults_of(
    new: Candidate,
    kept: Sequence[Candidate],
    branches: Sequence[Branch],
    session_of: Callable[[Branch], Session],
) -> Iterator[Verdict]:
    for owner in (new, *kept):
        for branch in (each for each in branches if each.function in owner.kernels):
            files = owner.files | set(map(str, sources_of(branch.recording.cases)))
            nearby = [each for each in (*kept, new) if each is not owner and each.files & files]
            if not nearby or (owner is not new and new not in nearby):
                continue
            # A chain's patch has its own lines and names, and the judge calls it on unpatched classes.
            is_chain = bool(branch.recording.cases[0].callee.chain)
            if is_chain and owner is not new:
                continue
            # Patches that only share its files meet its calls in no other way than all together.
            meeting = [each for each in nearby if not is_chain and is_reached(each.variant, branch.recording)]
            if len(meeting) >= MOST_ON_ONE_CALLEE:
                detail = f"No more than {MOST_ON_ONE_CALLEE} patches of one launcher can be checked together."
                yield Verdict(decision="inconclusive", detail=detail)
            choices = [
                list(each)
                for count in range(1, len(meeting) + 1)
                for each in itertools.combinations(meeting, count)
            ]
            for others in [
                nearby,
                *(each for each in choices if each != nearby and (owner is new or new in each)),
            ]:
                is_thorough = bool(meeting) and others is nearby
                variants = [each.variant for each in others]
                if fault := session_of(branch).fault_in_company(owner.variant, variants, is_thorough):
                    names = ", ".join(
                        name for each in (owner, *others) if each is not new for name in each.kernels
                    )
                    detail = f"It passed alone, and not together with the patch for {names}. {fault.detail}"
                    yield Verdict(decision=fault.decision, detail=detail)
