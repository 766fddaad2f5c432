"""The workload's Python: finding it, asking what it has, and putting the runtime into it."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from hyperloom import runtime
from hyperloom.errors import InputError
from hyperloom.runtime import json_records, wire

BOOT = Path(runtime.__file__).parent / "boot"
OLDEST_TRITON = (3, 4)
WITHOUT_TORCH_COMPILE = {"TORCHDYNAMO_DISABLE": "1", "TORCH_COMPILE_DISABLE": "1"}
"""With only the first, vLLM still sets out to compile, and fails."""


def environment(*, gpu: bool, interpret: bool = False) -> dict[str, str]:
    variables = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(BOOT), os.environ.get("PYTHONPATH")])),
        "PYTHONDONTWRITEBYTECODE": "1",  # BOOT lifts this for installed packages.
        "PYTHONUNBUFFERED": "1",
        "TRITON_INTERPRET": str(int(interpret)),
    }
    variables.pop("HYPERLOOM_PROBE", None)
    return variables if gpu else {**variables, "CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}


def only_gpu(index: int, target: wire.Target, variables: Mapping[str, str]) -> dict[str, str]:
    """The variables that leave one visible GPU. HIP counts within what ROCR_VISIBLE_DEVICES leaves."""
    names = ["CUDA_VISIBLE_DEVICES"]
    if target.backend == "hip":
        names.insert(0, "HIP_VISIBLE_DEVICES")
    listed = next((variables[name].split(",") for name in names if variables.get(name)), None)
    return dict.fromkeys(names, listed[index].strip() if listed else str(index))


def python_of(command: Sequence[str]) -> str:
    """The Python that a command names, itself or in its `#!` line; ours if it names none."""
    words = list(command[:1])
    if program := shutil.which(command[0]):
        with Path(program).open("rb") as file:
            first = file.readline(512).decode(errors="replace")
        words += first[2:].split() if first.startswith("#!") else []
    return next((word for word in words if re.fullmatch(r"python[\d.]*", Path(word).name)), sys.executable)


def describe(python: str, package: str | None) -> wire.Machine:
    command = [python, "-m", "hyperloom.runtime.machine", *filter(None, [package])]
    try:
        done = subprocess.run(
            command, env=environment(gpu=True), capture_output=True, text=True, errors="replace", timeout=600
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"cannot run {python}: {getattr(error, 'strerror', 'it did not answer')}") from None
    answer = next((line for line in done.stdout.splitlines()[::-1] if line.startswith('{"torch"')), None)
    if answer is None:
        cause = done.stderr.strip().rpartition("\n")[2] or "it is not Python 3.10 or newer"
        raise InputError(
            f"{python} cannot run kernels ({cause}); install torch, Triton and numpy there, "
            "or name the workload's interpreter with --python"
        )
    machine = json_records.loads(wire.Machine, answer)
    if tuple(map(int, re.findall(r"\d+", machine.triton)[:2])) < OLDEST_TRITON:
        raise InputError(
            f"{python} has Triton {machine.triton}, and Hyperloom needs 3.4 or newer; take a newer image, "
            "since an upgrade by pip can replace a ROCm build of torch"
        )
    return machine
