"""Against SGLang's real trees. HYPERLOOM_TEST_SOURCES names a folder that holds them as sglang-VERSION."""

import pytest
from places import real_sources

from hyperloom.agents.kernel.intake import read_profile
from hyperloom.agents.kernel.sources.verdicts import Triager
from hyperloom.settings import Settings

KERNEL_PATHS = [
    "Not found",
    "AITER (vendor)",
    "Triton (vendor)",
    "\u2014",
    "could not be determined",
    "MiniMaxDecoderLayer_0 > MiniMaxMoE_0",
    "sglang/srt/layers/linear.py(120): forward",
    "/sgl-workspace/sglang/python/sglang/srt/layers/quantization/fp8.py(1): apply",
    "sglang/srt/since_removed.py(1): forward",
    "torch/nn/modules/module.py(1779): _call_impl",
    "/app/serve.py(3): main",
]


@pytest.mark.parametrize(("version", "linear_folder"), [("0.5.16", "quantization"), ("1.0.1", "gemm")])
def test_the_minimax_kernels_resolve_whatever_the_kernel_path_says(report, version, linear_folder):
    root = real_sources(f"sglang-{version}")
    ops = root / "sglang/kernels/ops"
    expected = {
        "_mxfp8_grouped_gemm_kernel": ops / "moe/mxfp8_moe_amd_gfx95.py",
        "_mxfp8_linear_kernel": ops / linear_folder / "mxfp8_amd_gfx95.py",
        "_gqa_share_sparse_fwd_kernel": ops / "attention/minimax_sparse/prefill/topk_sparse.py",
    }
    triager = Triager(Settings(source_roots=[root]))
    for cell in KERNEL_PATHS:
        rows = [(f"hipModuleLaunchKernel->{name} (Synthetic Op)", cell, name, 1) for name in expected]
        kernels = triager.triage(read_profile(report(*rows))).kernels
        assert {kernel.name: kernel.source and kernel.source.path for kernel in kernels} == expected, cell
