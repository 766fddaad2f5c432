"""Serves an exported folder's GEMMs: rows of TunableOp's table, and kernels for `nn.Linear`.

This file is copied into that folder, and runs there without Hyperloom.
"""

import functools
import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from .overlay import log_use, say

MANIFEST = "gemms.json"
TABLE = "tunableop_results{}.csv"
"""torch adds the GPU's number to the name that it is given."""
ENABLED, FILENAME = "PYTORCH_TUNABLEOP_ENABLED", "PYTORCH_TUNABLEOP_FILENAME"
LAYERS = "torch.nn.modules.linear"


def variables(package: Path) -> dict[str, str]:
    return {ENABLED: "1", "PYTORCH_TUNABLEOP_TUNING": "0", FILENAME: str(package / TABLE.format(""))}


def install(package: Path) -> None:
    manifest = json.loads((package / MANIFEST).read_bytes())
    if manifest["rows"]:
        _serve_table(package, manifest["rows"])
    if manifest["kernels"]:
        sys.meta_path.insert(0, _AfterLayers(functools.partial(_serve_kernels, manifest["kernels"])))


def _serve_table(package: Path, paths: list[str]) -> None:
    """By variables. torch's functions would start the GPU, in every process and before any fork."""
    own = variables(package)
    if os.environ.get(ENABLED) == "1" and os.environ.get(FILENAME) != own[FILENAME]:
        say("TunableOp is on with another table, so the exported rows step aside")
        return
    os.environ.update(own)
    for path in paths:
        log_use(path)


class _AfterLayers:
    def __init__(self, callback: Callable[[ModuleType], None]) -> None:
        self._callback = callback

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != LAYERS:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        assert spec and spec.loader
        execute = spec.loader.exec_module

        def execute_then_call(module: ModuleType) -> None:
            execute(module)
            self._callback(module)

        vars(spec.loader)["exec_module"] = execute_then_call
        return spec


def _serve_kernels(kernels: list[dict[str, Any]], layers: Any) -> None:
    by_weight: dict[tuple[int, ...], list[tuple[str, str]]] = {}
    for kernel in kernels:
        by_weight.setdefault(tuple(kernel["weight"]), []).append((kernel["module"], kernel["path"]))
    torch, shipped = layers.torch, layers.Linear.forward

    @functools.wraps(shipped)
    def forward(self: Any, input: Any) -> Any:
        # A weight that is not among its parameters may be computed at each access.
        if not torch.compiler.is_compiling() and type(self._parameters.get("weight")) is layers.Parameter:
            for module, path in by_weight.get(self.weight.shape, ()):
                if (result := _kernel(module, path)(input, self.weight, self.bias)) is not None:
                    return result
        return shipped(self, input)

    # torch.jit.script compiles the shipped text, and seeks its names here.
    globals().update(F=layers.F, Tensor=layers.Tensor)
    layers.Linear.forward = forward


@functools.cache
def _kernel(module: str, path: str) -> Any:
    try:
        linear = importlib.import_module(f".{module}", __package__).linear
    except ImportError as error:
        say(f"{error}, so a GEMM's kernel steps aside")
        return lambda *_: None
    log_use(path)
    return linear
