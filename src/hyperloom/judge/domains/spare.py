"""The lengths of pools, tables and lists of slots, and bounds such as a longest sequence.

No kernel is told of them. They change from step to step, and from server to server.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hyperloom.judge.domains.patterns import Slot, is_index, shape_of, widths_of
from hyperloom.judge.domains.variables import Resizer, Variable, is_same_work
from hyperloom.judge.examiner import Examiner
from hyperloom.records.domain import SizeRange
from hyperloom.runtime.requests import Reindex, Resize, Trial, longer_length

SPARE_ROOM = 64
"""How many times longer than recorded a pool or a table may be."""
MOST_ELEMENTS = 2**31 - 1
MOST_NEW_SLOTS = 1 << 24
"""The list that an engine keeps for its graphs may take GiB already."""
PREFIX = 301
"""Cached tokens for each sequence: several tiles and a rest."""
ROUND_PREFIXES = tuple(3 << power for power in range(8))
"""An odd multiple of each tile."""


@dataclass(frozen=True)
class Room:
    slots: Sequence[Slot]
    within: SizeRange
    trials: Sequence[Trial]
    """What the original and a variant have to pass for it."""


class SpareLengths:
    def __init__(self, resizer: Resizer, variables: Sequence[Variable], examiner: Examiner) -> None:
        self._resizer, self._case, self._variables, self._examiner = (
            resizer,
            resizer.case,
            variables,
            examiner,
        )

    def rooms(self, corners: Sequence[tuple[int, ...]]) -> list[Room]:
        """`corners` are the variables' values at the ends of their ranges."""
        if self._case.callee.kind != "triton" or not self._resizer.has_indices:
            return []
        kept: list[Room] = []
        for room in (*self._of_pools, *self._of_prefixes(corners)):
            if all(self._are_untold([*kept, room], corner) for corner in corners):
                kept.append(room)
        return kept

    def _are_untold(self, rooms: Sequence[Room], values: Sequence[int]) -> bool:
        """A launcher may read a bound only at some sizes, or only together with another."""
        usual = dataclasses.replace(self._resizer.trial_at(self._variables, values), spread="untouched")
        most = (Resize(*slot, room.within.high) for room in rooms for slot in room.slots)
        grown = dataclasses.replace(usual, sizes=(*usual.sizes, *most))
        before, after = (self._examiner.sketch(self._case, trial) for trial in (usual, grown))
        return before is not None and is_same_work(before, after)

    @functools.cached_property
    def _of_pools(self) -> list[Room]:
        resizer, usual = self._resizer, self._examiner.sketch(self._case, Trial())
        tied = {slot for variable in self._variables for slot in variable.ties}
        groups: dict[tuple[int, bool], list[Slot]] = {}
        for slot, size in resizer.sizes.items():
            if slot[1] in (0, None) and slot not in tied and size > 2 and size not in widths_of(self._case):
                groups.setdefault((size, slot[1] is None), []).append(slot)
        found, pending = [], list(groups.values())
        for slots in pending:
            size, most = resizer.sizes[slots[0]], self._most(slots)
            lengths = [1, size // 2, size + 1, 8 * size, most]
            sketches = (self._examiner.sketch(self._case, self._bare(slots, each)) for each in lengths)
            trial = self._bare(slots, 2 * size + 1)
            if usual and all(is_same_work(usual, sketch) for sketch in sketches) and resizer.accepted(trial):
                found.append(
                    Room(slots, SizeRange(low=1, high=most), [trial, *self._longer_contexts(slots, most)])
                )
            elif len(slots) > 1 and slots[0][1] is None:
                # The longest query and the longest key are equal in a first step.
                pending += [[slot] for slot in slots]
        return found

    def _longer_contexts(self, slots: Sequence[Slot], most: int) -> Iterator[Trial]:
        """A longer list of slots is there to be used, which only the values of its offsets show."""
        for slot in slots:
            leaf, size = self._resizer.leaves[slot[0]], self._resizer.sizes[slot]
            if is_index(leaf) and len(leaf.shape) == 1:
                grown = self._bare([slot], min(most, size + min(longer_length(size), MOST_NEW_SLOTS)))
                trial = dataclasses.replace(grown, reindex=Reindex("longer", slot[0]))
                if self._resizer.accepted(trial):
                    yield trial

    def _of_prefixes(self, corners: Sequence[tuple[int, ...]]) -> Iterator[Room]:
        """A benchmark's prompts are new, so their list of cached slots is empty. A server's seldom is."""
        resizer = self._resizer
        longest = max(size for (_, axis), size in resizer.sizes.items() if axis == 0)
        for place, leaf in enumerate(resizer.leaves):
            if is_index(leaf) and shape_of(leaf) == [0]:
                trials = [self._prefixed(place, corner, PREFIX) for corner in corners]
                rounded = (self._prefixed(place, min(corners), length) for length in ROUND_PREFIXES)
                trials += [dataclasses.replace(trial, spread="least") for trial in rounded]
                yield Room([(place, 0)], SizeRange(low=0, high=SPARE_ROOM * longest), trials)

    def _prefixed(self, place: int, values: Sequence[int], length: int) -> Trial:
        """With random values, as the pool may hold only zeros where the new slots point."""
        usual, pairs = (
            self._resizer.trial_at(self._variables, values),
            zip(self._variables, values, strict=True),
        )
        sequences = next((value - each.surplus for each, value in pairs if each.counts_sequences), 1)
        grown = Resize(place, 0, length * sequences)
        return dataclasses.replace(usual, kind="random", sizes=(*usual.sizes, grown))

    def _bare(self, slots: Sequence[Slot], size: int) -> Trial:
        return dataclasses.replace(self._resizer.trial(dict.fromkeys(slots, size)), spread="untouched")

    def _most(self, slots: Sequence[Slot]) -> int:
        """No further than 32-bit offsets reach, unless the recorded call went further."""
        size = self._resizer.sizes[slots[0]]
        leaves = [self._resizer.leaves[place] for place, _ in slots]
        row = max(one.strides[0].factor if one.strides else math.prod(shape_of(one)[1:]) for one in leaves)
        return max(2 * size + 1, min(SPARE_ROOM * size, MOST_ELEMENTS // max(1, row)))
