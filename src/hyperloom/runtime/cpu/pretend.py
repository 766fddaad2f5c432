"""Lets GPU code run where there is no GPU: tensors stay on the CPU, and the target answers queries."""

import contextlib
import sys
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

import torch

from hyperloom.runtime.frames import TORCH_FOLDER
from hyperloom.runtime.wire import Target

ARCHITECTURE_QUERIES = {
    "hip",
    "version",
    "gcnArchName",
    "get_device_capability",
    "get_device_properties",
    "get_device_name",
}


class OnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func in (torch.Tensor.cuda, torch.Tensor.pin_memory):
            return args[0]
        if func is torch.Tensor.to:
            args = (args[0], *map(_on_cpu, args[1:2]), *args[2:])
        if "device" in kwargs:
            kwargs["device"] = _on_cpu(kwargs["device"])
        kwargs.pop("pin_memory", None)
        return func(*args, **kwargs)


def pretend_torch(target: Target) -> None:
    major, minor = _capability(target)
    properties = SimpleNamespace(
        name=target.name,
        gcnArchName=target.arch,
        major=major,
        minor=minor,
        multi_processor_count=target.compute_units,
        warp_size=target.warp_size,
        L2_cache_size=target.cache,
        shared_memory_per_block=target.shared_memory,
        shared_memory_per_block_optin=target.shared_memory,
        shared_memory_per_multiprocessor=target.shared_memory,
    )
    answers = {
        "get_device_properties": properties,
        "get_device_capability": (major, minor),
        "get_device_name": target.name,
        "current_device": 0,
        "device": contextlib.nullcontext(),
        "set_device": None,
        "synchronize": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)

    # Only code that asks which GPU it has is told that there is one. The rest, torch above all,
    # would go on to streams and graphs, which the CPU cannot stand in for.
    def is_available() -> bool:
        caller = sys._getframe(1)
        return _is_user(caller) and not ARCHITECTURE_QUERIES.isdisjoint(caller.f_code.co_names)

    class Version(ModuleType):
        @property
        def hip(self) -> str | None:
            return "7.0.0" if target.backend == "hip" and _is_user(sys._getframe(1)) else None

        @property
        def cuda(self) -> str | None:
            return "13.0" if target.backend == "cuda" and _is_user(sys._getframe(1)) else None

    torch.cuda.is_available = is_available
    torch.version.__class__ = Version
    torch.Tensor.is_cuda = property(lambda tensor: _is_user(sys._getframe(1)))
    set_default_device = torch.set_default_device
    torch.set_default_device = lambda device: set_default_device(_on_cpu(device))
    OnCpu().__enter__()


def pretend_triton(target: Target) -> None:
    import triton
    from triton.backends.compiler import GPUTarget

    from hyperloom.runtime.handles import pretend_loaded

    arch = target.arch if target.backend == "hip" else int(target.arch.removeprefix("sm_"))
    properties = {
        "arch": target.arch,
        "max_shared_mem": target.shared_memory,
        "multiprocessor_count": target.compute_units,
        "warpSize": target.warp_size,
    }
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget(target.backend, arch, target.warp_size),
        get_current_device=lambda: 0,
        get_current_stream=lambda device=None: 0,
        get_active_torch_device=lambda: torch.device("cpu"),
        utils=SimpleNamespace(get_device_properties=lambda device: properties),
    )
    triton.runtime.driver.set_active(driver)
    triton.compiler.CompiledKernel._init_handles = pretend_loaded
    if triton.knobs.runtime.interpret:
        from hyperloom.runtime.cpu.interpreter import correct
        from hyperloom.runtime.cpu.jit import interpret_every_kernel

        correct()
        interpret_every_kernel()


def _capability(target: Target) -> tuple[int, int]:
    digits = target.arch.removeprefix("sm_") if target.backend == "cuda" else target.arch[3:-1]
    return int(digits[:-1]), int(digits[-1])


def _is_user(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(TORCH_FOLDER)


def _on_cpu(device: Any) -> Any:
    is_gpu = type(device) is int or (
        isinstance(device, str | torch.device) and str(device).startswith("cuda")
    )
    return torch.device("cpu") if is_gpu else device
