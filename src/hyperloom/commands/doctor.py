"""What this machine can do, and the fix for what it cannot."""

import shutil
import sys
from collections.abc import Iterator
from typing import Literal

from hyperloom.agents.kernel.backends import registry
from hyperloom.agents.kernel.sources.index import SourceIndex
from hyperloom.configuration import FILE, config_file
from hyperloom.endpoint import Endpoint
from hyperloom.errors import InputError
from hyperloom.records.base import Record
from hyperloom.runtime.native.device_code import CLANGS
from hyperloom.settings import Settings
from hyperloom.workload.python import describe

PROGRAMS = {
    "C++ compiler": (("c++",), "install g++; Triton's launchers and C++ kernels need it"),
    "ninja": (("ninja",), "pip install ninja; C++ extensions are built with it"),
    "Device compiler": (
        ("hipcc", "nvcc", *CLANGS[:-1]),
        "for C++ kernels, put hipcc, nvcc or clang 20 on the PATH",
    ),
    "git": (("git",), "install git; forge, GEAK and plug-ins work in a git tree"),
}


class DoctorCheck(Record):
    name: str
    is_ready: bool
    detail: str
    """What was found, or else the fix."""


class Checkup(Record):
    schema_version: Literal[1] = 1
    checks: tuple[DoctorCheck, ...]


def check_up(settings: Settings, may_ask_model: bool) -> Checkup:
    programs = [
        DoctorCheck(name=name, is_ready=bool(found), detail=found or fix)
        for name, (commands, fix) in PROGRAMS.items()
        for found in [next(filter(None, map(shutil.which, commands)), None)]
    ]
    settings_file = DoctorCheck(
        name="Settings", is_ready=True, detail=str(config_file() or f"the defaults; there is no {FILE} here")
    )
    interpreter, gpu = _interpreter(settings)
    return Checkup(
        checks=(
            interpreter,
            gpu,
            *programs,
            _roots(settings),
            settings_file,
            *_backends(settings, may_ask_model, gpu.is_ready),
        )
    )


def _interpreter(settings: Settings) -> Iterator[DoctorCheck]:
    try:
        machine = describe(settings.python or sys.executable, None)
    except InputError as error:
        yield DoctorCheck(name="torch and Triton", is_ready=False, detail=str(error))
        yield DoctorCheck(name="GPU", is_ready=False, detail="it is found through torch")
        return
    yield DoctorCheck(
        name="torch and Triton", is_ready=True, detail=f"torch {machine.torch}, Triton {machine.triton}"
    )
    found = machine.gpu and f"{len(machine.gpus)} x {machine.gpu.name} ({machine.gpu.arch})"
    fix = "none, so patches stay unmeasured; check the driver, torch's build and the *_VISIBLE_DEVICES"
    yield DoctorCheck(name="GPU", is_ready=bool(found), detail=found or fix)


def _roots(settings: Settings) -> DoctorCheck:
    try:
        roots = ", ".join(map(str, SourceIndex(settings.source_roots, None).roots))
    except InputError as error:
        return DoctorCheck(name="Source roots", is_ready=False, detail=str(error))
    fix = "no framework is installed here; to resolve a trace's kernels, pass --source-root"
    return DoctorCheck(name="Source roots", is_ready=bool(roots), detail=roots or fix)


def _backends(settings: Settings, may_ask_model: bool, has_gpu: bool) -> Iterator[DoctorCheck]:
    try:
        endpoint = Endpoint.from_environment(settings.llm_model)
        # Without what may stand before the host, which can be a password.
        address = endpoint.url.partition("://")[2].rpartition("@")[2].partition("?")[0]
        yield DoctorCheck(name="Endpoint", is_ready=True, detail=f"{endpoint.model} at {address}")
    except InputError as error:
        yield DoctorCheck(name="Endpoint", is_ready=False, detail=str(error))
    for name in registry.names():
        is_untried = name == "agent" and not may_ask_model and Endpoint.is_set()
        try:
            alone = settings.model_copy(update={"backends": ("tune" if is_untried else name,)})
            registry.prepare(alone)
            registry.require_gpu(alone, has_gpu)
            detail = "its endpoint was not tried; --ask-model sends it one word" if is_untried else "ready"
            yield DoctorCheck(name=f"Backend {name}", is_ready=True, detail=detail)
        except InputError as error:
            yield DoctorCheck(name=f"Backend {name}", is_ready=False, detail=str(error))
