"""What the compiler says that a kernel needs."""

import contextlib
import importlib
import math
import re
import subprocess
import tempfile
from collections import Counter
from typing import Any

import triton

from hyperloom.runtime.requests import Build, Resources
from hyperloom.runtime.wire import Launch, Target

_MATRIX_INSTRUCTION = re.compile(
    r"^\s*(?:@!?%\w+\s+)?((?:v_mfma|v_smfmac|v_wmma|wgmma\.mma_async|tcgen05\.mma|mma\.s)[\w.:]*)",
    re.MULTILINE,
)


def build_of(compiled: Any, launch: Launch) -> Build:
    stages = compiled.asm
    return Build(
        launch,
        resources_of(compiled, math.prod(launch.grid)),
        dict(Counter(_MATRIX_INSTRUCTION.findall(stages.get("amdgcn") or stages["ptx"]))),
        ttir_of(compiled),
        stages["ttgir"],
    )


def build_launch_module(compiled: Any, target: Target) -> None:
    """Triton 3.6 compiles a C module for each signature at the first launch, while the GPU would wait."""
    vendor, kind = ("amd", "HIPLauncher") if target.backend == "hip" else ("nvidia", "CudaLauncher")
    with contextlib.suppress(Exception):  # Later releases have none. A real fault shows at the launch.
        launcher = getattr(importlib.import_module(f"triton.backends.{vendor}.driver"), kind)
        launcher(compiled.src, compiled.metadata)


def ttir_of(compiled: Any) -> str:
    return str(compiled.asm.get("ttir") or compiled.asm["ttgir"])  # Gluon starts at the second.


def resources_of(compiled: Any, programs: int) -> Resources:
    if "amdgcn" in compiled.asm:
        text = compiled.asm["amdgcn"]
        registers, spills = _number(r"\.vgpr_count:\s*", text), _number(r"\.vgpr_spill_count:\s*", text)
    else:
        with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
            cubin.write(compiled.asm["cubin"])
            cubin.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin.name]
            text = subprocess.check_output(command, text=True)
        registers, spills = _number("REG:", text), _number("STACK:", text) // 4
    # The assembly's own LDS figure is always 0: Triton allocates it at launch.
    return Resources(registers, spills, compiled.metadata.shared, compiled.metadata.num_warps, programs)


def _number(label: str, text: str) -> int:
    match = re.search(label + r"(\d+)", text)
    if not match:
        raise ValueError(f"the compiler's output has no {label}")
    return int(match[1])
