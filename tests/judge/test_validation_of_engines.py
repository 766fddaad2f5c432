"""Stand-ins for SGLang and vLLM, under the templates' own commands. Most need no torch."""

import shutil
from types import SimpleNamespace

import pytest
from places import WORKLOADS

from hyperloom.errors import InputError
from hyperloom.judge.validation import Candidate, Validator
from hyperloom.records.run import Run
from hyperloom.report.summary import headline
from hyperloom.runtime.engines.sweep import batches_around
from hyperloom.runtime.findings import Batch
from hyperloom.runtime.wire import Machine
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.targets import target_named
from hyperloom.workload import engines
from hyperloom.workload.capture import Wanted, capture
from hyperloom.workload.profile import profile_workload

FASTER = ("STEP_S = 0.002", "STEP_S = 0.001")
SMALL = ("--batch-size", "2", "--input-len", "100", "--output-len", "2")


@pytest.fixture
def engine(project, monkeypatch):
    shutil.copytree(WORKLOADS / "engines", project.root, dirs_exist_ok=True)
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(project.root / "cache"))

    def start(framework, *flags, tp=1, gpu=True, misses_graph_kernels=False):
        target = target_named("MI355X") if gpu else None
        machine = Machine("", "", target, (), str(project.root / framework), misses_graph_kernels)
        monkeypatch.setattr(engines, "describe", lambda *_: machine)
        return engines.engine_workload("m", engines.Serving(framework=framework, tp=tp), flags, Settings())

    return start


def validate(project, workload, *change, file="model.py", **settings):
    logs = RunFolder.create(project.root / "runs").logs
    patch = Candidate(
        variant=project.variant(*change, file=file), kernels=("scale_kernel",), share=0, saved=0
    )
    validated = Validator(workload, Settings(**settings), logs).validate([patch])
    run = Run.model_construct(conditions=workload.conditions, kernels=(), validation=validated.validation)
    return SimpleNamespace(
        validation=validated.validation,
        verdict=validated.dropped.get("scale_kernel"),
        report="\n".join(headline(run)),
        starts=len(list(logs.glob("validate-*"))),
    )


def test_the_sweep_has_each_decode_size_and_prefill_chunk_that_a_server_meets():
    batches = batches_around([Batch(32, 512, 64)])
    assert {batch.prompts for batch in batches if batch.output_len > 1} == {1, 2, 4, 8, 16, 32}
    assert {batch.prompts * batch.input_len for batch in batches} == {64 << power for power in range(9)}


def test_the_engines_own_steady_figure_comes_from_one_start_of_each_side(project, engine):
    found = validate(project, engine("sglang", tp=2), *FASTER)
    assert not found.verdict and found.starts == 2
    assert found.validation.original == pytest.approx([32 * 576 / (64 * 0.002)])
    assert "512 tokens in and 64 out: 2.000x (2.000 to 2.000), from 144,000 to 288,000 tokens" in found.report
    assert "It does not cover how one start differs" in found.report and "1x64+1 2.00x" in found.report
    assert "Greedy outputs are the same for all of 32 prompts." in found.report


def test_a_round_that_stalls_late_is_still_warm_up(project, engine):
    found = validate(project, engine("sglang"), *FASTER, "[18.7, 9.2, 4.0, 1.3]", "[1, 1, 1, 4.5]")
    assert "64 out: 2.000x (2.000 to 2.000)" in found.report


def test_a_stale_compile_cache_hides_no_patch_and_keeps_none(project, engine):
    found = validate(project, engine("vllm"), *FASTER, validation_pairs=2)
    assert found.validation.gain.estimate == pytest.approx(2) and "over 2 starts of each side" in found.report
    assert (project.root / "cache/compiled").read_text() == "0.002"


@pytest.mark.parametrize(
    ("change", "decision", "cause"),
    [
        (("return STEP_S", "return STEP_S * 2"), "slower", "at 0.500x"),
        (("return STEP_S", "return STEP_S / (1 - RANK)"), "failed", "exited with status 1"),
        (
            ("return STEP_S", "return STEP_S if RANK else __import__('os')._exit(9)"),
            "failed",
            "lost a process",
        ),
        (("7 * token + 1", "7 * token + 2"), "wrong", "only 0 of 32 prompts keep their first greedy token"),
    ],
)
def test_a_slower_engine_a_rank_that_dies_and_other_tokens_withdraw_the_patch(
    project, engine, change, decision, cause
):
    verdict = validate(project, engine("sglang", tp=2), *change).verdict
    assert verdict.decision == decision and cause in verdict.detail, verdict


def test_one_slow_start_withdraws_nothing(project, engine):
    slow_once = """import os
with open("starts", "a+") as starts:
    print(os.environ["HYPERLOOM_PROBE"], file=starts)
    starts.seek(0)
    STEP_S = 0.002 if len(set(starts)) > 1 else 0.003"""
    found = validate(project, engine("sglang"), "STEP_S = 0.002", slow_once)
    assert not found.verdict and found.starts == 6
    assert found.validation.batches[0].patched_s == pytest.approx([0.192, 0.128, 0.128])


def test_no_hook_is_left_on_launches_when_the_engine_is_timed(project, monkeypatch):
    monkeypatch.setenv("HYPERLOOM_PROBE", str(project.root / "plan.json"))
    script = """
        import triton
        from hyperloom.runtime import launches
        from hyperloom.runtime.findings import Plan
        from hyperloom.runtime.probe import launch_counts, marks

        kinds = triton.JITFunction, triton.runtime.Autotuner, triton.compiler.CompiledKernel
        counter = launch_counts.LaunchCounter(Plan("run", "gpu", None), lambda: None)
        before = [dict(vars(kind)) for kind in kinds]
        launches.watch(counter)
        print(sum(dict(vars(kind)) != own for kind, own in zip(kinds, before)))
        marks.note("counted")
        counter.launch(None, lambda: None)
        print(sum(dict(vars(kind)) != own for kind, own in zip(kinds, before)))
    """
    assert project.python(project.write("hooks.py", script)).split() == ["3", "0"]


def test_a_few_other_tokens_are_reported_and_a_time_that_keeps_falling_is_no_figure(project, engine):
    cold = ("[18.7, 9.2, 4.0, 1.3]", "[0.9**n for n in range(99)]")
    found = validate(project, engine("sglang"), *cold, "% 10_000", "% 10_000 + (token < 1000)")
    assert not found.verdict and not found.validation.gain and "never got steady" in found.report
    assert 16 < found.validation.greedy.same_first < 32 == found.validation.greedy.unpatched_same_whole


def test_a_batch_that_the_engine_skips_is_an_error(project, engine):
    with pytest.raises(InputError, match="lost a process") as raised:
        workload = engine("sglang", "--max-running-requests", "8")
        profile_workload(workload, Settings(), RunFolder.create(project.root / "runs"))
    assert "lower --batch-size" in raised.value.quoted[-1]


def test_the_sweep_is_recorded_without_the_dummy_pass_and_patched_launches_are_counted(project, engine):
    launch = "import kernels, torch\n    kernels.scale(torch.randn(tokens))\n    return STEP_S"
    project.write("model.py", (project.root / "model.py").read_text().replace("return STEP_S", launch))
    workload = engine("vllm", *SMALL, gpu=False)
    wanted = [Wanted(function="scale_kernel", path=None, calls=0, is_profiled=False)]
    captured = capture(workload, wanted, Settings(), RunFolder.create(project.root / "runs"))
    sizes = {case.site.tensors["x"].shape[0] for case in captured.recordings["scale_kernel"].cases}
    assert sizes == {200, 2, 100, 1, 64}
    found = validate(project, workload, "BLOCK = 64", "BLOCK = 64 if size > 99 else 32", file="kernels.py")
    assert "Of 6 launches from Python" in found.report and "3 ran patched code" in found.report


def test_an_engine_is_profiled_without_graphs_where_the_profiler_loses_their_kernels(project, engine):
    project.write(
        "vllm/entrypoints/cli/main.py", "import sys\nif __name__ == '__main__': sys.exit(sys.argv[-1])"
    )
    with pytest.raises(InputError) as raised:
        workload = engine("vllm", misses_graph_kernels=True)
        profile_workload(workload, Settings(), RunFolder.create(project.root / "runs"))
    assert raised.value.quoted == ["--enforce-eager"]
