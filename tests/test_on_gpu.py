import gc
import json
import subprocess
import sys

import pytest

from hyperloom.judge.validation import Candidate, Validator
from hyperloom.patches.diff import apply_diff
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.workload import command_workload

pytestmark = pytest.mark.gpu

GRAPH_REPLAY = """
    static = torch.zeros(1 << 22, device="cuda")
    for size in (1, 1, len(static), len(static)):
        scale(static[:size])
        Server(size).negate(static[:size])
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = scale(scale(static + 1))
    for step in range(10):
        static.copy_(torch.arange(len(static), device="cuda") % 1000 + step)
        graph.replay()
    assert out[5].item() == 4 * (5 + 9 + 1)
"""


def test_a_graph_replay_is_captured_with_its_real_data(project):
    recorded = project.record(GRAPH_REPLAY, "scale_kernel", "negate_kernel", gpu=True)
    [case] = recorded.cases("scale_kernel")
    x, _ = recorded.arguments(case)
    assert case.calls == 20
    assert x[:3].tolist() == [8, 9, 10]  # The eighth replay.
    assert "only at warm-up" in recorded.capture.missed["negate_kernel"]


def test_an_earlier_graph_is_not_collected_during_a_capture():
    import torch

    from hyperloom.runtime.worker.timing import Flusher, GraphTimer

    def arm():
        if torch.cuda.is_current_stream_capturing():
            earlier.clear()
            if gc.isenabled():  # As any allocation may.
                gc.collect()
        return x + 1

    x, flusher = torch.ones(8, device="cuda"), Flusher(0)
    earlier = [[GraphTimer([lambda: x * 2], lambda: None, flusher)]]
    earlier[0].append(earlier[0])
    assert GraphTimer([arm], lambda: None, flusher).call(0).tolist() == [2] * 8


def test_a_graph_workload_is_profiled_and_tuned(project):
    kernels, folder = project.run(
        "--budget", "10", "--validate", "2", "--", *project.program(GRAPH_REPLAY), gpu=True
    )
    kernel = kernels["scale_kernel"]
    assert kernel["calls"] == 24
    assert kernel["decision"] == "keep"
    assert 1.02 < kernel["interval"]["low"] <= kernel["speedup"]
    assert (folder / kernel["patch"]).is_file()
    assert "decision" not in kernels["negate_kernel"]
    validation = json.loads((folder / "run.json").read_text())["validation"]
    assert validation["gain"]["estimate"] > 1.02 and validation["predicted"] > 1.02


def test_a_killed_child_under_torch_compile_is_profiled_and_recorded(project):
    program = project.program("""
        import multiprocessing, time

        def serve(ready):
            step = torch.compile(lambda x: scale(x.sin()), mode="reduce-overhead")
            for _ in range(30):
                step(torch.randn(1 << 22, device="cuda"))
            torch.cuda.synchronize()
            ready.set()
            time.sleep(600)

        if __name__ == "__main__":
            context = multiprocessing.get_context("spawn")
            child = context.Process(target=serve, args=(ready := context.Event(),))
            child.start()
            ready.wait()
            child.kill()
    """)
    kernels, _ = project.run("--budget", "5", "--validate", "0", "--", *program, gpu=True)
    [kernel] = [each for name, each in kernels.items() if name.startswith("scale_kernel")]
    assert kernel["calls"] == 30
    assert kernel["source"]["path"] == str(project.root / "kernels.py")
    assert kernel["speedup"] > 0


def test_a_launcher_that_waits_for_the_device_is_timed_by_activity(project):
    text = 'scale_prefix(torch.randn(1 << 24, device="cuda"), torch.tensor(1 << 24, device="cuda"))'
    with project.record(text, "scale_kernel", gpu=True) as recorded:
        judge = recorded.judge("scale_kernel")
        verdict = judge.confirm(project.variant("item())\n    BLOCK = 64", "item())\n    BLOCK = 1024"))
    assert verdict.decision == "keep"
    assert json.loads((recorded.folder.path / "samples.json").read_text())["method"] == "activity"


def test_the_judge_survives_a_hang_and_an_illegal_access(project):
    store = "    tl.store(out_ptr + offsets, x * factor"
    spin = "    while tl.load(x_ptr, volatile=True) != 12345:\n        x += 1\n"
    text = 'scale(torch.randn(1 << 22, device="cuda"))'
    with project.record(text, "scale_kernel", gpu=True, patience_s=3) as recorded:
        judge = recorded.judge("scale_kernel")
        wild, hung, good = (
            judge.rank([project.variant(old, new)], judge.baseline.cases)[0]
            for old, new in [
                (store, store.replace("offsets", "offsets.to(tl.int64) * 999999")),
                (store, spin + store),
                ("BLOCK = 64", "BLOCK = 1024"),
            ]
        )
    assert wild.outcome == "failed" and "CUDA error" in wild.detail
    assert hung.outcome == "failed" and "did not finish" in hung.detail
    assert good.speedup > 1.02


def test_a_patch_is_verified_by_the_users_own_metric(project):
    program = project.program("""
        x, start, end = torch.randn(1 << 26, device="cuda"), *(torch.cuda.Event(True) for _ in range(2))
        scale(x), start.record(), [scale(x) for _ in range(50)], end.record(), end.synchronize()
        print(f"{50 / start.elapsed_time(end):.4f} calls/ms")
    """)
    patch = project.write("mine.patch", project.variant("BLOCK = 64", "BLOCK = 1024").diff)
    options = ["--json", "--validate", "2", "--metric", r"higher:([\d.]+) calls/ms"]
    run = json.loads(project.hyperloom("verify", patch, *options, "--", *program, gpu=True).stdout)
    assert run["decision"] == "keep" and run["validation"]["gain"]["estimate"] > 1.5


def test_another_job_on_the_gpu_is_noticed(project):
    job = "import torch; x = torch.ones(8192, 8192, device='cuda'); print(flush=True)\n"
    job += "while True: (x @ x)[0, 0].item()"
    text = 'scale(torch.randn(1 << 22, device="cuda"))'
    with project.record(text, "scale_kernel", gpu=True) as recorded:
        judge, variant = recorded.judge("scale_kernel"), project.variant("BLOCK = 64", "BLOCK = 1024")
        assert not judge.confirm(variant).warnings
        with subprocess.Popen([sys.executable, "-c", job], stdout=subprocess.PIPE) as other:
            try:
                other.stdout.readline()
                assert "Something else" in judge.confirm(variant).warnings[0]
            finally:
                other.kill()


COMPILED = """
    import kernels
    from torch.library import triton_op, wrap_triton

    def grids(function, sizes, is_dynamic=False):
        torch._dynamo.reset()
        found = []
        for size in sizes:
            x = torch.randn(size, device="cuda")
            if is_dynamic:
                torch._dynamo.mark_dynamic(x, 0)
            function(x)
            with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
                assert torch.equal(function(x), 2 * x)
            profile.export_chrome_trace("trace.json")
            events = json.load(open("trace.json"))["traceEvents"]
            [grid] = [each["args"]["grid"][0] for each in events if each["name"].startswith("scale_kernel")]
            found.append(round(size / grid))
        return found

    @triton_op("project::scale", mutates_args={})
    def operator(x: torch.Tensor) -> torch.Tensor:
        return kernels.scale(x)

    import json
    unguarded = {"guard_filter_fn": lambda guards: [False] * len(guards)}
    print(grids(kernels.scale, [40960, 102400]))
    print(grids(torch.compile(kernels.scale, fullgraph=True, dynamic=False), [40960, 102400]))
    print(grids(torch.compile(operator, fullgraph=True, dynamic=False), [40960, 102400]))
    print(grids(torch.compile(operator, fullgraph=True), [40960, 102400], is_dynamic=True))
    print(grids(torch.compile(kernels.scale, fullgraph=True, options=unguarded), [40960, 102400], True))
"""


def test_a_guard_takes_effect_through_wrap_triton_and_under_compile_unless_a_size_is_dynamic(project):
    text = (project.root / "kernels.py").read_text()
    project.write("kernels.py", text.replace("  scale_kernel[", "  torch.library.wrap_triton(scale_kernel)["))
    program = "scale(torch.randn(50000).cuda())"
    with project.record(program, "scale_kernel", gpu=True) as recorded:
        verdict = recorded.judge("scale_kernel").confirm(
            recorded.tuned("scale_kernel", BLOCK=1024, num_warps=8)
        )
    [file] = apply_diff(verdict.variant.diff, project.root)
    file.path.write_text(file.text)
    tiles = project.python(project.program(COMPILED)[1]).splitlines()
    assert tiles == ["[1024, 64]"] * 3 + ["[64, 64]"] * 2


def test_a_branch_that_no_call_compiles_is_named_and_a_lowered_limit_too(project):
    flagged = "    if BLOCK == 7:\n        x = x + 1\n    tl.store(out_ptr + offsets, x * factor"
    edits = ("    tl.store(out_ptr + offsets, x * factor", flagged, "BLOCK = 64", "BLOCK = 128")
    edits += ("tl.program_id(0) * BLOCK", "tl.program_id(1) * BLOCK", "[(triton.cdiv(size, BLOCK),)]")
    with project.record("scale(torch.randn(5000).cuda())", "scale_kernel", gpu=True) as recorded:
        variant = project.variant(*edits, "[(1, triton.cdiv(size, BLOCK))]").model_copy(
            update={"backend": "given"}
        )
        verdict = recorded.judge("scale_kernel").confirm(variant)
    assert verdict.unrun == ("changes `x = x + 1` on line 13 of kernels.py",), verdict.detail
    assert "second axis of its grid" in "".join(verdict.remarks)


def test_two_commands_that_start_together_both_finish(project):
    patch = project.write("mine.patch", project.variant("BLOCK = 64", "BLOCK = 1024").diff)
    command = [
        "verify",
        patch,
        "--json",
        "--validate",
        "0",
        "--",
        *project.program("scale(torch.randn(1 << 22).cuda())"),
    ]
    started = [project.start(*command, gpu=True) for _ in range(2)]
    assert [json.loads(each.communicate()[0])["decision"] for each in started] == ["keep", "keep"]


def test_a_model_is_validated_by_wall_time_and_by_its_outputs(project):
    project.write(
        "model.py",
        """
        import torch
        from kernels import scale_kernel

        class Model(torch.nn.Linear):
            def forward(self, x):
                y = super().forward(x)
                y = y * 2 * 2 * 2 / 4
                return y
        """,
    )
    program = project.program("""
        from model import Model
        model = Model(64, 4096, device="cuda")
        torch.zeros(1 << 28).cuda()  # Set-up, which takes longer than all the calls.
        with torch.no_grad():
            for _ in range(20):
                model(torch.randn(8192, 64, device="cuda"))
    """)
    launch = "scale_kernel[(y.numel() // 1024,)](y, y, y.numel(), 2.0, BLOCK=1024)"
    variant = project.variant("y = y * 2 * 2 * 2 / 4", launch, file="model.py")
    patch = Candidate(variant=variant, kernels=("forward",), share=0.8, saved=0.6)
    logs = RunFolder.create(project.root / "runs").logs
    validated = Validator(command_workload(program, Settings()), Settings(), logs).validate([patch])
    validation = validated.validation
    assert not validated.dropped and validation.steady_state, validated
    assert validation.steady_state.calls == 20 and validation.steady_state.gain > 1.2
    assert validation.original[0] < 1.5 * validation.steady_state.original_us[0]
    assert (validation.outputs.calls, validation.outputs.error) == (2, 0)
    assert (validation.original_launches, validation.patched_launches) == (0, 20)


def test_the_self_test_passes(project):
    done = project.hyperloom("doctor", "--self-test", "--json", gpu=True)
    checks = json.loads(done.stdout)["checks"]
    assert len(checks) == 13 and not [check for check in checks if not check["passed"]]
