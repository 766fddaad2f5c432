import pytest

from hyperloom.agents.kernel.sources import triage
from hyperloom.records.triage import Frame, HotKernel, Profile, ReportNotes
from hyperloom.settings import Settings

BY_NAME = {
    "runtime_api": ["hipLaunchKernel", "hipExtModuleLaunchKernel", "cudaGraphLaunch", "cuLaunchKernelEx"],
    "memory_op": [
        "Memcpy DtoH (Device -> Pinned)",
        "Memset (Device)",
        "MEMORY_COPY_HOST_TO_DEVICE",
        "__amd_rocclr_fillBufferAligned.kd",
    ],
    "inductor_generated": [
        "triton_poi_fused_add_0",
        "triton_tem_fused_mm_1",
        "triton_",
        "triton_red_fused_a...",
    ],
    "collective": ["ncclDevKernel_Generic(Args<4096ul>)", "void lib::cross_device_reduce_1stage<half>(int)"],
    "tensile_precompiled": ["Cijk_Ailk_Bljk_HHS_MT64x64x32.kd", "Custom_Cijk_Alik_Bljk_F8"],
    "aiter_ck": ["void ck_tile::kentry<1, Toy>(Toy::Args)", "_ZN2ck6kernelI" + "DF16b" * 400 + "EEvv"],
    "aiter_asm": ["aiter::toy_a8w8_32x256", "_ZN5aiter8toy_a8w8E.kd"],
    "miopen_precompiled": [
        "igemm_wrw_gtcx2_nhwc_fp16",
        "MIOpenBatchNormFwdTrainSpatial",
        "naive_conv_fwd_nchw",
    ],
    "aten_native": ["void at::native::reduce_kernel<512, ck::Toy>(int)", "fmha_cutlassF_f16_aligned(P)"],
    "vendor_library": [
        "nvjet_tst_128x64_64x8_1x2_h_bz_TNT",
        "sm90_xmma_gemm_f16f16_tn_n_cublas",
        "ampere_fp16_s16816gemm_fp16_128x64",
        "void cudnn::ops::nchwToNhwcKernel<half>(P)",
        "void cutlass::device_kernel<flash::Toy>(P)",
        "fmhaSm100fKernel_QkvE4m3OBfloat16H128",
        "bmm_Bfloat16_E2m1E2m1_Fp32_t128x8x512_s4_et128x8_m128x8x64_sm100f",
        "void rocprim::detail::scan<at::Toy>(int)",
        "bwd_kernel_dk_dv",
    ],
}


@pytest.mark.parametrize(
    ("kind", "name"), [(k, n) for k, names in BY_NAME.items() for n in names], ids=lambda v: v[:30]
)
def test_by_name(judge, kind, name):
    kernel = judge(name)
    assert (kernel.kind, kernel.status, kernel.source) == (kind, "non_patchable", None)
    assert kernel.advice


@pytest.mark.parametrize(
    "name", ["_plan_memset", "triton_softmax", "_flashinfer_indices", "cuSeqlens", "_nccl_pack"]
)
def test_a_word_in_a_name_is_no_family(define, judge, name):
    define("a.py", name)
    assert judge(name).status == "patchable"


def test_template_arguments_do_not_decide(write, judge):
    write("src/a.cu", "template <class T> __global__ void toy(T) {}")
    assert judge("void toy<ck_tile::Mask<at::Half> >(cutlass::half_t)").status == "patchable"


@pytest.mark.parametrize(
    ("name", "operation", "vendor", "kind"),
    [
        ("NewSolver", "aten::miopen_convolution", "amd", "miopen_precompiled"),
        ("Cijk_Ailk_Bljk", "aten::miopen_convolution", "amd", "tensile_precompiled"),
        ("void ck::conv<1>(int)", "aten::miopen_convolution", "amd", "aiter_ck"),
        ("void new_solver<1>(int)", "aten::convolution", "nvidia", "vendor_library"),
        ("new_gemm", "aten::mm", "amd", "vendor_library"),
        ("aiter::toy_hd128", "aten::_flash_attention_forward", "amd", "aiter_asm"),
        ("Cijk_Ailk_Bljk", "vllm::some_gemm", "amd", "tensile_precompiled"),
        ("void (anonymous namespace)::toy<1>(int)", "aten::cumsum", "amd", "aten_native"),
    ],
)
def test_the_operator_decides_only_after_the_name(judge, name, operation, vendor, kind):
    assert judge(name, vendor, operation=operation).kind == kind


@pytest.mark.parametrize(
    ("operation", "library", "vendor", "kind"),
    [
        ("aten::addmm", None, "amd", "tensile_precompiled"),
        ("aten::addmm", None, "nvidia", "vendor_library"),
        ("vllm::some_gemm", "Tensile", "amd", "tensile_precompiled"),
        ("aiter::some_gemm_ck", "AITER", "amd", "aiter_ck"),
        ("aiter::some_block", "AITER", "amd", "unknown"),
    ],
)
def test_a_row_that_names_no_kernel(judge, operation, library, vendor, kind):
    notes = ReportNotes(library=library)
    assert judge(operation, vendor, operation=operation, operation_only=True, notes=notes).kind == kind


def test_aotriton_is_told_from_its_namesake_by_who_launched_it(define, judge):
    define("lib/flash.py", "attn_fwd")
    assert judge("attn_fwd", operation="aten::_flash_attention_forward").kind == "vendor_library"
    assert judge("attn_fwd", launcher=Frame(path="lib/flash.py", function="run")).status == "patchable"


def test_assembly_is_known_from_the_code_object_tables(write, judge):
    write("src/hsa/gfx950/moe/table.csv", "tile,knl_name\n32,listed_func\n")
    write("src/hsa/gfx950/toy.co", b"\x7fELF\0embedded_func.kd\0")
    assert [judge(name).kind for name in ("listed_func", "embedded_func", "other_func")] == [
        "aiter_asm",
        "aiter_asm",
        "unknown",
    ]


@pytest.mark.parametrize(("share", "warned"), [(0.9, True), (0.2, False)])
def test_a_profile_that_is_mostly_a_collective_is_flagged(share, warned):
    profile = Profile(kernels=[HotKernel(name="ncclKernel_AllReduce", calls=1, time_us=1, share=share)])
    assert any("Mostly collectives" in warning for warning in triage(profile, Settings()).warnings) == warned
