"""Which sizes of a range to try, and what is left of the range when some fail."""

import itertools
import math
from collections.abc import Iterable, Mapping

from hyperloom.records.domain import SizeRange


def sizes_to_try(span: SizeRange, marks: Iterable[int] = ()) -> list[int]:
    """Both ends, a prime, and an odd multiple of each power of two: one tile divides that, and no larger one.

    `marks` are sizes at which the code may behave otherwise.
    """
    values = span.values
    found = [span.low, span.high, next(filter(_is_prime, values), span.low) if span.step == 1 else span.low]
    for tile in (span.step << power for power in range(span.high.bit_length())):
        found.append((-(-span.low // tile) | 1) * tile)
    for mark in marks:
        found += [mark // span.step * span.step, -(-mark // span.step) * span.step]
    return sorted({size for size in found if size in values})


def narrowed(span: SizeRange, recorded: int, passed: Mapping[int, bool]) -> SizeRange:
    """The largest range around the recorded size that explains the failures: they lie past its ends, or off
    its steps. Where passes and failures mingle, nothing explains them, and the size is pinned."""
    known = {size: has_passed for size, has_passed in passed.items() if size in span.values} | {
        recorded: True
    }
    if all(known.values()):
        return span
    options = [SizeRange(low=recorded, high=recorded)]
    for step in itertools.takewhile(lambda step: recorded % step == 0, (span.step << n for n in range(64))):
        on_steps = [size for size in known if size % step == 0]
        good = [size for size in on_steps if known[size]]
        bad = [size for size in on_steps if not known[size]]
        if not any(min(good) < size < max(good) for size in bad):
            low = min(good) if any(size < recorded for size in bad) else -(-span.low // step) * step
            high = max(good) if any(size > recorded for size in bad) else span.high // step * step
            options.append(SizeRange(low=low, high=high, step=step))
    return max(options, key=lambda option: len(option.values))


def hull(sizes: Iterable[int]) -> SizeRange:
    """With the largest power of two that divides them all as its step."""
    values = set(sizes)
    common = math.gcd(*values)
    return SizeRange(low=min(values), high=max(values), step=max(1, common & -common))


def _is_prime(number: int) -> bool:
    return number > 2 and all(number % factor for factor in range(2, math.isqrt(number) + 1))
