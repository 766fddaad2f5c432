"""Run as a program: prints which torch, Triton and GPU this interpreter has."""

import importlib.util
import sys

from hyperloom.runtime import wire


def describe(package: str | None) -> wire.Machine:
    import torch

    gpu = gpu_id = None
    if torch.cuda.is_available():
        device = torch.cuda.get_device_properties(torch.cuda.current_device())
        gpu_id = str(device.uuid)
        is_amd = torch.version.hip is not None
        gpu = wire.Target(
            name=device.name,
            backend="hip" if is_amd else "cuda",
            arch=device.gcnArchName.partition(":")[0] if is_amd else f"sm_{device.major}{device.minor}",
            compute_units=device.multi_processor_count,
            shared_memory=getattr(device, "shared_memory_per_block_optin", 0)
            or device.shared_memory_per_block,
            cache=device.L2_cache_size,
            warp_size=device.warp_size,
        )
    import triton

    spec = importlib.util.find_spec(package) if package else None
    folder = next(iter(spec.submodule_search_locations or ()), None) if spec else None
    return wire.Machine(str(torch.__version__), triton.__version__, gpu, gpu_id, folder)


if __name__ == "__main__":
    print("\n" + wire.dumps(describe(next(iter(sys.argv[1:]), None))))
