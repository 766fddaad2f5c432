"""What a patch costs beyond the judge's calls: the limits on size that it lowers, and the memory it adds."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from hyperloom.judge.examiner import Answer, Examiner
from hyperloom.runtime.wire import LONGEST_GRID_AXIS, Launch

AXES = {1: "second", 2: "third"}
MB = 10**6


def narrower_offsets(shipped: Mapping[str, bool], patched: Mapping[str, bool]) -> Iterator[str]:
    """Both say, for each pointer parameter, whether its offsets are multiplied in 64 bits."""
    wide = [name for name, is_wide in shipped.items() if is_wide]
    # A parameter that has been renamed cannot be followed.
    lost = [name for name in wide if not patched.get(name, any(patched.values()))]
    if lost and patched:
        yield (
            f"It lowers a limit: offsets into `{'`, `'.join(lost)}` are 32-bit where the shipped code's are "
            "64-bit, so they overflow in a tensor of more than 2^31 elements."
        )


def more_memory(answers: Sequence[Answer]) -> Iterator[str]:
    """A server gives all that is free to its cache, so scratch tensors can be what makes it run out."""
    if (added := max((each.checked.added_bytes for each in answers), default=0)) >= MB:
        yield f"Its calls create up to {added / MB:,.0f} MB more of tensors than the original's."


def shorter_grids(answers: Sequence[Answer], examiner: Examiner) -> Iterator[str]:
    """From how each side's grid grows between the least and the largest value that was tried of one size."""

    def size_of(answer: Answer) -> tuple[str, int, int | None]:
        return answer.case.name, answer.trial.sizes[0].leaf, answer.trial.sizes[0].axis

    sized = sorted((each for each in answers if each.trial.sizes), key=lambda each: str(size_of(each)))
    for _, group in itertools.groupby(sized, size_of):
        ordered = sorted(group, key=lambda each: each.trial.sizes[0].size)
        least, most = ordered[0], ordered[-1]
        before = [examiner.survey(each.case, each.trial) for each in (least, most)]
        if before[0] and before[1]:
            size = most.trial.sizes[0].size
            reach, axis = _reach(least.checked.launches, most.checked.launches, size)
            if reach < 0.9 * _reach(before[0].launches, before[1].launches, size)[0]:
                yield (
                    f"It lowers a limit: the {AXES[axis]} axis of its grid passes the {LONGEST_GRID_AXIS:,} "
                    f"programs that a GPU may allow there once a size reaches {reach:,.0f} (an estimate)."
                )
                return


def _reach(small: Sequence[Launch], large: Sequence[Launch], size: int) -> tuple[float, int]:
    """The size at which an axis after the first is full, and that axis."""
    found = [
        (LONGEST_GRID_AXIS * size / new.grid[axis], axis)
        for old, new in zip(small, large, strict=False)
        for axis in range(1, min(len(old.grid), len(new.grid)))
        if new.grid[axis] > old.grid[axis]
    ]
    return min(found, default=(math.inf, 1))
