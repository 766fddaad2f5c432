"""The diff of a guarded copy, which shows the shipped lines where they are.

An ordinary diff may pair a shipped line with its twin in the copy. That applies correctly, but a second
patch's lines would then overlap it, or land in the wrong function.
"""

import difflib
from collections.abc import Sequence
from pathlib import Path

from hyperloom.patches.diff import NO_NEWLINE, lines_of, make_diff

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
    lines = lines_of(make_diff(root, path, "", "\n"))[:2]
    for group in _Aligned(old, new, dict(zip(kept, places, strict=True))).get_grouped_opcodes():
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        lines.append(f"@@ -{_span(old_start, old_end)} +{_span(new_start, new_end)} @@\n")
        for kind, first, last, new_first, new_last in group:
            lines += [(" " if kind == "equal" else "-") + line for line in old[first:last]]
            if kind != "equal":
                lines += [f"+{line}" for line in new[new_first:new_last]]
    return "".join(line if line.endswith("\n") else line + NO_NEWLINE for line in lines)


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


class _Aligned(difflib.SequenceMatcher[str]):
    def __init__(self, old: Sequence[str], new: Sequence[str], places: dict[int, int]) -> None:
        super().__init__()
        self._blocks: list[difflib.Match] = []
        for number, place in places.items():
            last = self._blocks[-1] if self._blocks else None
            if last and (last.a + last.size, last.b + last.size) == (number, place):
                self._blocks[-1] = last._replace(size=last.size + 1)
            else:
                self._blocks.append(difflib.Match(number, place, 1))
        self._blocks.append(difflib.Match(len(old), len(new), 0))

    def get_matching_blocks(self) -> list[difflib.Match]:
        return self._blocks


def _span(start: int, end: int) -> str:
    return f"{start + (end > start)},{end - start}"
