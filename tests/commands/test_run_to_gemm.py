"""GEMMs, from a profile to an exported table. The checks are real; TunableOp and the times are scripted."""

import dataclasses
import json
import os
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import pytest
from places import WORKLOADS
from scripted_gpu import ScriptedGpu

from hyperloom.agents.kernel.backends.fuse import rows as fused_rows
from hyperloom.agents.kernel.backends.gemm import skinny
from hyperloom.commands.editing import editables, opened
from hyperloom.commands.run import optimise
from hyperloom.commands.verify import verification
from hyperloom.errors import InputError
from hyperloom.orchestrator.progress import Silent
from hyperloom.orchestrator.request import Request
from hyperloom.orchestrator.stored_branches import branches_of
from hyperloom.patches.apply import apply_run
from hyperloom.patches.export import export_run
from hyperloom.report.files import write_reports
from hyperloom.runtime.findings import Activity, OperatorArgument, OperatorUse
from hyperloom.settings import Settings
from hyperloom.targets import target_named
from hyperloom.workload import profile, workload

PROGRAM = """
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.short = torch.nn.Linear(32, 48), torch.nn.Linear(32, 80, bias=False)
        self.head = torch.nn.Linear(32, 40)

    def forward(self, x):
        wide = self.wide(x)
        wide = (wide * torch.sigmoid(wide) + 1) * 0.5
        return wide, self.short(x), self.head(x[:, :2].contiguous())

torch.manual_seed(0)
model = Model().half().cuda()
with torch.no_grad():
    for _ in range(3):
        outputs = model(torch.randn(2, 32, 32).half().cuda())
    model.head(torch.randn(1, 32).half().cuda())
print("figure", 1 + len(torch.cuda.tunable.get_results()))
"""
WIDE, SHORT, HEAD = (
    "GEMM M=64 N=48 K=32 fp16 with bias",
    "GEMM M=64 N=80 K=32 fp16",
    "GEMM M=4 N=40 K=32 fp16 with bias",
)
KEYS = {
    WIDE: "GemmAndBiasTunableOp_Half_TN,tn_48_64_32_ld_32_32_48",
    SHORT: "GemmTunableOp_Half_TN,tn_80_64_32_ld_32_32_80",
    HEAD: "GemmAndBiasTunableOp_Half_TN,tn_40_4_32_ld_32_32_40",
}
VALIDATORS = "Validator,GCN_ARCH_NAME,gfx950:sramecc+:xnack-\nValidator,PT_VERSION,2.13.0\n"
SETTINGS = Settings(cache_dir=None, patience_s=120, validation_pairs=0, budget_s=600)
TENSILE = "Cijk_Alik_Bljk_HHS_BH_MT64x64x32"


def time_us(launch):
    return 60 if launch.symbol or launch.grid else 100


def with_library_kernels(findings, shapes):
    """As the profiler would have added them."""

    def use(m, n, has_bias):
        matrices = [((m, 32), (32, 1)), ((32, n), (1, 32))]
        arguments = [
            OperatorArgument(*each, "torch.float16") for each in [((n,), (1,))] * has_bias + matrices
        ]
        operator = "aten::addmm" if has_bias else "aten::mm"
        return OperatorUse(operator, (), 3, operator, False, False, False, 0, 0, tuple(arguments))

    uses = findings.operators.uses
    added = [Activity(TENSILE, 3, 300.0, None, (), len(uses) + at) for at in range(len(shapes))]
    added += [
        Activity("at::native::k", 3, 100.0, None, (), at) for at, use in enumerate(uses) if _is_work(use)
    ]
    operators = dataclasses.replace(findings.operators, uses=(*uses, *(use(*each) for each in shapes)))
    return dataclasses.replace(findings, activities=tuple(added), operators=operators)


def _is_work(use):
    return use.operator in ("aten::mul", "aten::sigmoid", "aten::add")


def script(monkeypatch, project, shapes=((64, 48, True), (64, 80, False), (4, 40, True))):
    def observe(*arguments):
        observed = scripted(*arguments)
        processes = tuple(with_library_kernels(each, shapes) for each in observed.processes)
        return observed.model_copy(update={"processes": processes})

    monkeypatch.chdir(project.root)
    monkeypatch.setitem(fused_rows.MOST_ELEMENTS, True, 1 << 12)
    monkeypatch.setenv("PYTHONPATH", str(WORKLOADS / "tunableop"), os.pathsep)
    ScriptedGpu(time_us).install(monkeypatch)
    scripted = profile.observe
    monkeypatch.setattr(profile, "observe", observe)
    return Request(command=project.program(PROGRAM))


@pytest.fixture(scope="class")
def run(new_project):
    project = new_project()
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(skinny, "TILES", skinny.TILES[:1])
        request = script(monkeypatch, project)
        # Wall time on a CPU would decide by chance. The accuracy command has to load each patch.
        validation = {"validation_pairs": 2, "metric": r"figure (\d+)", "higher_is_better": True}
        settings = SETTINGS.model_copy(update=validation | {"accuracy": request.command})
        result, folder = optimise(request, settings, Silent())
        kernels = {each.name: each for each in result.kernels}
        yield SimpleNamespace(project=project, result=result, folder=folder, kernels=kernels)


def served(run, folder, program, **variables):
    """What it prints, and the solutions that ran."""
    log = run.project.root / "solutions.log"
    log.write_text("")
    variables = os.environ | {"SOLUTIONS_LOG": str(log), **variables}
    if folder:
        variables["PYTHONPATH"] = f"{folder}{os.pathsep}{variables['PYTHONPATH']}"
    command = [sys.executable, run.project.write("served.py", f"import torch\n{textwrap.dedent(program)}")]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr, log.read_text().split()


class TestOnAScriptedGpu:
    def test_each_shape_gets_its_own_decision_beside_the_fused_chain(self, run):
        wide, short, head = (run.kernels[name] for name in (WIDE, SHORT, HEAD))
        assert (wide.decision, wide.backend, wide.gemm_key) == ("keep", "gemm", KEYS[WIDE])
        assert short.decision == "wrong" and "Gemm_Short_2" in short.detail and not short.patch
        assert head.decision == "keep" and "skinny_gemm" in run.folder.read(head.patch)
        assert [each.decision for each in run.result.dispatched if each.fusable] == ["keep"]
        assert run.result.validation.accurate and run.result.validation.gain.estimate == pytest.approx(2)
        assert not list(run.project.root.glob("*.csv"))

    def test_its_time_is_counted_once_and_the_plan_leads_to_export(self, run):
        assert run.kernels[TENSILE].time_us == 0 and all(each.time_us for each in run.result.opportunities)
        assert sum(each.share for each in run.result.kernels) == pytest.approx(1)
        [line] = [each for each in run.result.opportunities if each.kernels == (WIDE,)]
        assert line.command == f"hyperloom export {run.result.id} DIR" and line.gain_achieved > 1
        write_reports(run.result, run.folder)
        assert f"hyperloom export {run.result.id} DIR" in run.folder.read("report.html")

    def test_the_export_has_the_kept_row_under_the_targets_validators(self, run, tmp_path):
        export_run(run.folder, tmp_path, only=[WIDE])
        [first], [last] = (tmp_path.glob(f"*/tunableop_results{gpu}.csv") for gpu in (0, 7))
        assert first.read_text() == last.read_text() == f"{VALIDATORS}{KEYS[WIDE]},Gemm_Right_1\n"
        variables = dict(line.split("=", 1) for line in (tmp_path / "env").read_text().splitlines())
        on_cpu = PROGRAM.replace(".cuda()", "")
        assert served(run, None, on_cpu, **variables)[1] == served(run, tmp_path, on_cpu)[1]
        assert served(run, tmp_path, on_cpu)[1] == ["Gemm_Right_1"] * 3

    def test_the_export_leaves_the_users_own_table_in_place(self, run, tmp_path):
        export_run(run.folder, tmp_path, only=[WIDE])
        own = {"PYTORCH_TUNABLEOP_ENABLED": "1", "PYTORCH_TUNABLEOP_TUNING": "0"}
        said, solutions = served(run, tmp_path, PROGRAM.replace(".cuda()", ""), **own)
        assert "the exported rows step aside" in said and not solutions

    def test_the_exported_kernel_serves_its_shape_and_leaves_the_rest_to_torch(self, run, tmp_path):
        export_run(run.folder, tmp_path, only=[HEAD])
        program = """
            import json
            from hyperloom.runtime.cpu.pretend import pretend_torch, pretend_triton
            from hyperloom.targets import target_named
            layer, x = torch.nn.Linear(32, 40).half(), torch.randn(2, 2, 32).half()
            scripted = torch.jit.script(layer)
            pretend_torch(target_named("MI355X"))
            pretend_triton(target_named("MI355X"))
            linear, shipped = torch.nn.functional.linear, []
            torch.nn.functional.linear = lambda *args: shipped.append(1) or linear(*args)

            def is_served(layer, x):
                shipped.clear()
                expected = linear(x, layer.weight, layer.bias)
                torch.testing.assert_close(layer(x), expected, atol=2e-3, rtol=2e-3)
                return not shipped

            found = {"with a gradient": is_served(layer, x)}
            with torch.no_grad():
                others = {"recorded": x, "flat": x.view(4, 32), "fewer": x[0], "strided": x.transpose(0, 1)}
                found |= {name: is_served(layer, each) for name, each in others.items()}
                found["no bias"] = is_served(torch.nn.Linear(32, 40, bias=False).half(), x)
                found["bf16"] = is_served(layer.bfloat16(), x.bfloat16())
            print(json.dumps([name for name in found if found[name]]))
        """
        said, _ = served(run, tmp_path, program, TRITON_INTERPRET="1")
        assert json.loads(said.splitlines()[0]) == ["recorded", "flat"]

    def test_apply_takes_the_chain_and_names_the_rows_that_it_leaves(self, run):
        shipment = apply_run(run.folder, (), dry_run=True)
        assert {each.parent for each in shipment.files} == {run.project.root}
        assert any(WIDE in each and HEAD in each and "export" in each for each in shipment.notes)

    def test_the_run_opens_for_edits_of_which_a_gemm_takes_none(self, run):
        with opened(run.folder, SETTINGS, Silent()) as open_run:
            found = editables(open_run.run, branches_of(open_run.run, run.folder))
        assert [each.kernel for each in found] == ["Model.forward:12"]

    def test_verify_proves_the_runs_rows_again(self, run):
        result, _ = optimise(*verification(str(run.folder.path), Request(), SETTINGS), Silent())
        assert result.decision == "keep"
        assert {each.name for each in result.dispatched if each.gemm_key and each.patch} == {WIDE, HEAD}


def verified(project, monkeypatch, text):
    request, file = script(monkeypatch, project), project.write("theirs.csv", text)
    return optimise(*verification(str(file), request, SETTINGS), Silent())


def test_verify_judges_a_table_row_by_row_and_exports_only_what_passed(project, monkeypatch, tmp_path):
    one_row = "GemmAndBiasTunableOp_Half_TN,tn_40_1_32_ld_32_32_40"
    rows = {
        KEYS[WIDE]: "Gemm_Right_1,0.01",
        KEYS[SHORT]: "Gemm_Idle_3",
        KEYS[HEAD]: "Gemm_Hipblaslt_7",
        one_row: "Gemm_Right_1",
        "GemmTunableOp_Half_TN,tn_80_999_32_ld_32_32_80": "Gemm_Right_1",
    }
    result, folder = verified(project, monkeypatch, VALIDATORS + "\n".join(map(",".join, rows.items())))
    found = {each.gemm_key: each for each in result.dispatched}
    assert result.decision == "wrong" and len(found) == 4
    assert [found[key].decision for key in list(rows)[:4]] == ["keep", "wrong", "failed", "failed"]
    assert "has no solution Gemm_Hipblaslt_7" in found[KEYS[HEAD]].detail
    assert "under another key, GemmTunableOp_Half_TN,tn_40_1_32" in found[one_row].detail
    assert any("for 1 of 5 GEMM rows" in each and "tn_80_999" in each for each in result.warnings)
    export_run(folder, tmp_path)
    [table] = tmp_path.glob("*/tunableop_results0.csv")
    assert table.read_text() == f"{VALIDATORS}{KEYS[WIDE]},Gemm_Right_1\n"


def test_a_trace_gives_the_shapes_and_a_call_is_recorded_inside_an_engines_own_operator(project, monkeypatch):
    script(monkeypatch, project)
    program = """
        library = torch.library.Library("engine", "DEF")
        library.define("gemm(Tensor x, Tensor w) -> Tensor")
        library.impl("gemm", torch.nn.functional.linear, "CPU")

        @torch.library.custom_op("engine::layer", mutates_args=())
        def layer(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
            return torch.ops.engine.gemm(x, w)

        with torch.inference_mode():
            for _ in range(2):
                layer(torch.randn(64, 32).half(), torch.randn(48, 32).half())
    """
    shapes = {"Input Dims": [[64, 32], [32, 48]], "Input Strides": [[32, 1], [1, 32]]}
    events = [
        ("cpu_op", "aten::mm", 0, 20, {"Input type": ["c10::Half"] * 2, **shapes}),
        ("cuda_runtime", "hipExtModuleLaunchKernel", 5, 5, {"correlation": 1}),
        ("kernel", TENSILE, 30, 100, {"correlation": 1}),
    ]
    fields = ("cat", "name", "ts", "dur", "args")
    listed = [{"ph": "X", "pid": 1, "tid": 1, **dict(zip(fields, each, strict=True))} for each in events]
    trace = project.write("trace.json", json.dumps({"traceEvents": listed}))
    result, _ = optimise(Request(command=project.program(program), trace=trace), SETTINGS, Silent())
    [kernel] = result.dispatched
    assert (kernel.decision, kernel.share, kernel.cases[0].calls) == ("keep", 1, 2)


def test_a_row_that_no_call_meets_leaves_the_table_unproved(project, monkeypatch):
    unmet = "GemmTunableOp_Half_TN,tn_80_999_32_ld_32_32_80"
    result, _ = verified(project, monkeypatch, f"{VALIDATORS}{KEYS[WIDE]},Gemm_Right_1\n{unmet},Default\n")
    assert result.decision == "inconclusive" and [each.decision for each in result.dispatched] == ["keep"]


def test_a_table_from_another_build_fails_with_the_validator_that_differs(project, monkeypatch):
    result, _ = verified(project, monkeypatch, f"{VALIDATORS.replace('2.13', '2.9')}{KEYS[WIDE]},Default\n")
    assert result.decision == "failed"
    assert "its PT_VERSION is 2.9.0, and this machine's is 2.13.0" in result.dispatched[0].detail


def test_where_torch_has_no_other_solution_it_says_so_and_records_nothing(project, monkeypatch):
    request = script(monkeypatch, project, shapes=[(64, 48, True)])
    machine = dataclasses.replace(workload.describe(sys.executable, None), gpu=target_named("H100"))
    monkeypatch.setattr(workload, "describe", lambda *_: dataclasses.replace(machine, torch="2.11.0+cu130"))
    result, folder = optimise(request, SETTINGS.model_copy(update={"backends": ("gemm",)}), Silent())
    assert not result.dispatched and [each.name for each in folder.logs.iterdir()] == ["profile.log"]
    assert any("torch 2.11.0+cu130 has no other solution on CUDA" in each for each in result.warnings)


def test_a_workload_that_fails_with_its_gemms_watched_costs_only_the_gemms(project, monkeypatch):
    request = script(monkeypatch, project)
    project.program(
        "assert 'GemmRecorder' not in str(torch.utils._python_dispatch._get_current_dispatch_mode())"
        + PROGRAM
    )
    result, _ = optimise(request, SETTINGS, Silent())
    assert [(each.backend, each.decision) for each in result.dispatched] == [("fuse", "keep")]
    assert any("With its GEMMs watched, the workload exited" in each for each in result.warnings)


def test_rows_are_judged_only_on_a_gpu_and_against_the_default(project, monkeypatch):
    file = project.write("theirs.csv", f"{VALIDATORS}{KEYS[WIDE]},Default\n")
    done = project.hyperloom("verify", file, "--", *project.program(PROGRAM))
    assert done.returncode == 2 and "only on its GPU" in done.stderr
    monkeypatch.setenv("PYTORCH_TUNABLEOP_ENABLED", "1")
    with pytest.raises(InputError, match="TunableOp is on already"):
        verified(project, monkeypatch, file.read_text())
