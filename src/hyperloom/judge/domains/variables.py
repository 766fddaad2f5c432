"""Finds the sizes of a recorded call that may change, and what has to change with each.

Equal numbers suggest a tie, and the original decides: it must take the larger call, and need each tie.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hyperloom.judge.domains.patterns import (
    Slot,
    call_of,
    is_index,
    leaves,
    shape_of,
    sizes_of,
    widths_of,
)
from hyperloom.judge.examiner import Examiner
from hyperloom.records.domain import Size
from hyperloom.runtime.requests import Resize, Surveyed, Trial
from hyperloom.runtime.wire import Case, Launch

NAMES = "nmk"
"""Of the variables, of which there are no more than this."""
SMALL_FACTOR = 64
"""The most that a multiple of the token count is taken to be, such as the experts for each token."""
Ties = dict[Slot, Size]


@dataclass(frozen=True)
class Variable:
    name: str
    recorded: int
    ties: Ties
    """Its own slot comes first."""
    factors: tuple[int, ...] = (1,)
    """The multiples of it that the kernel is given."""
    surplus: int = 0
    """1 if the kernel is given one less, as there is one sequence less than there are offsets."""
    counts_sequences: bool = False
    """Among which the tokens are shared out. It changes from step to step, whatever their number."""


class Resizer:
    def __init__(
        self, case: Case, values: Trial, examiner: Examiner, is_for_a_guard: bool, others: Sequence[Case] = ()
    ) -> None:
        """`values` is a trial on which a broken kernel would show. A guard excludes what goes untried."""
        self.case, self._examiner, self._is_for_a_guard = case, examiner, is_for_a_guard
        self.call = call_of(case, examiner.measured)
        self.leaves, self.sizes = leaves(self.call), sizes_of(self.call)
        self.has_indices = any(map(is_index, self.leaves))
        self._fixed = {*widths_of(case), *case.launch.constexprs.values()}
        self._sighted = values
        self._others = [sizes_of(call_of(each, False)) for each in others if each.callee == case.callee]

    @functools.cached_property
    def _values(self) -> Trial:
        return self._examiner.values_for_other_calls(self.case, self._sighted)

    def trial(self, sizes: Mapping[Slot, int]) -> Trial:
        resizes = tuple(Resize(*slot, size) for slot, size in sizes.items())
        return dataclasses.replace(self._values, sizes=resizes, grid=self._grid(sizes))

    def trial_at(self, variables: Sequence[Variable], values: Sequence[int]) -> Trial:
        sizes: dict[Slot, int] = {}
        for variable, value in zip(variables, values, strict=True):
            for slot, tie in variable.ties.items():
                # One that follows two variables is their product.
                sizes[slot] = (
                    sizes[slot] * value // variable.recorded
                    if slot in sizes
                    else tie.at({variable.name: value})
                )
        return self.trial(sizes)

    def accepted(self, trial: Trial) -> Surveyed | None:
        surveyed = self._examiner.survey(self.case, trial, may_give_up=self._is_for_a_guard)
        # The outputs of a bare launch are not poisoned, so only this shows that the grid fits.
        return surveyed if surveyed and (surveyed.reaches_the_end or not trial.grid) else None

    def token_variables(self) -> list[Variable]:
        """The leading sizes that shape the work: the tokens, and perhaps a batch or a number of sequences."""
        found: list[Variable] = []
        taken: set[Slot] = set()
        for slot in self._leading_slots():
            size = self.sizes[slot]
            # The first tensor's axes and the number of sequences may equal a width or a tile by chance.
            is_later = bool(found) and slot[0] != next(iter(found[0].ties))[0]
            counts_sequences = is_later and self._is_for_each_sequence(slot)
            is_fixed = (is_later and size in self._fixed and not is_index(self.leaves[slot[0]])) or (
                found and size == 1
            )
            if slot in taken or len(found) == len(NAMES) or (is_fixed and not counts_sequences):
                continue
            if variable := self._variable(slot, NAMES[len(found)], taken):
                found.append(dataclasses.replace(variable, counts_sequences=counts_sequences))
        return found

    @functools.cached_property
    def _sequence_tables(self) -> tuple[int, ...]:
        usual = self._examiner.survey(self.case, Trial()) if self.has_indices else None
        return usual.sequence_tables if usual else ()

    def _is_for_each_sequence(self, slot: Slot) -> bool:
        lengths = (self.sizes[place, 0] for place in self._sequence_tables)
        return is_index(self.leaves[slot[0]]) and any(
            length - self.sizes[slot] in (0, 1) for length in lengths
        )

    def width_variables(self, tokens: Sequence[Variable]) -> list[Variable]:
        taken = {slot for variable in tokens for slot in variable.ties}
        slots = [
            (place, axis)
            for place, leaf in enumerate(self.leaves)
            if not is_index(leaf)
            for axis in reversed(range(len(leaf.shape)))
        ]
        first = {
            self.sizes[slot]: slot for slot in reversed(slots) if slot not in taken and self.sizes[slot] > 1
        }
        return [
            Variable("n", size, ties)
            for size, slot in sorted(first.items(), key=lambda item: slots.index(item[1]))[: len(NAMES)]
            if (probed := self._probe(slot, "n", taken, is_width=True))
            for ties in [probed[0]]
        ]

    def _leading_slots(self) -> Iterator[Slot]:
        tensors = [(place, shape_of(leaf)) for place, leaf in enumerate(self.leaves) if leaf.shape]
        tensors = [(place, shape) for place, shape in tensors if math.prod(shape)]
        for place, shape in tensors[:1]:
            longest = max(range(max(1, len(shape) - 1)), key=shape.__getitem__)
            yield from dict.fromkeys([(place, 0), (place, longest)] if shape[0] > 1 else [(place, longest)])
        if self.case.callee.is_triton:  # Of the others, nothing shows which sizes shape the work.
            lengths = {shape[0] for place, shape in tensors[1:] if is_index(self.leaves[place])}
            # Offsets go last, so that they follow the sequences, of which there is one less.
            later = sorted(tensors[1:], key=lambda each: len(each[1]) == 1 and each[1][0] - 1 in lengths)
            yield from ((place, 0) for place, _ in later)

    def _variable(self, slot: Slot, name: str, taken: set[Slot]) -> Variable | None:
        """Adds the slots that follow it to `taken`."""
        size, usual = self.sizes[slot], self._examiner.sketch(self.case, Trial())
        likely = self._ties(slot, name, taken, is_generous=False)
        if taken and size in self._fixed and is_index(self.leaves[slot[0]]):
            # A buffer for the largest batch may be as long as there are heads, which would change a stride.
            likely = {each: tie for each, tie in likely.items() if each[1] in (0, None)}
        # A small call may fill its one tile only at many times its size.
        twice, far = (
            self._examiner.sketch(self.case, self._trial_of(likely, times * size)) for times in (2, 16)
        )
        if usual and is_same_work(usual, twice) and is_same_work(usual, far or twice):
            # A kernel may learn of its tokens from the offsets alone. A pool can grow without those.
            alone = dataclasses.replace(self._trial_of(likely, 2 * size + 1), spread="untouched")
            if taken or not self.has_indices or self.accepted(alone):
                return None
        if not (probed := self._probe(slot, name, taken)):
            return None
        ties, value, surveyed = probed
        if value > size:
            fewer = self._needed(ties, value)
            # On a GPU, a read past a tensor's end may do harm only in the buffer that it was cut from.
            if in_place := self.accepted(self._trial_of(fewer, value)):
                ties, surveyed = fewer, in_place
        # A table that is rebuilt with the tokens may happen to keep its length, but not when padded most.
        padded = dataclasses.replace(self._trial_of(ties, value), spread="most")
        for seen in filter(None, [surveyed, self.accepted(padded) if self.has_indices else None]):
            after = sizes_of(call_of(self.case, False, seen.arguments))
            taken.update(each for each, old in self.sizes.items() if after.get(each) != old)
        pairs = self._beside_the_recorded(surveyed)
        if any(
            old.constexprs.get(key) == size != new.constexprs[key] == value
            for old, new in pairs
            for key in new.constexprs
        ):
            return None  # Each size would be a kernel of its own.
        given = {pair for old, new in pairs for pair in zip(_integers(old), _integers(new), strict=False)}
        scaled = {old // size for old, new in given if old and old % size == 0 and new == old // size * value}
        return Variable(name, size, ties, tuple(sorted({1, *scaled})), int((size - 1, value - 1) in given))

    def _probe(
        self, slot: Slot, name: str, taken: set[Slot], is_width: bool = False
    ) -> tuple[Ties, int, Surveyed] | None:
        """The first ties and size that the original takes. Only growth shows a tie that is missing."""
        size = self.sizes[slot]
        options = [self._ties(slot, name, taken, is_generous, is_width) for is_generous in (False, True)]
        # 16 more keeps the binary that Triton has compiled.
        for value in dict.fromkeys([size + min(size, 16), 2 * size, size + 1, size - 1, size // 2]):
            for ties in options if value else ():
                if surveyed := self.accepted(self._trial_of(ties, value)):
                    return ties, value, surveyed
        return None

    def _needed(self, ties: Ties, value: int) -> Ties:
        """Without those that are equal by chance, as a weight's rows may be to the tokens."""
        own, before = next(iter(ties)), None
        # A kernel that is told of the growth must stay told.
        is_told = not self._is_as_recorded(self.accepted(self._trial_of(ties, value)))
        while before != ties:
            before = ties
            others = [slot for slot in ties if slot != own and not self._is_no_chance(slot, ties[slot], own)]
            groups = [[slot for slot in others if self.sizes[slot] == self.sizes[one]] for one in others]
            # The heads or a width, say, where there are as many of them as tokens.
            groups += [[slot for slot in others if slot[1] not in (own[1], *axes)] for axes in ((None,), ())]
            groups += [[slot for slot in others if slot[1] in axes] for axes in ((1,), (1, None), (2,))]
            for dropped in [*(group for group in groups if len(group) > 1), *([slot] for slot in others)]:
                fewer = {slot: tie for slot, tie in ties.items() if slot not in dropped}
                surveyed = self.accepted(self._trial_of(fewer, value, dropped)) if fewer != ties else None
                if surveyed and surveyed.reaches_the_end and not (is_told and self._is_as_recorded(surveyed)):
                    ties = fewer
        return ties

    def _is_no_chance(self, slot: Slot, tie: Size, own: Slot) -> bool:
        """The original may take a call without these ties, but its callers make none.

        A decode has offsets for each token, and a tensor that is broadcast over the rows has as many.
        The sequences' tables grow together, even one that holds only zeros, as new prompts' prefixes do.
        """
        strides = self.leaves[slot[0]].strides
        is_beside = (
            slot[1] == 0
            and all(map(self._is_for_each_sequence, (own, slot)))
            and all(other.get(slot) == other.get(own) for other in (self.sizes, *self._others))
        )
        return bool(
            is_beside
            or (tie.offset and slot[0] in self._sequence_tables)
            or (slot[1] == 0 and strides and not strides[0].factor)
        )

    def _is_as_recorded(self, surveyed: Surveyed | None) -> bool:
        usual = self._examiner.survey(self.case, Trial())
        return bool(
            self.case.callee.is_triton
            and usual
            and surveyed
            and is_same_work(usual.launches, surveyed.launches)
        )

    def _beside_the_recorded(self, surveyed: Surveyed) -> list[tuple[Launch, Launch]]:
        name = self.case.launch.kernel.function
        return [(self.case.launch, each) for each in surveyed.launches if each.kernel.function == name][:1]

    def _trial_of(self, ties: Ties, value: int, fixed: Sequence[Slot] = ()) -> Trial:
        """Tensors that are named as `fixed` lose the buffer that they were cut from, so an overrun shows."""
        sizes = {slot: tie.at(dict.fromkeys(tie.variables, value)) for slot, tie in ties.items()}
        return self.trial(sizes | {slot: self.sizes[slot] for slot in fixed})

    def _ties(
        self, own: Slot, name: str, taken: set[Slot], is_generous: bool, is_width: bool = False
    ) -> Ties:
        size = self.sizes[own]
        integers = {leaf.size.factor for leaf in self.leaves if leaf.size}
        holders = [leaf for leaf in self.leaves if size in shape_of(leaf) and 0 not in shape_of(leaf)]
        counts = integers | {shape_of(leaf)[-1] for leaf in holders if is_index(leaf) and len(leaf.shape) > 1}
        small = {count for count in counts if 1 < count <= SMALL_FACTOR}
        elements = {math.prod(shape_of(leaf)[:end]) // size for leaf in holders for end in (None, -1)}
        constants = {each for each in self.case.launch.constexprs.values() if type(each) is int}
        groups = sorted(group for group in integers | constants | small if 1 < group < size)
        ties = {own: Size(variables=(name,))}
        for slot, value in self.sizes.items():
            leaf, axis = self.leaves[slot[0]], slot[1]
            is_stride = axis is not None and axis >= len(leaf.shape)
            is_last = axis is not None and axis == len(leaf.shape) - 1 > 0 and not is_index(leaf)
            if (
                is_stride
                or (axis is not None and slot in taken)
                or (is_last and not (is_generous or is_width))
            ):
                continue
            if value == 1 and axis != 0:
                continue
            factors = {1} if is_last or size == 1 else {1, *small}
            if axis is None or (is_generous and not is_last):
                factors |= elements
            options = [Size(variables=(name,), factor=factor) for factor in sorted(factors - {0})]
            if is_index(leaf) and len(leaf.shape) == 1:
                options.append(Size(variables=(name,), offset=1))
            if is_generous and axis is not None and value > 1:
                options += [Size(variables=(name,), divisor=group) for group in groups]
            tie = next((tie for tie in options if tie.at({name: size}) == value), None)
            if tie and not self._stays(slot, tie, own):
                ties.setdefault(slot, tie)
        return ties

    def _stays(self, slot: Slot, tie: Size, own: Slot) -> bool:
        """Whether it is the same in all recorded calls, as a buffer for the largest batch is."""
        size = self.sizes[slot]
        return all(other.get(slot) == size for other in self._others) and any(
            tie.at(dict.fromkeys(tie.variables, other[own])) != size for other in self._others if own in other
        )

    def _grid(self, sizes: Mapping[Slot, int]) -> tuple[int, ...]:
        """A bare launch's caller is not run, so each axis that looks like a size over a tile follows it."""
        launch = self.case.launch
        if self.case.callee.kind != "launch":
            return ()
        tiles = [1, *(each for each in launch.constexprs.values() if type(each) is int and each > 1)]
        changes = [(self.sizes[slot], size) for slot, size in sizes.items()]

        def following(axis: int, programs: int) -> int:
            fitting = (
                -(-new // tile) for tile in tiles for old, new in changes if -(-old // tile) == programs
            )
            return next(fitting, programs) if programs > 1 or not axis else programs

        return tuple(following(axis, programs) for axis, programs in enumerate(launch.grid))


def is_same_work(one: Sequence[Launch], other: Sequence[Launch] | None) -> bool:
    """Whether the kernels are told the same. They cannot see how long a tensor is."""

    def told(launches: Sequence[Launch]) -> list[object]:
        return [
            (each.kernel, each.grid, repr(each.scalars), each.constexprs, each.options) for each in launches
        ]

    return other is not None and told(one) == told(other)


def _integers(launch: Launch) -> list[int]:
    return [*launch.grid, *(each for each in launch.scalars.values() if type(each) is int)]
