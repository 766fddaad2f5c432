"""A workload that asks for deterministic results keeps them under its patches."""

import json

import pytest
from scripted_gpu import ScriptedGpu

from hyperloom.commands.run import optimise
from hyperloom.orchestrator.progress import Silent
from hyperloom.orchestrator.request import Request
from hyperloom.records.judging import SAME_BITS
from hyperloom.runtime.determinism import is_asked_for
from hyperloom.settings import Settings
from hyperloom.store.tuning_database import TuningDatabase

SUMS = """
import torch
import triton
import triton.language as tl


@triton.jit
def sums_kernel(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        total += tl.load(x_ptr + tl.program_id(0) * width + columns, columns < width, other=0.0)
    tl.store(out_ptr + tl.program_id(0), tl.sum(total))


def sums(x):
    out = x.new_empty(len(x))
    sums_kernel[(len(x),)](x, out, x.shape[1], BLOCK=64)
    return out
"""
LAYERS = """
def gated(x, gate):
    return x * gate + x


def normed(x):
    return x / (x * x).sum(-1, keepdim=True)
"""
PROGRAM = """
from sums import sums
torch.manual_seed(0)
torch.use_deterministic_algorithms({})
for _ in range(3):
    sums(torch.randn(8, 500))
torch.use_deterministic_algorithms(False)
"""


def time_us(launch):
    """The faster tile adds in another order. In the interpreter, the faster count of warps does not."""
    return 40 - 20 * (launch.constexprs["BLOCK"] == 128) - 10 * (launch.options.get("num_warps") == 2)


def test_only_the_gain_that_keeps_the_bits_is_taken_and_the_other_stays_remembered(project, monkeypatch):
    project.write("sums.py", SUMS)
    monkeypatch.chdir(project.root)
    ScriptedGpu(time_us).install(monkeypatch)

    def run(is_deterministic):
        request = Request(command=project.program(PROGRAM.format(is_deterministic)))
        settings = Settings(
            cache_dir=None, patience_s=120, validation_pairs=0, budget_s=1e4, backends=["tune"]
        )
        [kernel] = optimise(request, settings, Silent())[0].dispatched
        assert kernel.decision == "keep", kernel.detail
        return kernel, TuningDatabase.under(project.root / "runs").everything()

    (usual, remembered), (strict, remembered_afterwards) = run(False), run(True)
    assert (usual.speedup, usual.bitwise) == (pytest.approx(40 / 10, rel=0.02), False)
    assert (strict.speedup, strict.bitwise) == (pytest.approx(40 / 30, rel=0.02), True)
    assert SAME_BITS in strict.remarks and SAME_BITS not in usual.remarks
    assert remembered and remembered_afterwards == remembered
    patches = sorted(
        project.root.glob(f"runs/kernel_opt/*/{usual.patch}"), key=lambda each: each.stat().st_mtime
    )
    assert ["VLLM_BATCH_INVARIANT" in each.read_text() for each in patches] == [True, False]


def test_someones_patch_that_changes_the_bits_is_wrong(project, monkeypatch):
    project.write("sums.py", SUMS)
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    patch = project.write("mine.patch", project.variant("BLOCK=64", "BLOCK=128", file="sums.py").diff)
    done = project.hyperloom("verify", "--json", patch, "--", *project.program(PROGRAM.format(False)))
    [kernel] = json.loads(done.stdout)["kernels"]
    assert kernel["decision"] == "wrong" and "deterministic" in kernel["detail"]


def test_a_chain_is_fused_only_if_that_keeps_its_bits(project):
    project.write("layers.py", LAYERS)
    program = project.program(
        """
        from layers import gated, normed
        torch.manual_seed(0)
        torch.use_deterministic_algorithms(True)
        for _ in range(3):
            gated(torch.randn(20, 500), torch.randn(20, 500))
            normed(torch.randn(20, 500))
        """
    )
    kernels, _ = project.run("--backend", "fuse", "--validate", "0", "--", *program)
    gated, normed = (next(kernels[name] for name in kernels if word in name) for word in ("gated", "normed"))
    assert gated["patch"] and gated["bitwise"]
    assert not normed["patch"] and "deterministic" in normed["detail"]


@pytest.mark.parametrize("name", ["VLLM_BATCH_INVARIANT", "SGLANG_ENABLE_DETERMINISTIC_INFERENCE"])
@pytest.mark.parametrize(("value", "is_on"), [("1", True), ("True", True), ("0", False), ("False", False)])
def test_an_engines_switch_is_read_as_the_engine_writes_it(monkeypatch, name, value, is_on):
    monkeypatch.setenv(name, value)
    assert is_asked_for() == is_on
