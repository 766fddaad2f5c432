"""The rival: `triton.autotune` over the shipped kernel's own knobs."""

import itertools
import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import triton
from shipping.case import Config, Space
from shipping.precompile import precompile
from shipping.subject import Launch, Subject

from hyperloom.runtime.worker.timing import Action

DEFAULT_OPTIONS = {"num_warps": 4, "num_stages": 2 if torch.version.hip else 3}


class CrashError(Exception):
    """The config in `args` faulted on the GPU, which leaves the process useless."""


@dataclass(frozen=True)
class Autotuned:
    pick: Config
    fault: str | None
    """How the pick's output is wrong. `triton.autotune` does not look."""
    best_correct: Config
    compiles: int
    """Besides the shipped config."""
    unusable: int
    """How many of them failed to compile, took too long, did not fit the GPU, or crashed."""
    crashing: Sequence[Config]
    """Each would have ended `triton.autotune`'s process."""
    wall_s: float


def sample(space: Space, shipped: Config, count: int) -> list[Config]:
    """The shipped config and up to `count` others. A larger count only adds to a smaller one's."""
    every = [
        shipped | dict(zip(space.knobs, values, strict=True))
        for values in itertools.product(*space.knobs.values())
    ]
    others = [config for config in every if config != shipped and space.is_sensible(config)]
    random.Random(0).shuffle(others)
    return [shipped, *others[:count]]


def autotune(subject: Subject, compiles: int, crashing: Sequence[Config]) -> Autotuned:
    started, space, launch = time.monotonic(), subject.case.space, subject.launch
    shipped = {name: (DEFAULT_OPTIONS | launch.arguments)[name] for name in (*space.knobs, *DEFAULT_OPTIONS)}
    configs = sample(space, shipped, compiles)
    launches = [partial(launch.kernel[launch.grid], **launch.arguments | config) for config in configs]
    built = itertools.compress(configs, precompile(launches))
    compiled = [config for config in built if config not in crashing]
    tuner = _tuned(subject, compiled)
    wall_s = time.monotonic() - started
    # With one config, Triton times nothing.
    timings = getattr(tuner, "configs_timings", {tuner.best_config: [0.0]})
    ranked = [
        compiled[tuner.configs.index(config)]
        for config in sorted(timings, key=timings.get)
        if math.isfinite(timings[config][0])
    ]
    fault = subject.fault(configured(subject, ranked[0]))
    correct = (config for config in ranked[1:] if not subject.fault(configured(subject, config)))
    return Autotuned(
        pick=ranked[0],
        fault=fault,
        best_correct=next(correct, shipped) if fault else ranked[0],
        compiles=len(configs) - 1,
        unusable=len(configs) - len(ranked),
        crashing=crashing,
        wall_s=wall_s,
    )


def configured(subject: Subject, config: Config) -> Action:
    return _through(_tuner(subject, [config]), subject)


def _tuned(subject: Subject, configs: Sequence[Config]) -> Any:
    tuner, launched = _tuner(subject, configs), []
    for own, config in zip(tuner.configs, configs, strict=True):
        own.pre_hook = lambda _, config=config: launched.append(config)
    try:
        _through(tuner, subject)()
    except RuntimeError as error:
        # Triton waits for each config before it launches the next.
        if launched and "illegal" in str(error):
            raise CrashError(launched[-1]) from error
        raise
    return tuner


def _tuner(subject: Subject, configs: Sequence[Config]) -> Any:
    def as_triton(config: Config) -> triton.Config:
        tiles = {name: value for name, value in config.items() if name not in DEFAULT_OPTIONS}
        return triton.Config(tiles, **{name: config[name] for name in DEFAULT_OPTIONS})

    return triton.autotune([as_triton(config) for config in configs], key=[])(subject.launch.kernel)


def _through(tuner: Any, subject: Subject) -> Action:
    space = subject.case.space

    def tuned(launch: Launch) -> Any:
        fixed = launch.arguments.keys() - {*space.knobs, *DEFAULT_OPTIONS}
        return tuner[space.grid or launch.grid](**{name: launch.arguments[name] for name in fixed})

    return subject.intercepted(tuned)
