"""A finalist for the kernels of one launcher, against the shipped code and the patch that they have."""

import contextlib
import dataclasses
from collections.abc import Sequence

from hyperloom.orchestrator.branch import Confirmation, confirm
from hyperloom.orchestrator.conclusion import joint_decision
from hyperloom.orchestrator.context import RunContext
from hyperloom.orchestrator.state import Branch
from hyperloom.patches.diff import PatchError, compose, diff_of
from hyperloom.records.judging import OFFERED, Variant, Verdict


def confirmed(
    context: RunContext, members: Sequence[Branch], finalist: Variant, is_draft: bool
) -> list[Confirmation]:
    """The first member's calls give the guard its rows, and the others judge the patch that has them."""
    if is_draft:
        try:
            finalist = context.session(members[0]).guarded(finalist)
        except PatchError as error:
            verdict = Verdict(decision="failed", detail=f"No guarded copy can be made of it: {error}.")
            return [Confirmation(finalist, verdict, {}) for _ in members]
    first = confirm(context, members[0], finalist)
    return [first, *(confirm(context, each, first.finalist) for each in members[1:])]


class BeatenError(Exception):
    """The incumbent stays."""


def ahead_of(
    context: RunContext, members: Sequence[Branch], found: Sequence[Confirmation], incumbent: Variant
) -> list[Confirmation]:
    """With their lead over it."""
    verdict = decisive(found)
    if verdict.decision == "unmeasured" and verdict.checked:
        return list(found)
    if verdict.decision != "keep":
        raise BeatenError(verdict.detail)
    duel = decisive([confirm(context, each, found[0].finalist, incumbent) for each in members])
    if duel.decision != "keep":
        ratio = f" at {duel.speedup.estimate:.3f}x" if duel.speedup else ""
        raise BeatenError(f"Against that patch it is {duel.decision}{ratio}.")
    remark = f"It is {duel.speedup} as fast as the patch from {incumbent.backend}."

    def with_lead(own: Verdict) -> Verdict:
        return own.model_copy(update={"lead": duel.speedup, "remarks": (*own.remarks, remark)})

    return [dataclasses.replace(each, verdict=with_lead(each.verdict)) for each in found]


def decisive(found: Sequence[Confirmation]) -> Verdict:
    verdicts = [each.verdict for each in found if not each.verdict.untouched] or [found[0].verdict]
    return next(
        each for each in verdicts if each.decision == joint_decision([each.decision for each in verdicts])
    )


def with_one_decision(found: Sequence[Confirmation]) -> list[Confirmation]:
    """A patch that one kernel refuses is offered by none, even once a later backend takes that kernel."""
    verdict = decisive(found)
    shared = Verdict(decision=verdict.decision, detail=f"On another kernel of its launcher: {verdict.detail}")
    return [
        dataclasses.replace(each, verdict=shared)
        if each.verdict.decision in OFFERED and verdict.decision not in OFFERED
        else each
        for each in found
    ]


def incumbent_of(members: Sequence[Branch]) -> tuple[Variant, Verdict] | None:
    """The members' offered patches as one, with the verdict on the hottest."""
    offered = {
        each.finalist: each.verdict
        for each in members
        if each.finalist and each.verdict and each.verdict.decision in OFFERED
    }
    if not offered:
        return None
    variant, verdict = next(iter(offered.items()))
    if variant == members[0].finalist and len(offered) == 1:
        return variant, members[0].verdict or verdict
    with contextlib.suppress(PatchError, ValueError):  # Patches that clash could not both ship anyway.
        files = compose((each.diff, each.root) for each in offered)
        diff = diff_of(variant.root, {file.path: file.text for file in files})
        variant = variant.model_copy(update={"diff": diff})
    return variant, verdict.model_copy(update={"cases": ()})
