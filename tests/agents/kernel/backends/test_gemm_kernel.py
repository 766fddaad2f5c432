"""The skinny kernel's tiles: right at sizes that they do not divide, and within each target's resources."""

import json
import subprocess
import sys

import pytest

from hyperloom.agents.kernel.backends.gemm import skinny
from hyperloom.agents.kernel.plan.gemms import Product, Shape
from hyperloom.records.plan import GemmCall
from hyperloom.targets import target_named
from hyperloom.workload.python import environment

START = """
import importlib, json, sys, torch, triton
from hyperloom.runtime import json_records, wire
from hyperloom.runtime.cpu.pretend import pretend_torch, pretend_triton

target = json_records.loads(wire.Target, sys.argv[1])
count, (m, n, k) = int(sys.argv[2]), map(int, sys.argv[3:])
pretend_torch(target)
pretend_triton(target)
modules = [importlib.import_module(f"tile_{number}") for number in range(count)]
"""
ERRORS = """
torch.manual_seed(0)
x, weight, bias = (torch.randn(each).bfloat16() for each in ((m, k), (n, k), n))
exact = x.double() @ weight.double().t() + bias
errors = [(each.linear(x, weight, bias) - exact).abs() / (exact.abs() + 1) for each in modules]
print(json.dumps([float(each.max()) for each in errors]))
"""
SHARED_MEMORY = """
from hyperloom.runtime.launches import Watcher, watch

class Compiler(Watcher):
    def launch(self, call, run):
        found.append(run(warmup=True).metadata.shared)

found = []
watch(Compiler())
for each in modules:
    each.linear(*(torch.empty(shape, dtype=torch.bfloat16) for shape in ((m, k), (n, k), n)))
print(json.dumps(found))
"""


def of_each_tile(folder, program, gpu, sizes, interpret):
    form = GemmCall(operator="aten::addmm", w_dtype="bf16", out_dtype="bf16", has_bias=True)
    product, target = Product(Shape(*sizes, 1, "bf16"), form), target_named(gpu)
    for number, tile in enumerate(skinny.TILES):
        (folder / f"tile_{number}.py").write_text(skinny.text_of(product, tile, target, False))
    (folder / "main.py").write_text(START + program)
    command = [sys.executable, folder / "main.py", json.dumps(vars(target)), len(skinny.TILES), *sizes]
    variables = environment(gpu=False, interpret=interpret) | {"TRITON_CACHE_DIR": str(folder / "cache")}
    found = json.loads(subprocess.check_output(list(map(str, command)), env=variables))
    assert len(found) == len(skinny.TILES)
    return found


def test_each_tile_rounds_only_its_result(tmp_path):
    assert max(of_each_tile(tmp_path, ERRORS, "MI355X", (19, 131, 600), True)) < 2**-8


@pytest.mark.parametrize("gpu", ["MI355X", "H100"])
def test_each_tile_compiles_and_fits(tmp_path, gpu):
    needed = of_each_tile(tmp_path, SHARED_MEMORY, gpu, (32, 4097, 4096), False)
    assert max(needed) <= target_named(gpu).shared_memory
