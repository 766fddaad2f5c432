"""What a search may take from the tuning database, and what it leaves there once it has been judged."""

import functools
import math
import re
import time
from collections.abc import Sequence

from hyperloom.errors import InputError
from hyperloom.records.judging import REFUSED, Verdict
from hyperloom.records.tuning import Finding, Recalled, TritonProblem, TritonTuning
from hyperloom.store.tuning_database import TuningDatabase
from hyperloom.store.tuning_key import tuning_key, without_split_k

_PIN = re.compile(r".+ == (\d+)")


def recall(database: TuningDatabase, problem: TritonProblem) -> Recalled:
    key = tuning_key(problem)
    newest_first = database.related(problem)[::-1]
    related = sorted(newest_first, key=lambda each: _distance(problem, each.problem))
    same = [each for each in related if tuning_key(_with_widths(each.problem, problem)) == key]
    exact = min(same, key=lambda each: each.problem.shape.widths is None, default=None)
    winners = [each.winner for each in related if each.winner and each is not exact]
    return Recalled(
        exact=exact, borrowed=tuple(winners if key.supports_split_k else map(without_split_k, winners))
    )


def remember(
    database: TuningDatabase, findings: Sequence[Finding], verdict: Verdict, floor: float
) -> tuple[str, ...]:
    """`verdict` is the judge's on the patch that was made of the findings. Returns notes for the report."""
    try:
        for finding in findings:
            revise = functools.partial(_revised, finding, verdict, floor)
            database.update(finding.problem, revise)
            # An entry without widths has a key of its own, and would offer the refused config again.
            if verdict.decision in REFUSED and finding.started_from:
                database.update(finding.started_from.problem, revise)
    except InputError as error:
        return (f"The result is not remembered: {error}.",)
    return ()


def _with_widths(stored: TritonProblem, problem: TritonProblem) -> TritonProblem:
    """An entry that was stored without widths stands for any that round to its sizes and fit its guard."""
    if stored.shape.widths is not None:
        return stored
    pinned = {int(pin[1]) for term in stored.shape.guard or () if (pin := _PIN.fullmatch(term))}
    # A guard does not say which width a name stands for, but its number rounds as that width does.
    rounded = {(each - 1).bit_length() for each in pinned}
    if any(each not in pinned and (each - 1).bit_length() in rounded for each in problem.shape.widths or ()):
        return stored
    shape = stored.shape.model_copy(update={"widths": problem.shape.widths, "guard": problem.shape.guard})
    return stored.model_copy(update={"shape": shape})


def _distance(one: TritonProblem, other: TritonProblem) -> tuple[float, ...]:
    """A twin, which differs in its epilogue alone, comes before any other size."""
    doublings = sum(
        abs(math.log2(max(mine, 1) / max(theirs, 1)))
        for name, shape in one.shape.sizes.items()
        for mine, theirs in zip(shape, other.shape.sizes.get(name, ()), strict=False)
    )
    return (
        one.dtypes != other.dtypes,
        doublings,
        one.source_hash != other.source_hash,
        len(one.shape.constants.items() ^ other.shape.constants.items()),
        (one.compute_units, one.triton) != (other.compute_units, other.triton),
    )


def _revised(
    finding: Finding, verdict: Verdict, floor: float, stored: TritonTuning | None
) -> TritonTuning | None:
    if verdict.decision in REFUSED:
        is_refused = stored and finding.best in (stored.winner, stored.nearest_miss)
        return None if is_refused else stored
    if finding.is_gain and verdict.decision not in ("keep", "within_noise", "slower"):
        return stored
    speedup = _confirmed_speedup(finding, verdict)
    has_won = finding.is_gain and verdict.decision == "keep" and speedup > 1 + floor
    new = TritonTuning(
        problem=finding.problem,
        shipped=finding.shipped,
        winner=finding.best if has_won else None,
        speedup=speedup if has_won else None,
        nearest_miss=None if has_won else finding.best,
        is_complete=finding.is_complete,
        measured_at=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        searches=1 + (finding.started_from.searches if finding.started_from else 0),
    )
    if stored is None or stored == finding.started_from:
        return new
    # Another run wrote this in the meantime, so the search never tried its config.
    return max(new, stored, key=lambda each: (each.speedup or 1, each.is_complete))


def _confirmed_speedup(finding: Finding, verdict: Verdict) -> float:
    cases = [case for case in verdict.cases if case.name in finding.cases]
    before = sum(case.calls * (case.original_us or 0) for case in cases)
    after = sum(case.calls * (case.variant_us or 0) for case in cases)
    return before / after if after else 0
