"""Launches compiled kernels under the hook, as on a GPU. Only the driver's launcher is a stand-in."""

import torch
import triton
from kernels import scale_kernel
from triton.compiler import CompiledKernel

from hyperloom.runtime import launches
from hyperloom.runtime.cpu.pretend import pretend_triton
from hyperloom.targets import target_named

seen, launched = [], []


class Noting(launches.Watcher):
    def launch(self, call, run):
        launch = call.describe()
        seen.append((launch.grid, launch.constexprs["BLOCK"], launch.is_precompiled))
        return run()


def load(handle):
    # As Triton does it: `run` is an attribute in 3.4, and later a property.
    name = "run" if triton.__version__.startswith("3.4") else "_run"
    setattr(handle, name, lambda *arguments: launched.append(arguments[0]))


pretend_triton(target_named("H100"))
CompiledKernel._init_handles = load
launches.watch(Noting())
x = torch.zeros(256)
handle = scale_kernel[(4,)](x, x, 256, 2.0, BLOCK=64)
handle[(3, 1, 1)](x, x, 192, 2.0, 64)
launches.unwatch()
scale_kernel[(2,)](x, x, 128, 2.0, BLOCK=64)
handle[(1, 1, 1)](x, x, 64, 2.0, 64)
assert seen == [((4,), 64, False), ((3,), 64, True)], seen
print(*launched)
