"""Correctness: a variant against the original, on recorded calls and on inputs that no backend has seen."""

import contextlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from hyperloom.judge.baseline import shapes_of
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.pool.process import NO_START, Worker, WorkerError
from hyperloom.judge.refusals import WrongError
from hyperloom.runtime.requests import (
    Change,
    Check,
    Checked,
    Compile,
    Compiled,
    Overlay,
    Survey,
    Surveyed,
    Trial,
)
from hyperloom.runtime.wire import Case

RAGGED_SIZES = 3
Question = tuple[Case, Trial]
INPUTS = {
    "recorded": "",
    "refilled": " called again with other values in the same tensors",
    "random": " with random values",
    "large": " with large values",
    "small": " with small values",
    "padded": " with padded rows",
}


class Examiner:
    def __init__(self, workers: Workers, limit_s: Callable[[], float]) -> None:
        self._workers, self._limit_s = workers, limit_s
        self._seed = secrets.randbits(31)
        self.waived: set[str] = set()
        self._accepted: dict[tuple[str, Trial], bool] = {}

    @property
    def refilling(self) -> Trial:
        return Trial("refilled", self._seed)

    def unseen(self, cases: Sequence[Case], held_back: Sequence[Case], overlay: Overlay) -> list[Question]:
        """The further questions that the original can answer."""
        questions = [(case, trial) for case in cases for trial in self._trials(case)]
        questions += [(case, Trial()) for case in held_back]
        self._precompile(questions, overlay)
        return [question for question in questions if self.accepts(*question)]

    def accepts(self, case: Case, trial: Trial) -> bool:
        if (case.name, trial) not in self._accepted:
            with self._workers.runner() as worker:
                try:
                    is_accepted = self._accepted.get((case.name, trial))
                    if is_accepted is None:
                        is_accepted = not worker.ask(Survey(case, trial), Surveyed, self._limit_s()).refusal
                except WorkerError as error:
                    if error.kind == NO_START:  # That says nothing of the input.
                        raise
                    if error.kind == "OutOfMemoryError":
                        self.waived.add(
                            f"The GPU had no room to check {shapes_of(case)} on all unseen inputs."
                        )
                    is_accepted = False
                self._accepted[case.name, trial] = is_accepted
        return self._accepted[case.name, trial]

    def examine(self, worker: Worker, overlay: Overlay, questions: Sequence[Question]) -> set[Change]:
        changes: set[Change] = set()
        for case, trial in questions:
            inputs = INPUTS.get(trial.kind, f" with {trial.number} shortened to {trial.number - 1}")
            where = f"on {'a held-back call of ' * (not case.calls)}{shapes_of(case)}{inputs}"
            try:
                checked = worker.ask(Check(case, overlay, trial), Checked, self._limit_s())
            except WorkerError as error:
                if error.kind == "MisconductError":
                    raise WrongError(str(error)) from None
                if trial.kind != "recorded" and error.kind:
                    raise WrongError(f"{where}, which the original accepts, it raises {error}") from None
                raise
            if checked.mismatch:
                raise WrongError(f"{where}, {checked.mismatch}")
            changes.add(checked.change)
        return changes

    def _trials(self, case: Case) -> Iterator[Trial]:
        yield from (self.refilling, Trial("random", self._seed), Trial("large"), Trial("small"))
        if case.level != "launch":  # A bare launch has its sizes and strides in its grid and integers.
            shapes = list(_payload_shapes(case.arguments, case))
            yield from [Trial("padded")] * any(len(shape) > 1 for shape in shapes)
            sizes = [size for shape in shapes[:1] for size in shape] + [
                size for shape in shapes for size in shape[-2:]
            ]
            yield from [Trial("ragged", size) for size in dict.fromkeys(sizes) if size > 1][:RAGGED_SIZES]

    def _precompile(self, questions: Sequence[Question], overlay: Overlay) -> None:
        """A ragged size needs a binary of its own on each side, and the GPU should not wait for them."""

        def compile_one(request: Compile) -> None:
            with contextlib.suppress(WorkerError), self._workers.compiler() as worker:
                worker.ask(request, Compiled, self._limit_s())

        requests = []
        for case, trial in questions:
            is_accepted = self._accepted.get((case.name, trial))
            if trial.kind == "ragged" and self._workers.measured and is_accepted is not False:
                if is_accepted is None:
                    requests.append(Compile(case, {}, trial))
                requests.append(Compile(case, overlay, trial))
        with ThreadPoolExecutor(self._workers.width) as pool:
            list(pool.map(self._workers.alongside(compile_one), requests))


def _payload_shapes(node: Any, case: Case) -> Iterator[list[int]]:
    if isinstance(node, dict) and "tensor" in node:
        storage, _, shape, *_ = node["tensor"]
        yield from [shape] * case.storages[storage].payload
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _payload_shapes(child, case)
