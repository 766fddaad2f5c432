"""Shipped, Hyperloom's patch and autotune's pick, side by side in one process."""

import multiprocessing
import os
import statistics
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch
from shipping.autotune import Autotuned, CrashError, autotune, configured
from shipping.case import Config
from shipping.cases import CASES
from shipping.floors import compile_case
from shipping.measure import Roofline, alternate
from shipping.subject import Subject

from hyperloom.runtime.worker.timing import Flusher


@dataclass(frozen=True)
class Contest:
    gpu: str
    time_us: dict[str, float]
    """Of the whole launcher, by side: shipped, hyperloom, autotune (its best correct config), wrong_pick."""
    speedup: dict[str, float]
    """Each side's over shipped: the median of the rounds' ratios."""
    patch_fault: str | None
    autotuned: Autotuned | None
    floor_us: float
    copy_us: float
    """What a plain copy takes to move the case's bytes."""


def contest_apart(name: str, sources: Path, folder: Path, patched: Path | None, compiles: int) -> Contest:
    """In a fresh process, which takes a fault with it and leaves the GPU free for the next run."""
    crashing: list[Config] = []
    while True:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                return pool.submit(contest, name, sources, folder, patched, compiles, crashing).result()
            except CrashError as error:
                crashing += error.args


def contest(
    name: str, sources: Path, folder: Path, patched: Path | None, compiles: int, crashing: Sequence[Config]
) -> Contest:
    """`patched` is like `sources`. With no compiles, `triton.autotune` is left out."""
    os.environ["TRITON_CACHE_DIR"] = str(folder / "contest-cache")
    case = CASES[name]
    if case.space is None:
        compile_case(name, sources)
    subject = Subject(case, sources)
    arms = {"shipped": subject.shipped}
    if patched:
        arms["hyperloom"] = subject.call_in(patched)
    patch_fault = subject.fault(arms["hyperloom"]) if patched else None
    autotuned = autotune(subject, compiles, crashing) if compiles and case.space else None
    if autotuned:
        arms["autotune"] = configured(subject, autotuned.best_correct)
        if autotuned.fault:
            arms["wrong_pick"] = configured(subject, autotuned.pick)
    gpu = torch.cuda.get_device_properties(0)
    flusher = Flusher(gpu.L2_cache_size)
    rounds = alternate(arms, subject.restore, flusher)
    rounds.setdefault("hyperloom", rounds["shipped"])
    if compiles:
        rounds.setdefault("autotune", rounds["shipped"])
    roofline = Roofline(flusher)
    return Contest(
        gpu=gpu.name,
        time_us={side: statistics.median(times) for side, times in rounds.items()},
        speedup={
            side: statistics.median(old / new for old, new in zip(rounds["shipped"], times, strict=True))
            for side, times in rounds.items()
        },
        patch_fault=patch_fault,
        autotuned=autotuned,
        floor_us=roofline.floor_us(case),
        copy_us=roofline.copy_us(case),
    )
