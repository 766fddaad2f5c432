"""Mechanical changes to a kernel's source. Each is made to a copy, so the shipped kernel stays as it is."""

from collections.abc import Sequence

from hyperloom.agents.kernel.backends.tune.rewrites import (
    accumulate,
    exp2,
    fold,
    hints,
    masks,
    one_scale,
    order,
    peel,
    plain_dot,
    rows,
    split_k,
    widen,
)
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import DeclinedError, KernelCopy, Rewrite, Subject
from hyperloom.parsing.python import names_taken
from hyperloom.runtime.loading.syntax import parse_text

# In the order of application. Those that read a program's id as the source meant it come first.
OFFERS = (
    masks.offer,
    one_scale.offer,
    order.offer_reversal,
    split_k.offer,
    plain_dot.offer,
    accumulate.offer,
    exp2.offer,
    hints.offer,
    rows.offer,
    widen.offer,
    peel.offer,
    order.offer_locality,
    fold.offer,
)


def rewrites_for(subject: Subject) -> list[Rewrite]:
    """Those whose preconditions hold."""
    found = []
    for rewrite in (each for offer in OFFERS for each in offer(subject)):
        try:
            parse_text(rewritten(subject, [rewrite], "trial"))
        except (DeclinedError, SyntaxError):
            continue
        if rewrite.knob.name not in names_taken(subject.kernel):
            found.append(rewrite)
    return found


def rewritten(subject: Subject, rewrites: Sequence[Rewrite], name: str) -> str:
    """The source of the copy, with the device functions that it gains."""
    key = name, *(each.knob.name for each in rewrites)
    if key not in subject.copies:
        draft = KernelCopy.of(subject, name)
        for rewrite in rewrites:
            draft = rewrite.apply(draft.with_parameters(rewrite.parameters))
        subject.copies[key] = draft.source
    return subject.copies[key]
