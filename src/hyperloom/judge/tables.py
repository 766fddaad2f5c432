"""Judges a change to a chooser's table row by row, at the token counts that each row catches.

The picker itself says which counts those are, with the change and without it.
"""

import dataclasses
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hyperloom.judge.domains.patterns import call_of, leaves, shape_of, sizes_of
from hyperloom.judge.domains.sizes import sizes_to_try
from hyperloom.judge.examiner import Answer, Examiner, Question
from hyperloom.judge.json_changes import numbers_in
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.pool.process import WorkerError
from hyperloom.judge.refusals import UnprovedError, WrongError
from hyperloom.records.domain import SizeRange
from hyperloom.runtime.requests import (
    MOST_TOKENS,
    Failure,
    Overlay,
    Picked,
    PickRows,
    Resize,
    Trial,
)
from hyperloom.runtime.wire import Case
from hyperloom.text import counted

MOST_BYTES = 4 << 30
"""Of what grows with the tokens, in a call that is grown to the end of a row."""
MOST_CHECKED_TOKENS, MOST_INTERPRETED_GROWTH = 1 << 16, 4
MOST_NAMED = 3


@dataclass(frozen=True)
class Layer:
    """Recorded calls that differ in their token counts alone."""

    cases: tuple[Case, ...]
    ties: dict[tuple[int, int | None], int]
    """The sizes that follow the tokens, each with its factor."""

    def question(self, tokens: int, seed: int) -> Question:
        """From the next larger recorded call, whose routes are then real ones."""
        case = min(self.cases, key=lambda each: (tokens_of(each) < tokens, abs(tokens_of(each) - tokens)))
        sizes = tuple(Resize(*slot, factor * tokens) for slot, factor in self.ties.items())
        return case, Trial("rotated", seed, sizes=sizes, spread="untouched")

    @property
    def largest(self) -> int:
        return max(map(tokens_of, self.cases))

    @property
    def affordable(self) -> int:
        """The arguments and the first launch's output stand for all that a call allocates."""
        case = max(self.cases, key=tokens_of)
        arguments = leaves(call_of(case, False))
        given = sum(2 * math.prod(shape_of(arguments[place])) for place, _ in self.ties)
        # The largest is the weights, unless the tokens have outgrown them.
        made = sorted(each.nbytes for each in case.launch.tensors.values())[-2:][0]
        return min(MOST_CHECKED_TOKENS, MOST_BYTES * self.largest // (given + made))


@dataclass(frozen=True)
class Row:
    """The counts to which the patch gives one other config."""

    layer: Layer
    picked: Picked
    sizes: tuple[int, ...]

    def __str__(self) -> str:
        low, high = self.picked.low, self.picked.high
        counts = f"{low:,} or more" if high == MOST_TOKENS else f"{low:,} to {high:,}"
        config = ", ".join(
            f"{name}={value}" for each in self.picked.configs[:1] for name, value in each.items()
        )
        return f"{counted(low, 'token') if low == high else f'{counts} tokens'} ({config})"


def tokens_of(case: Case) -> int:
    assert case.site.pick
    return case.site.pick.tokens


def layers_of(cases: Sequence[Case]) -> list[Layer]:
    """Raises `UnprovedError` if a call cannot be made at other token counts."""
    alike: dict[str, list[Case]] = {}
    for case in cases:
        assert case.site.pick
        alike.setdefault(repr((case.callee, case.site.pick.layer, _kind(case.arguments))), []).append(case)
    layers = []
    for own in alike.values():
        sizes = [(tokens_of(case), sizes_of(call_of(case, False))) for case in own]
        tokens, first = sizes[0]
        # With one count alone, a multiple or an integer may fit by chance.
        is_varied = len({count for count, _ in sizes}) > 1
        ties = {
            slot: size // tokens
            for slot, size in first.items()
            if tokens and size and (slot[1] in (0, None) if is_varied else slot[1] == 0 and size == tokens)
            if all(others.get(slot) == size // tokens * count for count, others in sizes)
        }
        if not ties:
            raise UnprovedError(f"no argument of `{own[0].callee.name}` has a row for each token")
        layers.append(Layer(tuple(own), ties))
    return layers


class Tables:
    def __init__(self, workers: Workers, examiner: Examiner, limit_s: Callable[[], float]) -> None:
        self._workers, self._examiner, self._limit_s = workers, examiner, limit_s

    def picked(self, case: Case, overlay: Overlay) -> tuple[Picked, ...]:
        return self._workers.ask(PickRows(case, overlay, _keys(overlay)), tuple[Picked, ...], self._limit_s())

    def prove(self, cases: Sequence[Case], overlay: Overlay) -> tuple[list[Answer], list[str]]:
        """The checks that the changed rows have passed, and a remark on each. All that fail are named."""
        if (key := max(_keys(overlay), default=0)) > MOST_TOKENS:
            raise UnprovedError(f"the row for {key:,} tokens is too large to be checked")
        rows = [row for layer in layers_of(cases) for row in self._changed(layer, overlay)]
        seed = self._examiner.seed
        self._examiner.precompile(
            [row.layer.question(size, seed) for row in rows for size in row.sizes], overlay
        )
        answers, remarks, wrong, unproved = list[Answer](), list[str](), list[str](), list[str]()
        for row in rows:
            try:
                passed = dict(self._check(row, overlay))
            except UnprovedError as error:
                unproved.append(f"the row for {row} {error}")
            except (WrongError, WorkerError) as error:
                if isinstance(error, WorkerError) and error.failure is Failure.NO_START:
                    raise
                wrong.append(f"the row for {row}" + (f" fails {error}" if len(wrong) < MOST_NAMED else ""))
            else:
                answers += passed.values()
                remarks.append(_remark(row, sorted(passed)))
        if wrong:
            raise WrongError(f"of its {counted(len(rows), 'changed row')}, {'; '.join(wrong)}")
        if unproved:
            raise UnprovedError("; ".join(unproved[:MOST_NAMED]))
        scope = (
            "All other token counts get the config that they got before. The file's name is its only guard: "
            "another model that looks for the same name would get these rows too."
        )
        return answers, [*dict.fromkeys(remarks), scope]

    def idle(self, cases: Sequence[Case], overlay: Overlay) -> list[str]:
        """The files that make no difference to any of these calls. Every row of the others is checked."""
        firsts = [layer.cases[0] for layer in layers_of(cases)]
        rests = {path: {other: text for other, text in overlay.items() if other != path} for path in overlay}
        return [
            path
            for path, rest in rests.items()
            if all(self.picked(case, rest) == self.picked(case, overlay) for case in firsts)
        ]

    def _changed(self, layer: Layer, overlay: Overlay) -> Iterator[Row]:
        before, top = self.picked(layer.cases[0], {}), MOST_INTERPRETED_GROWTH * layer.largest
        top = max(2 * layer.largest, layer.affordable if self._workers.measured else top)
        for new in self.picked(layer.cases[0], overlay):
            met = [old for old in before if old.low <= new.high and new.low <= old.high]
            if differing := [old for old in met if old.configs != new.configs]:
                low, high = max(new.low, differing[0].low), min(new.high, differing[-1].high)
                # Where the shipped config changes, the code around it may too.
                borders = [size for old in met for size in (old.low, old.high)]
                sizes = sizes_to_try(SizeRange(low=low, high=min(high, top)), borders) if low <= top else []
                yield Row(layer, dataclasses.replace(new, low=low, high=high), tuple(sizes))

    def _check(self, row: Row, overlay: Overlay) -> Iterator[tuple[int, Answer]]:
        if not row.sizes:
            raise UnprovedError("is too large to be checked here")
        for size in row.sizes:
            case, trial = row.layer.question(size, self._examiner.seed)
            if not self._examiner.survey(case, trial):
                if size > max(2 * row.layer.largest, row.sizes[0]):  # It may be out of memory.
                    return
                why = self._examiner.refusal(case, trial)
                raise UnprovedError(
                    f"cannot be checked: the original takes no call of {counted(size, 'token')} ({why})"
                )
            questions = [(case, trial)]
            if size == row.sizes[0]:  # Recorded scales may all be equal, and hide a tile that spans two.
                questions += self._examiner.accepted([(case, dataclasses.replace(trial, kind="random"))])
            with self._workers.runner() as worker:
                answer = self._examiner.examine(worker, overlay, questions)[0]
            # A call that is cut into chunks never asks for so many.
            if size in answer.checked.picked:
                yield size, answer
            elif size == row.sizes[0]:
                raise UnprovedError(f"is not asked for by a call of {size:,} tokens")


def _remark(row: Row, sizes: Sequence[int]) -> str:
    listed = ", ".join(map(str, sizes))
    recorded = [
        count for count in map(tokens_of, row.layer.cases) if row.picked.low <= count <= row.picked.high
    ]
    calls = (
        f"Recorded calls: {', '.join(map(str, sorted(set(recorded))))}" if recorded else "No recorded call"
    )
    return f"The row for {row} was checked at {listed}. {calls}{'' if recorded else ', so never timed'}."


def _keys(overlay: Overlay) -> tuple[int, ...]:
    keys = list[int]()
    for text in overlay.values():
        try:
            table = json.loads(text)
        except ValueError:  # Its reader reports that.
            continue
        keys += numbers_in(table) if isinstance(table, dict) else []
    return tuple(keys)


def _kind(node: object) -> object:
    """Stored arguments without their sizes."""
    if isinstance(node, dict):
        return [
            (key, (each[1], len(each[2])) if key == "tensor" else _kind(each)) for key, each in node.items()
        ]
    if isinstance(node, list | tuple):
        return list(map(_kind, node))
    return "size" if type(node) is int else node
