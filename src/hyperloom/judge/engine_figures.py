"""What an engine's own times, tokens and launches say of the patches."""

import statistics
from collections import Counter
from collections.abc import Sequence

from hyperloom.judge.statistics import mean_interval, median_interval
from hyperloom.judge.workload_runs import Outcome
from hyperloom.records.judging import BatchResult, GreedyOutputs, PatchedLaunches
from hyperloom.runtime.findings import Sweep, Tokens

LEAST_KINDS = 8
"""Of first tokens. Dummy weights may give every prompt the same one, and rounding then flips all at once."""
GROSS_AGREEMENT, REPEATABLE = 0.25, 0.75


def batch_results(original: Sequence[Sweep], patched: Sequence[Sweep]) -> tuple[BatchResult, ...]:
    """With one start of each side, the interval is over its repeats. With more, it is over the starts."""
    results = []
    for place, batch in enumerate(original[0].batches):
        before, after = ([sweep.seconds[place] for sweep in side] for side in (original, patched))
        old_s, new_s = (tuple(map(statistics.median, side)) for side in (before, after))
        if len(original) == 1:
            gain = median_interval([old / new for old, new in zip(before[0], after[0], strict=True)])
        else:
            gain = mean_interval([old / new for old, new in zip(old_s, new_s, strict=True)])
        results.append(BatchResult(batch=batch, original_s=old_s, patched_s=new_s, gain=gain))
    return tuple(results)


def greedy_outputs(original: Sweep, patched: Sweep) -> GreedyOutputs:
    def same(other: Tokens, length: int | None = None) -> int:
        return sum(old[:length] == new[:length] for old, new in zip(original.tokens, other, strict=True))

    return GreedyOutputs(
        prompts=len(original.tokens),
        same_first=same(patched.tokens, 1),
        same_whole=same(patched.tokens),
        unpatched_same_whole=same(original.earlier_tokens) if original.earlier_tokens else None,
    )


def gross_change(original: Sweep, repeated: Sweep, patched: Sweep) -> str | None:
    """By first tokens alone: once rounding has flipped a token, all that follow it differ."""
    prompts = {tokens[0]: place for place, tokens in enumerate(original.tokens)}

    def agreeing(other: Sweep) -> int:
        return sum(other.tokens[place][0] == token for token, place in prompts.items())

    count, again, after = len(prompts), agreeing(repeated), agreeing(patched)
    if count < LEAST_KINDS or again < REPEATABLE * count or after >= GROSS_AGREEMENT * count:
        return None
    return f"only {after} of {count} prompts keep their first greedy token, against {again} without patches"


def patched_launches(original: Outcome, patched: Outcome) -> tuple[PatchedLaunches, ...]:
    shipped = {(launches.kernel, launches.code) for launches in original.counted}
    new, total = Counter[str](), Counter[str]()
    for launches in patched.counted:
        total[launches.kernel] += launches.count
        if (launches.kernel, launches.code) not in shipped:
            new[launches.kernel] += launches.count
    return tuple(PatchedLaunches(kernel=name, patched=new[name], total=total[name]) for name in sorted(total))
