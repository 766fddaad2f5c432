"""From made-up traces, whose times are chosen so that each figure can be worked out by hand."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hyperloom.commands.analyze import analysed
from hyperloom.report.html import triage_page
from hyperloom.report.triage import render_triage
from hyperloom.settings import Settings

MI300X = {"name": "", "computeMajor": 9, "computeMinor": 4, "numSms": 304, "totalGlobalMem": 192 << 30}
BF16, FP8 = "c10::BFloat16", "c10::Float8_e4m3fnuz"
ELEMENTWISE = "void at::native::elementwise_kernel<4>(int)"
CK = "void ck::kernel_gemm<1>(int)"


def inputs(*slots):
    """A tensor is (shape, dtype) or (shape, dtype, strides). Text is a scalar, and "" is None."""
    slots = [
        ([], "Scalar" if slot else "", [], slot) if isinstance(slot, str) else (*(*slot, [])[:3], "")
        for slot in slots
    ]
    return dict(
        zip(
            ["Input Dims", "Input type", "Input Strides", "Concrete Inputs"],
            zip(*slots, strict=True),
            strict=True,
        )
    )


def linear(m, n, k):
    return {"op": "aten::mm", "inputs": inputs(([m, k], BF16, [k, 1]), ([k, n], BF16, [1, k]))}


def through_aiter(m, n, k):
    return linear(m, n, k) | {
        "outer": ("aiter::gemm_a16w16", inputs(([m, k], BF16), ([n, k], BF16), "", "15"))
    }


@pytest.fixture
def plan(write, root):
    def plan(trace, device=MI300X, **options):
        path = write("t.json", trace.document | {"deviceProperties": [device]})
        return analysed(path, Settings(source_roots=[root]), **options)

    return plan


def test_a_gemm_has_one_entry_for_each_shape_with_its_floor_and_gain(plan, new_trace):
    trace = new_trace()
    for _ in range(3):
        trace.launch("Cijk_A", 100, **linear(16, 8192, 8192)).launch(
            "Cijk_A", 300, **linear(4096, 4096, 8192)
        )
    skinny, square = plan(trace).opportunities[::-1]
    assert (square.kind, square.m, square.n, square.k, square.dtype) == ("gemm", 4096, 4096, 8192, "bf16")
    assert square.floor_us == pytest.approx(3 * 2 * 4096 * 4096 * 8192 / 1307.4e6)
    assert skinny.floor_us == pytest.approx(3 * 2 * (8192 * 8192 + 2 * 16 * 8192) / 5.3e6, rel=1e-4)
    assert (skinny.time_us, skinny.calls, skinny.is_near_floor, square.is_near_floor) == (300, 3, False, True)
    assert skinny.gain_at_best == pytest.approx(1200 / (900 + skinny.floor_us), abs=1e-4)


def test_a_helper_kernel_adds_time_and_no_call(plan, new_trace):
    trace = new_trace().launch("Cijk_A", 90, **linear(16, 8192, 8192))
    trace.link += 1
    trace.span("cuda_runtime", "hipLaunchKernel", trace.host + 50, 1, correlation=trace.link)
    (gemm,) = plan(trace.run("Cijk_PostGSU", 10)).opportunities
    assert (gemm.calls, gemm.time_us, gemm.kernels) == (1, 100, ("Cijk_A", "Cijk_PostGSU"))


@pytest.mark.parametrize("cuda", [False, True])
def test_replayed_gemms_get_their_own_times_and_the_batch_that_holds_the_step(plan, write, new_trace, cuda):
    capture = new_trace(cuda)
    for batch in (64, 32, 8):
        capture.capture(("Cijk_A", linear(batch, 256, 512)), ("Cijk_A", linear(batch, 512, 256)))
    write("capture/all.json", capture.document)
    trace = new_trace(cuda)
    trace.span("user_annotation", "step[DECODE bs=20]", 0, 500)
    for _ in range(2):
        trace.replay().run("Cijk_A", 70).run("Cijk_A", 30)
    found = [(entry.m, entry.n, entry.time_us, entry.calls) for entry in plan(trace).opportunities]
    assert found == [(32, 256, 140, 2), (32, 512, 60, 2)]


def test_small_operators_go_to_the_function_that_could_fuse_them(plan, new_trace):
    trace, layer = new_trace(), ["m.py(1): layer"]
    for stack, operator in [
        (["m.py(10): rope"], "aten::mul"),
        (["m.py(10): rope"], "aten::add"),
        (["m.py(10): rope", "m.py(20): rotate"], "aten::neg"),
        (["m.py(10): rope", "m.py(20): rotate"], "aten::cat"),
        (["m.py(30): activation"], "aten::silu"),
        ([], "aten::mul"),
    ]:
        trace.launch(ELEMENTWISE, 100, stack=layer + stack, op=operator, dims=[[4096, 4096]])
    trace.launch("Cijk_A", stack=layer, **linear(8, 8, 8))
    rope, rest, _ = plan(trace).opportunities
    assert [(entry.function.function, entry.time_us) for entry in (rope, rest)] == [
        ("rope", 400),
        ("layer", 200),
    ]
    assert rope.floor_us == pytest.approx(2 * 4096 * 4096 * 2 / 5.3e6, rel=1e-4)


@pytest.mark.parametrize(("causal", "part"), [("False", 1), ("True", 0.5)])
def test_attention_has_its_rate_and_is_not_told_to_fuse(plan, new_trace, causal, part):
    slots = inputs(*[([2, 4096, 8, 64], BF16)] * 3, "", "", "4096", "4096", "0.", causal)
    name = "void pytorch_flash::flash_fwd_kernel<1>(P)"
    result = plan(new_trace().launch(name, 1000, op="aten::_flash_attention_forward", inputs=slots))
    (entry,) = result.opportunities
    assert entry.teraflops == pytest.approx(part * 4 * 2 * 8 * 4096 * 4096 * 64 / 1e9)
    assert entry.kind == "attention" and "fuse" not in f"{entry.advice} {result.kernels[0].advice}".lower()


def test_the_steps_of_a_decode_share_a_line_with_advice_for_attention(plan, new_trace):
    trace, name = new_trace(), "cudnn_generated_fort_native_sdpa_sm90_flash_fprop_wgmma_f16_knob_7"
    for keys in (1025, 1026, 1027):
        slots = inputs(([8, 32, 1, 128], BF16), *[([8, 8, keys, 128], BF16)] * 2)
        trace.launch(name, 20, op="aten::_scaled_dot_product_cudnn_attention", inputs=slots)
    (entry,) = plan(trace).opportunities
    assert entry.title.startswith("Attention 1 x 1025 to 1027,") and entry.calls == 3
    assert "sdpa_kernel" in entry.advice


def test_all_time_is_in_the_plan_but_a_long_pause(plan, new_trace, define):
    define("a.py", "_own")
    trace = new_trace().launch("_own", 200).launch("ncclKernel", 80, gap=300).launch("_lost", 40, gap=10**6)
    result = plan(trace.run(ELEMENTWISE, 20))
    found = [(entry.kind, entry.time_us) for entry in result.opportunities]
    assert found == [("idle", 300), ("kernel", 200), ("collective", 80), ("kernel", 40), ("library", 20)]
    assert sum(entry.share for entry in result.opportunities) == pytest.approx(1)
    assert result.opportunities[3].command.endswith("--source-root DIR")


@pytest.mark.parametrize(
    ("device", "sheet"),
    [
        (MI300X | {"totalGlobalMem": 256 << 30}, "MI325X"),
        (MI300X | {"numSms": 38}, None),
        ({"name": "NVIDIA H100 80GB HBM3", "numSms": 132}, "H100"),
        ({"name": "NVIDIA H100 NVL", "numSms": 132}, None),
    ],
)
def test_a_floor_needs_the_data_sheet_of_that_very_gpu(plan, new_trace, device, sheet):
    result = plan(new_trace().launch("Cijk_A", 500, **linear(16, 8192, 8192)), device)
    assert (result.data_sheet, result.opportunities[0].floor_us is None) == (sheet, sheet is None)


def test_a_report_gives_shapes_too(write):
    table = "| Operation | Args | Time (ms) | %E2E | Count |\n|-|-|-|-|-|\n"
    row = "| aten::addmm | (256,) bf16<br>(32,512) bf16<br>(512,256) bf16 | 1 | 10 | 4 |\n"
    result = analysed(write("a.md", f"# Toy - MI355X Standalone Analysis\n{table}{row}"), Settings())
    (gemm,) = result.opportunities
    assert (gemm.m, gemm.n, gemm.k, gemm.forms[0].has_bias, gemm.share) == (
        32,
        256,
        512,
        True,
        pytest.approx(0.1),
    )
    assert result.data_sheet == "MI355X"


@pytest.mark.parametrize(
    ("operator", "slots", "line"),
    [
        (
            "mm",
            [([3, 8], BF16, [24, 1]), ([8, 5], BF16, [1, 8])],
            "GemmTunableOp_BFloat16_TN,tn_5_3_8_ld_8_24_5",
        ),
        (
            "mm",
            [([3, 8], "float", [1, 3]), ([8, 5], "float", [5, 1])],
            "GemmTunableOp_float_NT,nt_5_3_8_ld_5_3_5",
        ),
        (
            "addmm",
            [([5], BF16), ([3, 8], BF16, [8, 1]), ([8, 5], BF16, [1, 8])],
            "GemmAndBiasTunableOp_BFloat16_TN,tn_5_3_8_ld_8_8_5",
        ),
        (
            "bmm",
            [([2, 3, 8], BF16, [24, 8, 1]), ([2, 8, 5], BF16, [40, 5, 1])],
            "GemmStridedBatchedTunableOp_BFloat16_NN,nn_5_3_8_B_2_ld_5_8_5",
        ),
        (
            "_scaled_mm",
            [([3, 8], FP8, [8, 1]), ([8, 5], FP8, [1, 8]), ([3, 1], "float"), ([1, 5], "float"), "", "", "5"],
            "ScaledGemmTunableOp_Float8_e4m3fnuz_Float8_e4m3fnuz_Half_TN,tn_5_3_8_ld_8_8_5_rw_1_bias_None",
        ),
    ],
)
def test_tunableops_keys(plan, new_trace, tmp_path, operator, slots, line):
    plan(new_trace().launch("Cijk_A", op=f"aten::{operator}", inputs=inputs(*slots)), tuning=tmp_path)
    assert (tmp_path / "tunableop_untuned.csv").read_text() == f"{line}\n"


@pytest.fixture
def aiter(write):
    header, rest = (
        "gfx,cu_num,M,N,K,bias,dtype,outdtype,scaleAB,libtype",
        "False,torch.bfloat16,torch.bfloat16,False,asm",
    )
    write("src/aiter/configs/bf16_untuned_gemm.csv", "M,N,K,bias,dtype,outdtype,scaleAB\n")
    write(
        "src/aiter/configs/bf16_tuned_gemm.csv",
        f"{header}\ngfx942,304,48,64,64,{rest}\ngfx942,80,16,64,64,{rest}\n",
    )
    write(
        "src/aiter/configs/model_configs/toy_bf16_tuned_gemm.csv",
        f"{header}\ngfx942, 304, 512, 64, 64,{rest}\n",
    )


@pytest.mark.parametrize(("m", "row"), [(48, 48), (33, 48), (300, 512), (49, None), (16, None), (513, None)])
def test_aiters_row_is_sought_at_each_padded_m(plan, new_trace, aiter, m, row):
    key = plan(new_trace().launch("Cijk_A", **through_aiter(m, 64, 64))).opportunities[0].tables[0]
    assert (key.table, key.has_row, key.row_m) == ("bf16_tuned_gemm", row is not None, row)


def test_the_script_hands_each_tuner_its_missing_shapes(plan, write, new_trace, aiter, root, tmp_path):
    trace = new_trace()
    for m in (48, 49, 50, 2):
        trace.launch("Cijk_A", **through_aiter(m, 64, 64))
    trace.launch(CK, op="aiter::gemm_a8w8_blockscale_ck", inputs=inputs(([20, 256], FP8), ([128, 256], FP8)))
    experts = inputs(
        ([5, 256], BF16),
        ([8, 128, 256], FP8),
        ([8, 256, 64], FP8),
        ([5, 2], "float"),
        ([5, 2], "int"),
        "",
        "0",
        "5",
        "False",
    )
    trace.launch(CK, op="aiter::ck_moe_stage1", outer=("aiter::fused_moe_", experts))
    folder = tmp_path / "a $folder"
    assert plan(trace, tuning=folder).opportunities[0].command == f"sh '{folder}/tune.sh'"

    # Stand-ins that print what they are given.
    shipped = root / "aiter/configs/bf16_tuned_gemm.csv"
    write(
        "src/aiter/jit/core.py",
        f"AITER_META_DIR = {str(root)!r}\ndef __getattr__(name): return {str(shipped)!r}",
    )
    write("src/torch.py", "class cuda:\n  device_count = lambda: 1\n  class tunable: tune_gemm_in_file = len")
    for tuner in (
        "gemm_a16w16/gemm_tuner",
        "ck_gemm_a8w8_blockscale/gemm_a8w8_blockscale_tune",
        "ck_gemm_moe_2stages_codegen/gemm_moe_tune",
    ):
        write(
            f"src/csrc/{tuner}.py", "import sys; print(*open(sys.argv[-3]).readlines()[1:], sep='', end='')"
        )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", folder / "tune.sh"],
        env={"PYTHONPATH": root, "PATH": path},
        capture_output=True,
        text=True,
        check=True,
    )
    fp8 = "torch.float8_e4m3fnuz"
    assert sorted(done.stdout.splitlines()[:-1]) == [
        "2,64,64,False,torch.bfloat16,torch.bfloat16,False",
        "32,128,256",
        "64,64,64,False,torch.bfloat16,torch.bfloat16,False",
        f"8,256,64,8,2,ActivationType.Silu,torch.bfloat16,{fp8},{fp8},QuantType.per_1x128,1,0",
    ]
    variables = dict(line.split("=") for line in (folder / "env").read_text().splitlines())
    assert Path(variables["AITER_CONFIG_GEMM_BF16"]).read_text() == shipped.read_text()

    (root / "csrc/gemm_a16w16/gemm_tuner.py").unlink()
    again = subprocess.run(done.args, env={"PYTHONPATH": root, "PATH": path}, capture_output=True, text=True)
    assert again.returncode == 0 and "Skipped bf16_tuned_gemm.csv" in again.stderr
    served = (folder / "env").read_text()
    assert "AITER_CONFIG_FMOE" in served and "AITER_CONFIG_GEMM_BF16" not in served


def test_every_view_opens_with_the_plan_and_fits(plan, new_trace, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    trace = new_trace().launch("Cijk_A" * 50, 900, **linear(16, 8192, 8192))
    result = plan(trace.launch(ELEMENTWISE, stack=["m.py(1): <lambda>"], op="aten::<b>"))
    lines, page = render_triage(result).splitlines(), triage_page(result, "t")
    assert "estimate" in " ".join(lines[:3]) and "GEMM M=16 N=8192 K=8192" in " ".join(lines[:7])
    assert max(len(line) for line in lines if "$ " not in line) <= 80
    assert page.index("GEMM M=16") < page.index("Where the GPU time goes") and "<b>" not in page
    assert json.loads(result.as_json())["opportunities"][1]["function"] == {
        "path": "m.py",
        "line": 1,
        "function": "<lambda>",
    }
