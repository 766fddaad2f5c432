"""Eager, torch.compile and the patches: their wall time, and whether the patched model is still right."""

import contextlib
import itertools
import math
import statistics
from dataclasses import dataclass, field

import numpy as np
from modelling.patches import RunError
from modelling.sides import DEVICE, Remote, Side

ROUNDS = 12
ERROR_SLACK = 1.1
"""Two sound roundings of one model are not exactly as far from fp32 as each other."""


@dataclass
class Unseen:
    """The outputs at a size that was never recorded. An error is relative in norm, and against fp32."""

    size: tuple[int, int]
    eager_error: float
    patched_error: float
    launches: int


@dataclass
class Result:
    name: str
    run_s: float | None = None
    validation: dict | None = None
    """What the run itself reported."""
    patched_files: tuple[str, ...] = ()
    rounds_ms: dict[str, list[float]] = field(default_factory=dict)
    warm_up_s: dict[str, float] = field(default_factory=dict)
    kernels_us: dict[str, dict[str, float]] = field(default_factory=dict)
    """Of one call on each side, by the kernel's name."""
    unseen: list[Unseen] = field(default_factory=list)
    gradient_error: float | None = None
    """Against eager's, of the weight whose gradient moved most."""
    cpu_error: float | None = None
    faults: list[str] = field(default_factory=list)

    def ms(self, side):
        return statistics.median(self.rounds_ms[side]) if self.rounds_ms.get(side) else None

    def speedup(self, side):
        return self.ms(side) and self.ms("eager") / self.ms(side)


class Contest(contextlib.ExitStack):
    """Its steps fill in `result`. Only `time` needs the GPU to itself."""

    def __init__(self, model, result):
        super().__init__()
        self.model, self.result, self.sides = model, result, {}

    def prepare(self, copy, with_compile):
        self.copy, sides = copy, self.sides
        sides["eager"] = self.enter_context(Remote(self.model))
        if with_compile:
            sides["compile"] = self.enter_context(Remote(self.model))
        if copy.files:
            sides["patched"] = self.enter_context(Remote(self.model, copy.folders))
        for side in sides.values():
            side.built.result()
        if copy.files and not sides["patched"].ask(Side.has_loaded, copy.files).result():
            raise RunError("the model loads no patched file of the copy")
        warming = {
            name: side.ask(Side.compile if name == "compile" else Side.warm_up)
            for name, side in sides.items()
        }
        if with_compile and (error := warming["compile"].exception()):
            self.result.faults.append(f"torch.compile raised {type(error).__name__}: {str(error)[:500]}")
            del warming["compile"], sides["compile"]
        self.result.warm_up_s = {name: each.result() for name, each in warming.items()}

    def time(self):
        # In every order, since a GPU's clocks depend on what ran before.
        for order in itertools.islice(itertools.cycle(itertools.permutations(self.sides)), ROUNDS):
            for name in order:
                self.result.rounds_ms.setdefault(name, []).append(self.sides[name].ask(Side.time_ms).result())
        self.result.kernels_us = {
            name: side.ask(Side.kernels_us).result() for name, side in self.sides.items()
        }

    def check(self):
        if self.copy.files:
            eager, patched = self.sides["eager"], self.sides["patched"]
            _check_outputs(eager, patched, self.model, self.copy.kernels(), self.result)
            _check_gradients(eager, patched, self.result)
            _check_cpu(eager, patched, self.result)


def _check_outputs(eager, patched, model, kernels, result):
    asked = eager.ask(Side.exact_outputs), eager.ask(Side.outputs), patched.ask(Side.outputs)
    answers = [each.result() for each in (*asked, patched.ask(Side.launches, kernels))]
    for size, exact, before, after, launches in zip(model.unseen, *answers, strict=True):
        found = Unseen(size, _error(exact, before), _error(exact, after), launches)
        result.unseen.append(found)
        if not found.patched_error <= ERROR_SLACK * found.eager_error < math.inf:
            result.faults.append(f"the outputs at {size} are further from fp32 than eager's")
        if not launches and DEVICE == "cuda":
            result.faults.append(f"no kernel of the patches ran at {size}")


def _check_gradients(eager, patched, result):
    def moved(other):
        is_whole = before and before.keys() == other.keys()
        return max(_error(before[name], other[name]) for name in before) if is_whole else math.inf

    before, after = _of_both(eager, patched, Side.gradients)
    result.gradient_error = moved(after)
    # An operator may have no deterministic form.
    if (
        result.gradient_error
        and not result.gradient_error <= 2 * moved(eager.ask(Side.gradients).result()) < math.inf
    ):
        result.faults.append("training gets other gradients")


def _check_cpu(eager, patched, result):
    result.cpu_error = _error(*_of_both(eager, patched, Side.cpu_output))
    if result.cpu_error:
        result.faults.append("the outputs on the CPU differ from eager's")


def _of_both(eager, patched, method):
    return [each.result() for each in (eager.ask(method), patched.ask(method))]


def _error(reference, values):
    error = float(np.linalg.norm(values - reference) / (np.linalg.norm(reference) or 1))
    return error if math.isfinite(error) else math.inf
