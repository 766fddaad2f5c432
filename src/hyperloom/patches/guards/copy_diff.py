"""The diff of a guarded copy, which shows the shipped lines where they are.

An ordinary diff may pair a shipped line with its twin in the copy. That applies correctly, but a second
patch's lines would then overlap it, or land in the wrong function.
"""

from collections.abc import Sequence
from pathlib import Path

from hyperloom.patches.diff import Edit, diff_of_edits, lines_of, make_diff

Runs = tuple[tuple[int, int], ...]
"""Of old lines: where each run ends, and how far it has moved down."""


def copy_diff(root: Path, path: Path, before: str | None, after: str) -> str:
    """Like `make_diff`."""
    old, new = lines_of(before or ""), lines_of(after)
    present = set(new)
    kept = [number for number, line in enumerate(old) if line in present]
    places = _places([old[number] for number in kept], new)
    if not old or old == new or places is None:
        return make_diff(root, path, before, after)
    edits, start, new_start = [], 0, 0
    for end, new_end in [*zip(kept, places, strict=True), (len(old), len(new))]:
        if (start, new_start) != (end, new_end):
            edits.append(Edit(start, end, tuple(new[new_start:new_end])))
        start, new_start = end + 1, new_end + 1
    return diff_of_edits(root, path, old, edits)


def _places(old: Sequence[str], new: Sequence[str]) -> list[int] | None:
    """Where each old line stands, with the fewest insertions. None if insertions alone do not suffice."""
    remaining = iter(new)
    if not all(line in remaining for line in old):
        return None

    def extended(runs: Runs, shift: int) -> Runs:
        end = runs[-1][0] if runs else 0
        while end < len(old) and old[end] == new[end + shift]:
            end += 1
        return (*runs, (end, shift))

    # For each shift, the way that gets furthest with the insertions allowed so far.
    furthest = [extended((), 0)] * (len(new) - len(old) + 1)
    while furthest[-1][-1][0] < len(old):
        best = furthest[0]
        for shift, runs in enumerate(furthest):
            furthest[shift] = best = max(best, extended(runs, shift), key=lambda each: each[-1][0])
    places: list[int] = []
    for end, shift in furthest[-1]:
        places += range(len(places) + shift, end + shift)
    return places
