"""Run as a program: prints which torch, Triton and GPU this interpreter has."""

import dataclasses
import gc
import importlib.util
import os
import sys

from hyperloom.runtime import json_records, wire


def describe(package: str | None) -> wire.Machine:
    import torch

    gpu, gpus = None, list[wire.Gpu]()
    if torch.cuda.is_available():
        device, *_ = visible = list(map(torch.cuda.get_device_properties, range(torch.cuda.device_count())))
        gpus = [
            wire.Gpu(index, str(each.uuid)) for index, each in enumerate(visible) if each.name == device.name
        ]
        is_amd = torch.version.hip is not None
        gpu = wire.Target(
            name=device.name,
            backend="hip" if is_amd else "cuda",
            arch=device.gcnArchName.partition(":")[0] if is_amd else f"sm_{device.major}{device.minor}",
            compute_units=device.multi_processor_count,
            shared_memory=getattr(device, "shared_memory_per_block_optin", 0)
            or getattr(device, "shared_memory_per_block", 0),  # ROCm's torch 2.9 has neither.
            cache=device.L2_cache_size,
            warp_size=device.warp_size,
        )
    import triton

    spec = importlib.util.find_spec(package) if package else None
    folder = next(iter(spec.submodule_search_locations or ()), None) if spec else None
    return wire.Machine(str(torch.__version__), triton.__version__, gpu, tuple(gpus), folder)


if __name__ == "__main__":
    gc.disable()
    machine = describe(next(iter(sys.argv[1:]), None))
    print("\n" + json_records.dumps(machine), flush=True)
    if machine.gpu:  # The last answer counts, so a check that crashes costs only itself.
        from hyperloom.runtime.self_checks import misses_graph_kernels

        checked = dataclasses.replace(machine, misses_graph_kernels=misses_graph_kernels())
        print("\n" + json_records.dumps(checked), flush=True)
    os._exit(0)  # Taking torch apart would take another second.
