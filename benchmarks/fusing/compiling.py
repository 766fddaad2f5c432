"""Compiles a launcher's kernels for a GPU that need not be there."""

import contextlib

import triton

from hyperloom.runtime.cpu.pretend import pretend_triton


def compiled_for(target, fused, *calls):
    """What each launch of each call would run. A kernel that needs no recompile is the same object."""
    kernels = []

    def compile_only(kernel):
        run = kernel.run
        return lambda *args, warmup, **options: kernels.append(run(*args, warmup=True, **options))

    pretend_triton(target)
    with contextlib.ExitStack() as stack:
        for kernel in [each for each in vars(fused.module).values() if isinstance(each, triton.JITFunction)]:
            kernel.device_caches.clear()
            kernel.run = compile_only(kernel)
            stack.callback(delattr, kernel, "run")
        for inputs in calls:
            fused(inputs)
    return kernels
