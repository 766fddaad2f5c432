"""C++ kernels, with a real compiler. They run on the CPU; test_on_gpu.py has the CUDA ones."""

import json
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from places import CHECKOUT, WORKLOADS, real_sources

from hyperloom.agents.kernel.backends.task.cpp_sources import CppSources
from hyperloom.judge.scope import objections
from hyperloom.patches.folder import Patch, groups_of
from hyperloom.runtime.findings import Plan
from hyperloom.runtime.native.device_code import CLANGS
from hyperloom.runtime.wire import Definition
from hyperloom.settings import BuildCommand
from hyperloom.workload.process import WorkloadError, observe
from hyperloom.workload.workload import Workload

TREE = WORKLOADS / "cpp"
EXAMPLE = CHECKOUT / "examples/cuda_extension"
CALL = "\nx = torch.randn(50)\nscale_into(out := torch.empty(50), x)\nassert torch.equal(out, 2 * x)\n"
LOADS = {
    "torch_extension": (
        "from torch.utils.cpp_extension import load\n"
        "sources = [f'csrc/{each}.cpp' for each in ('kernel', 'last', 'module')]\n"
        "scale_into = load('scaling', sources, extra_include_paths=['csrc/include']).scale_into"
    ),
    "command": "from scaling import scale_into",
    "aiter_jit": "from aiter.jit.core import get_module\nscale_into = get_module('scaling').scale_into",
    "aiter_template": "from csrc.cpp_itfs.scaling import scale_into",
}
MAKE = ["make", f"FLAGS=-I{sysconfig.get_path('include')}"]
WRONG, RIGHT = ("scaled(x[at])", "scaled(x[at]) + 1"), ("kTile = 4", "kTile = 16")

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ["c++", "make", "ninja"])), reason="needs c++, make and ninja"
)


@pytest.fixture
def tree(project, monkeypatch):
    shutil.copytree(TREE, project.root, dirs_exist_ok=True)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(project.root / "cache"))
    monkeypatch.chdir(project.root)
    return project


def record(project, text, command=MAKE, library="scaling.so", file="csrc/kernel.cpp"):
    builds = [BuildCommand(root=project.root, command=command, libraries=[library])] if command else []
    native = Definition("scale_kernel", str(project.root / file), 5)
    return project.record(text, native, builds=builds)


def files_of(project):
    paths = (path for path in project.root.rglob("*") if path.is_file() and "runs" not in path.parts)
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in paths}


@pytest.mark.parametrize("route", LOADS)
def test_each_route_builds_a_variant_apart_and_runs_it(tree, route):
    if route == "command":
        subprocess.run(MAKE, check=True)
    with record(tree, LOADS[route] + CALL, MAKE if route == "command" else None) as recorded:
        [case], before = recorded.cases("scale_kernel"), files_of(tree)
        assert (case.callee.kind, case.launch.entry.library.route) == ("native", route)
        judge = recorded.judge("scale_kernel")
        right, wrong = (judge.confirm(tree.variant(*each, file="csrc/kernel.cpp")) for each in (RIGHT, WRONG))
    assert (right.decision, right.checked) == ("unmeasured", True), right.detail
    assert wrong.decision == "wrong" and "argument 1 differs in 49 of 50" in wrong.detail
    assert files_of(tree) == before


@pytest.mark.parametrize(
    ("form", "declaration"),
    [
        ("converted", "develop=True)\ndef scale_structs(out, x)"),
        (
            "ctypes",
            "'ctypes')\ndef scale_pointers(out: torch.Tensor, x: torch.Tensor | None, size: int = 50)",
        ),
    ],
)
def test_aiters_entries_that_take_no_torch_tensors_are_recorded_judged_and_patched(tree, form, declaration):
    name = "scale_structs" if form == "converted" else "scale_pointers"
    text = f"from aiter.jit.core import *\n@compile_ops('structs', {declaration}: ...\nscale_into = {name}"
    with record(tree, text + CALL, None) as recorded:
        [case] = recorded.cases("scale_kernel")
        variant = tree.variant(*WRONG, file="csrc/kernel.cpp")
        wrong = recorded.judge("scale_kernel").confirm(variant)
    assert case.launch.entry.form == form and "argument 1 differs in 49 of 50" in wrong.detail
    workload = Workload(command=tree.program(text + CALL), conditions=recorded.conditions)
    plan = Plan("run", "interpret", recorded.conditions.target, builds=str(recorded.folder.builds))
    patched = groups_of([Patch(variant.diff, variant.root)])
    with pytest.raises(WorkloadError) as raised:
        observe(workload, workload.command, plan, tree.root / "log", recorded.settings, patched=patched)
    assert raised.value.quoted[-1] == "AssertionError"


def test_aiters_wheel_keeps_its_sources_under_aiter_meta(tree):
    shutil.move("csrc", tree.write("aiter_meta/__init__.py", "").parent)
    with record(tree, LOADS["aiter_jit"] + CALL, None, file="aiter_meta/csrc/kernel.cpp") as recorded:
        variant = tree.variant(*WRONG, file="aiter_meta/csrc/kernel.cpp")
        assert recorded.judge("scale_kernel").confirm(variant).decision == "wrong"


def test_all_of_a_headers_users_are_rebuilt_and_an_error_names_the_users_line(tree):
    subprocess.run(MAKE, check=True)
    with record(tree, LOADS["command"] + CALL) as recorded:
        judge = recorded.judge("scale_kernel")
        assert (
            "50 of 50" in judge.confirm(tree.variant("x * 2", "x * 3", file="csrc/include/factor.h")).detail
        )
        broken = judge.confirm(tree.variant("x[at]", "y[at]", file="csrc/kernel.cpp"))
        assert broken.decision == "failed" and "csrc/kernel.cpp:6:" in broken.detail
        assert judge.confirm(tree.variant(*RIGHT, file="csrc/kernel.cpp")).checked
        sources = CppSources.of(recorded.cases("scale_kernel"), None, [tree.root])
    [name] = sources.start
    shown = "".join(sources.excerpts(sources.start)[name])
    assert "void scale(" in shown and "kTile = 4" in shown and "clear_kernel" not in shown
    beyond = tree.variant("*out = 0", "*out = 1", file=name)
    assert "`clear_kernel`" in objections(beyond, [recorded.capture.recordings["scale_kernel"]])[0]


def test_a_build_does_not_write_through_a_linked_folder(tree, tmp_path):
    Path("out").symlink_to(tmp_path)
    (tmp_path / "loop").symlink_to(tmp_path)
    command = ["sh", "-c", f"{shlex.join(MAKE)} && cp scaling.so out"]
    subprocess.run(command, check=True)
    built = (tmp_path / "scaling.so").read_bytes()
    with record(tree, LOADS["command"] + CALL, command, "out/scaling.so") as recorded:
        assert recorded.judge("scale_kernel").confirm(tree.variant(*RIGHT, file="csrc/kernel.cpp")).checked
    assert (tmp_path / "scaling.so").read_bytes() == built


def test_a_stale_library_is_noticed(tree):
    subprocess.run(MAKE, check=True)
    shutil.copy("scaling.so", "cached.bin")
    with record(tree, LOADS["command"] + CALL, ["cp", "cached.bin", "scaling.so"]) as recorded:
        verdict = recorded.judge("scale_kernel").confirm(tree.variant(*RIGHT, file="csrc/kernel.cpp"))
    assert verdict.decision == "inconclusive" and "stale" in verdict.detail and "kernel.cpp" in verdict.detail


def test_an_operator_is_judged_beside_its_original_and_its_output_is_poisoned(tree):
    import torch

    home = Path(torch.__file__).parent
    make = ["make", "operators.so", f"FLAGS=-I{home}/include", f"LIBRARIES=-L{home}/lib -ltorch_cpu -lc10"]
    subprocess.run(make, check=True)
    text = "torch.ops.load_library('operators.so')\ntorch.ops.scaling.scale(torch.randn(50))"
    with record(tree, text, make, "operators.so") as recorded:
        judge = recorded.judge("scale_kernel")
        assert judge.baseline.cases[0].case.launch.entry.function == "scaling::scale"
        assert judge.confirm(tree.variant(*RIGHT, file="csrc/kernel.cpp")).checked
        idle = judge.confirm(tree.variant("start += kTile", "start += size", file="csrc/kernel.cpp"))
    assert idle.decision == "wrong" and "it is nan" in idle.detail


def test_a_run_tunes_validates_applies_and_reverts_and_verify_names_what_it_cannot_prove(tree):
    subprocess.run(MAKE, check=True)
    tree.write("hyperloom.toml", f"[[builds]]\ncommand = {json.dumps(MAKE)}\nlibraries = ['scaling.so']\n")
    program, shipped = tree.program(LOADS["command"] + CALL), Path("csrc/kernel.cpp").read_text()
    tree.write("csrc/kernel.cpp", shipped := shipped.replace("__global__ void clear", "void clear"))
    tree.write("check.py", "import scaling\nassert 'builds' in open('/proc/self/maps').read()")
    kernels, folder = tree.run("--accuracy", f"{sys.executable} check.py", "--", *program)
    [kernel] = kernels.values()
    assert (kernel["build"], kernel["decision"], kernel["checked"]) == ("command", "unmeasured", True)
    assert json.loads((folder / "run.json").read_text())["validation"]["accurate"]
    assert not (folder / "builds").exists()
    assert (
        tree.hyperloom("apply", folder, "--unmeasured").returncode == 0
        and Path("csrc/kernel.cpp").read_text() != shipped
    )
    assert tree.hyperloom("revert", folder).returncode == 0 and Path("csrc/kernel.cpp").read_text() == shipped

    patch = tree.write(
        "mine.patch", tree.variant(*RIGHT, "*out = 0", "*out = 1", file="csrc/kernel.cpp").diff
    )
    run = json.loads(tree.hyperloom("verify", patch, "--json", "--", *program).stdout)
    assert run["decision"] == "inconclusive" and "`clear_kernel` in kernel.cpp" in run["warnings"][-1]


@pytest.mark.parametrize(
    ("target", "compilers"),
    [("MI355X", ("hipcc", *CLANGS[:-1])), ("H100", ("nvcc",))],
)
def test_without_a_gpu_device_code_is_compiled_and_not_checked(project, target, compilers):
    if not any(map(shutil.which, compilers)):
        pytest.skip(f"needs {compilers[0]}" + " or clang 20" * (target == "MI355X"))
    shutil.copytree(EXAMPLE, project.root, dirs_exist_ok=True)
    project.write("layers.py", (EXAMPLE / "layers.py").read_text().replace("8192", "8"))
    patch = project.write("mine.patch", project.variant("= 1024", "= 256", file="norm.cu").diff)
    options = ["--json", "--validate", "0", "--target", target]
    done = project.hyperloom("verify", patch, *options, "--", sys.executable, "layers.py")
    [kernel] = json.loads(done.stdout)["kernels"]
    assert (kernel["build"], kernel["decision"], kernel["checked"]) == (
        "torch_extension",
        "unmeasured",
        False,
    )
    assert "and 1024 bytes" in kernel["detail"] and "and 4096 bytes" in kernel["detail"]


def test_a_flydsl_kernel_is_recorded_and_judged_at_its_launcher(project):
    project.write("flydsl/compiler.py", "def kernel(function):\n    return function\n")
    path = project.write(
        "ops.py",
        """
        import functools, torch
        import flydsl.compiler as flyc

        @functools.cache
        def build(factor):
            @flyc.kernel
            def shift_kernel(out, x):
                out.copy_(x + factor)
            return lambda *tensors: shift_kernel(*tensors)

        def shift(x):
            build(2)(out := torch.empty_like(x), x)
            return out
        """,
    )
    text = "from ops import shift\nfor _ in range(3): shift(torch.randn(40))"
    with project.record(text, Definition("shift_kernel", str(path), 8)) as recorded:
        [case], judge = recorded.cases("shift_kernel"), recorded.judge("shift_kernel")
        assert (case.callee.kind, case.site.function, case.calls) == ("python", "shift", 3)
        assert judge.confirm(project.variant("x + factor", "factor + x", file="ops.py")).checked
        assert judge.confirm(project.variant("x + factor", "x - factor", file="ops.py")).decision == "wrong"


@pytest.mark.parametrize("version", ["0.5.16", "1.0.1"])
def test_sglangs_own_load_jit_builds_a_variant(tree, version, monkeypatch):
    root = real_sources(f"sglang-{version}")
    pytest.importorskip("tvm_ffi")
    monkeypatch.setenv("HOME", str(tree.root / "cache"))
    home = "kernels/jit" if version == "1.0.1" else "jit_kernel"
    for folder in [home, *["kernels/arch"] * (version == "1.0.1")]:
        shutil.copytree(root / "sglang" / folder, f"sglang/{folder}")
    for file in ["srt/environ.py", *["kernels/spec.py"] * (version == "1.0.1")]:
        tree.write(f"sglang/{file}", (root / "sglang" / file).read_text())
    # In place of the modules that would import the whole engine.
    tree.write("sglang/srt/debug_utils/cuda_coredump.py", "")
    tree.write("sglang/utils.py", "is_in_ci = bool")
    tree.write("sglang/srt/utils/device.py", "is_cuda = bool")
    tree.write("sglang/srt/utils/common.py", "get_cuda_version = lambda: (13, 0)")
    tree.write(
        "csrc/ffi.h",
        """
        #include <tvm/ffi/container/tensor.h>
        #include "kernel.cpp"
        #include "last.cpp"
        void scale_into(tvm::ffi::TensorView out, tvm::ffi::TensorView x) {
          scale(static_cast<float*>(out.data_ptr()), static_cast<float*>(x.data_ptr()), x.numel());
        }
        """,
    )
    text = (
        f"from sglang.{home.replace('/', '.')}.utils import load_jit\n"
        f"scale_into = load_jit('s', cpp_files=['{tree.root}/csrc/ffi.h'],"
        f" cpp_wrappers=[('go', 'scale_into')], extra_include_paths=['{tree.root}/csrc/include']).go"
    )
    with record(tree, text + CALL, None) as recorded:
        judge = recorded.judge("scale_kernel")
        right = judge.confirm(tree.variant(*RIGHT, file="csrc/kernel.cpp"))
        assert right.checked, right.detail
        assert (
            "50 of 50" in judge.confirm(tree.variant("x * 2", "x * 3", file="csrc/include/factor.h")).detail
        )


@pytest.fixture
def example(project, monkeypatch):
    shutil.copytree(EXAMPLE, project.root, dirs_exist_ok=True)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(project.root / "cache"))
    return project


def verified_on_gpu(project, *edit):
    patch = project.write("mine.patch", project.variant(*edit, file="norm.cu").diff)
    done = project.hyperloom("verify", patch, "--validate", "0", "--", sys.executable, "layers.py", gpu=True)
    return done.stdout + done.stderr


@pytest.mark.gpu
def test_a_cuda_extension_is_improved(example):
    kernels, _ = example.run("--budget", "45", "--validate", "0", "--", sys.executable, "layers.py", gpu=True)
    [kernel] = [each for name, each in kernels.items() if "add_rms_norm_kernel" in name]
    assert (kernel["build"], kernel["decision"]) == ("torch_extension", "keep")


@pytest.mark.gpu
def test_a_wrong_cuda_patch_is_refused(example):
    assert "Decision: wrong" in verified_on_gpu(example, "half > 0", "half > 1")


@pytest.mark.gpu
def test_a_planted_stale_cuda_library_is_noticed(example):
    subprocess.run([sys.executable, "layers.py"], cwd=example.root, check=True)
    for name in ("stale.bin", "example_norm.so"):
        shutil.copy(next((example.root / "cache").rglob("example_norm.so")), example.root / name)
    example.write(
        "hyperloom.toml",
        "[[builds]]\ncommand = 'cp stale.bin example_norm.so'\nlibraries = ['example_norm.so']",
    )
    example.write(
        "layers.py",
        (EXAMPLE / "layers.py").read_text().replace("norm = load(", "import example_norm as norm  #"),
    )
    assert "it is stale" in verified_on_gpu(example, "= 1024", "= 256")
