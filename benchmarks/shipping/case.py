"""What the benchmark knows about one shipping kernel at one shape."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

import torch
from shipping.sizes import Count, Lengths

SGLANG_OPS = Path("sglang-1.0.1/sglang/kernels/ops")
LIGER_OPS = Path("liger-kernel-0.8.7/liger_kernel/ops")
VLLM = Path("vllm-0.17.1-uncompiled/vllm")
VLLM_LAYERS = VLLM / "model_executor/layers"
AITER_OPS = Path("aiter-0.1.7/aiter/ops/triton")
FLA_OPS = Path("fla-core-0.6.2/fla/ops")
TRITON_KERNELS = Path("triton_kernels/triton_kernels")

Arguments = dict[str, Any]
Config = dict[str, int]
Load = Callable[[Path, str], Any]
"""Gives a definition by its name and its file, such as `Case.file`."""


@dataclass(frozen=True)
class Space:
    """What a careful author would hand to `triton.autotune`."""

    knobs: Mapping[str, tuple[int, ...]]
    grid: Callable[[Arguments], tuple[int, ...]] | None = None
    """From the kernel's arguments. None where the launcher's own grid holds for every config."""
    is_sensible: Callable[[Config], bool] = lambda config: True


WARPS_ONLY = Space({"num_warps": (1, 2, 4, 8, 16, 32)})
"""For a kernel without a loop, whose tile has to span its row."""
WARPS_AND_STAGES = {"num_warps": (1, 2, 4, 8), "num_stages": (1, 2, 3, 4)}


@dataclass(frozen=True, kw_only=True)
class Case:
    name: str
    file: Path
    launcher: str
    kernel: str
    """The hot one, if the launcher has several."""
    full: partial[Arguments]
    small: partial[Arguments]
    varies: Count | Lengths
    width: str
    """A parameter of the builder that belongs to the model, and that may be halved."""
    writes: tuple[str, ...] = ()
    """The arguments through which the launcher gives results."""
    scratch: tuple[str, ...] = ()
    """Those that it only works in."""
    wrap: Callable[[Load, Arguments], Arguments] = lambda load, arguments: arguments
    """Puts tensors into the library's own classes, of which a patched copy has its own."""
    least_bytes: int
    flops: int
    dtype: torch.dtype = torch.bfloat16
    """Whose matmul rate bounds `flops`."""
    space: Space | None
    """None if the kernel ships under `triton.autotune`."""
    baseline: float | None = None
    """The speed-up that a script with grids written for this kernel reached on an H100."""

    def arguments(self, small: bool = False) -> Arguments:
        torch.manual_seed(0)
        return self.small() if small else self.full()

    def call(self, load: Load, arguments: Arguments) -> Callable[[], Any]:
        return partial(load(self.file, self.launcher), **self.wrap(load, arguments))

    def sizes(self, small: bool) -> dict[str, int]:
        return self.varies.sizes(self._parameters(small))

    def drawn(
        self, small: bool, sizes: dict[str, int], random: Random, is_other_width: bool
    ) -> Arguments | None:
        """Arguments of other sizes. None if those do not fit together."""
        changes = self.varies.parameters(sizes, random)
        if changes is None:
            return None
        parameters = self._parameters(small) | changes
        if is_other_width:
            parameters[self.width] //= 2
        return self.full.func(**parameters)

    def _parameters(self, small: bool) -> dict[str, Any]:
        builder = self.small if small else self.full
        return inspect.signature(builder.func).bind_partial(*builder.args).arguments | builder.keywords

    def restorer(self, arguments: Arguments) -> Callable[[], None]:
        """Undoes a call, so that the next does not find its answer already in its output buffers."""
        unwritten = {name: arguments[name].clone() for name in self.writes + self.scratch}

        def restore() -> None:
            for name, tensor in unwritten.items():
                arguments[name].copy_(tensor)

        return restore

    def source_root(self, sources: Path) -> Path:
        return sources / self.file.parts[0]


def fills_registers(config: Config, accumulator_elements: int) -> bool:
    """A smaller share of the accumulator leaves threads idle, and a larger one spills."""
    return 8 <= accumulator_elements // (32 * config["num_warps"]) <= 128
