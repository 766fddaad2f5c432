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
from shipping.measure import alternate, copy_bytes_per_us, matmul_flops_per_us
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


def contest_apart(name: str, sources: Path, folder: Path, overlay: dict[str, str], compiles: int) -> Contest:
    """In a fresh process, which takes a fault with it and leaves the GPU free for the next run."""
    crashing: list[Config] = []
    while True:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                return pool.submit(contest, name, sources, folder, overlay, compiles, crashing).result()
            except CrashError as error:
                crashing += error.args


def contest(
    name: str, sources: Path, folder: Path, overlay: dict[str, str], compiles: int, crashing: Sequence[Config]
) -> Contest:
    """With no compiles, `triton.autotune` is left out."""
    os.environ["TRITON_CACHE_DIR"] = str(folder / "contest-cache")
    case = CASES[name]
    subject = Subject(case, sources)
    arms = {"shipped": subject.shipped}
    if overlay:
        arms["hyperloom"] = subject.patched(overlay, folder)
    patch_fault = subject.fault(arms["hyperloom"]) if overlay else None
    autotuned = autotune(subject, compiles, crashing) if compiles else None
    if autotuned:
        arms["autotune"] = configured(subject, autotuned.best_correct)
        if autotuned.fault:
            arms["wrong_pick"] = configured(subject, autotuned.pick)
    gpu = torch.cuda.get_device_properties(0)
    flusher = Flusher(gpu.L2_cache_size)
    rounds = alternate(arms, subject.restore, flusher)
    rounds.setdefault("hyperloom", rounds["shipped"])
    copy_us = case.least_bytes / copy_bytes_per_us(flusher)
    return Contest(
        gpu=gpu.name,
        time_us={side: statistics.median(times) for side, times in rounds.items()},
        speedup={
            side: statistics.median(old / new for old, new in zip(rounds["shipped"], times, strict=True))
            for side, times in rounds.items()
        },
        patch_fault=patch_fault,
        autotuned=autotuned,
        floor_us=max(copy_us, case.flops / matmul_flops_per_us(case.dtype, flusher)),
        copy_us=copy_us,
    )
