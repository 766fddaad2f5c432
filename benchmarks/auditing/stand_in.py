"""Without a GPU: tensors stay on the CPU, and a guard's questions get the answers of the run's target."""

import contextlib
import os
import sys
from types import SimpleNamespace

import torch


class OnCpu(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        def placed(value):
            return "cpu" if isinstance(value, str) and value == "cuda" else value

        return function(*map(placed, args), **{name: placed(value) for name, value in (kwargs or {}).items()})


def stand_in_for(target):
    assert "triton" not in sys.modules, "Triton chooses its interpreter when it is imported"
    os.environ["TRITON_INTERPRET"] = "1"
    import triton
    from triton.backends.compiler import GPUTarget

    is_amd = target["backend"] == "hip"
    capability = divmod(int(target["arch"][3:-1] if is_amd else target["arch"].removeprefix("sm_")), 10)
    properties = SimpleNamespace(
        name=target["name"],
        gcnArchName=target["arch"],
        major=capability[0],
        minor=capability[1],
        multi_processor_count=target["compute_units"],
        warp_size=target["warp_size"],
        shared_memory_per_block_optin=target["shared_memory"],
    )
    answers = {
        "is_available": True,
        "current_device": 0,
        "get_device_properties": properties,
        "get_device_capability": capability,
        "get_device_name": target["name"],
        "device": contextlib.nullcontext(),
        "synchronize": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    torch.version.hip, torch.version.cuda = ("7.0.0", None) if is_amd else (None, "13.0")
    torch.Tensor.is_cuda = property(lambda tensor: True)
    arch = target["arch"] if is_amd else 10 * capability[0] + capability[1]
    current = GPUTarget(target["backend"], arch, target["warp_size"])
    triton.runtime.driver.set_active(SimpleNamespace(get_current_target=lambda: current))
    OnCpu().__enter__()
