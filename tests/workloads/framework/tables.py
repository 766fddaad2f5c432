import functools
import json
import os
from pathlib import Path

import torch

FOLDER = Path(__file__).parent / "configs"


@functools.lru_cache
def by_count(name, width):
    path = f"{FOLDER}/{name},N={width},device_name={torch.cuda.get_device_name()},block=[1, 1].json"
    if not os.path.exists(path):  # noqa: PTH110
        return None
    with open(path) as file:  # noqa: PTH123
        return {int(count): config for count, config in json.load(file).items()}


@functools.lru_cache
def general(name):
    return json.loads((FOLDER / f"gfx950-{name}.json").read_text())


@functools.lru_cache
def specific(name, width):
    fallback, path = general(name), FOLDER / f"gfx950-{name}-N={width}.json"
    return json.loads(path.read_text()) if path.is_file() else fallback


def by_bound(M, N):
    table = specific("BOUND", N)
    bounds = [8, 16, 32, 64]
    return next((table[f"M_LEQ_{n}"] for n in bounds if n >= M and f"M_LEQ_{n}" in table), table["any"])
