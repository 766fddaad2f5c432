import os
from pathlib import Path

import pytest

from hyperloom.agents.kernel.intake import read_profile
from hyperloom.agents.kernel.sources import triage
from hyperloom.agents.kernel.sources.verdicts import Triager
from hyperloom.records.triage import HotKernel, Profile
from hyperloom.settings import BuildCommand, Settings

KERNEL = "__global__ void norm_kernel(float* x) {}"
NAME = "norm_kernel(float*)"


@pytest.mark.parametrize(
    ("path", "route"),
    [
        ("aiter/csrc/kernels/norm.cu", "aiter_jit"),
        ("aiter_meta/csrc/cpp_itfs/pa/norm.cuh", "aiter_jit"),
        ("sglang/jit_kernel/csrc/norm.cuh", "sglang_jit"),
        ("sglang/kernels/jit/csrc/norm.cuh", "sglang_jit"),
        ("mine/csrc/norm.cu", "torch_extension"),
        ("vllm/csrc/norm.cu", None),
    ],
)
def test_a_cpp_kernel_gets_its_route_or_what_is_missing(write, judge, path, route):
    write("src/mine/ops.py", "from torch.utils.cpp_extension import load\nload('n', ['csrc/norm.cu'])")
    write(f"src/{path}", KERNEL)
    kernel = judge(NAME)
    assert kernel.build == route and ("[[builds]]" in (kernel.build_missing or "")) == (route is None)


def test_a_build_command_gives_its_tree_a_route(write, root):
    write("src/vllm/csrc/norm.cu", KERNEL)
    builds = [BuildCommand(root=root / "vllm", command="make", libraries=["_C.so"])]
    profile = Profile(kernels=[HotKernel(name=NAME, calls=1, time_us=1)])
    assert triage(profile, Settings(source_roots=[root], builds=builds)).kernels[0].build == "command"


def test_a_kernel_in_a_string_has_no_route(write, judge):
    write("src/inline.py", f'SOURCE = """{KERNEL}"""')
    assert "a string in a Python file" in judge(NAME).build_missing


def test_aiters_kernels_in_real_traces_get_their_route():
    root = Path(os.environ.get("HYPERLOOM_TEST_SOURCES", "absent"), "aiter-0.1.7")
    traces = sorted(Path(os.environ.get("HYPERLOOM_TEST_TRACES", "absent")).rglob("*.json.gz"))
    if not root.is_dir() or not traces:
        pytest.skip("HYPERLOOM_TEST_SOURCES holds no aiter-0.1.7, or HYPERLOOM_TEST_TRACES no trace")
    triager = Triager(Settings(source_roots=[root]))
    kernels = [kernel for trace in traces for kernel in triager.triage(read_profile(trace)).kernels]
    assert {each.build for each in kernels if each.kind == "hip_cpp" and each.source} == {"aiter_jit"}
