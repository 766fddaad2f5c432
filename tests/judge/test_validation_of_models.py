"""Validation of workloads that call an `nn.Module`: wall time, outputs, and the count of launches."""

import dataclasses
import textwrap

import pytest
from programs import workload_of

from hyperloom.judge import outputs, steady_state, workload_runs
from hyperloom.judge.validation import Candidate, Validator
from hyperloom.judge.workload_runs import Outcome
from hyperloom.patches.diff import make_diff
from hyperloom.records.run import Run
from hyperloom.report.summary import headline
from hyperloom.runtime.findings import Activity, Findings, ModelCalls, Sample
from hyperloom.runtime.wire import Definition, Host
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.process import Observed

MODEL = """
    import torch

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = torch.nn.Linear(32, 32)

        def forward(self, x):
            y = self.linear(x) * 2
            return {"logits": y}
"""
CALLS = """
    from model import Model
    model = Model()
    with torch.no_grad():
        for _ in range(3):
            model(torch.randn(4, 32))
"""
FUSED = """\
import triton
import triton.language as tl

@triton.jit
def double_kernel(x_ptr):
    places = x_ptr + tl.arange(0, 128)
    tl.store(places, tl.load(places) * 2)

def double(x):
    double_kernel[(1,)](x)
    return x
"""


def validate(project, change, text=CALLS, measured=False, added="", misses_graph_kernels=False, **settings):
    """Returns the result, the lines of its report, and how often the workload was started."""
    project.write("model.py", MODEL)
    variant = project.variant("self.linear(x) * 2", change, file="model.py")
    if added:
        diff = variant.diff + make_diff(project.root, project.root / "_fused_model.py", None, added)
        variant = variant.model_copy(update={"diff": diff})
    conditions = {"measured": measured, "cwd": project.root, "misses_graph_kernels": misses_graph_kernels}
    logs = RunFolder.create(project.root / "runs").logs
    workload = workload_of(project.program(textwrap.dedent(text)), **conditions)
    patch = Candidate(variant=variant, kernels=("forward",), share=0.5, saved=0.1)
    validated = Validator(workload, Settings(**settings), logs).validate([patch])
    run = Run.model_construct(conditions=workload.conditions, kernels=(), validation=validated.validation)
    return validated, "\n".join(headline(run)), len(list(logs.glob("validate-*")))


def test_a_patch_that_launches_from_a_new_file_is_kept_and_its_launches_are_counted(project):
    call = "__import__('_fused_model').double(self.linear(x))"
    validated, report, starts = validate(project, call, added=FUSED)
    assert not validated.dropped and starts == 2
    assert "ran 3 times in a run, and 0 without the patches" in report
    assert "In samples from 2 calls, the model's outputs did not move." in report
    assert validated.validation.steady_state is None


def test_a_small_move_of_the_outputs_is_reported_without_another_start(project):
    validated, report, starts = validate(project, "self.linear(x) * 2.06")
    assert not validated.dropped and starts == 2
    assert "moved by up to 3% in norm." in report


@pytest.mark.parametrize(
    ("change", "cause"), [("self.linear(x) * -2", "moved by 200%"), ("self.linear(x).sqrt()", "returns NaNs")]
)
def test_outputs_that_move_grossly_withdraw_the_patch(project, change, cause):
    verdict = validate(project, change)[0].dropped["forward"]
    assert verdict.decision == "wrong" and cause in verdict.detail


def test_a_workload_with_other_weights_in_each_run_is_not_compared(project):
    validated, report, _ = validate(project, "self.linear(x) * -2", "\n    torch.seed()" + CALLS)
    assert not validated.dropped and validated.validation.outputs is None
    assert "outputs are not compared" in report


def outcome(*kinds):
    return Outcome(log="", model_calls=(kinds,))


def sampled(*calls):
    samples = tuple(Sample(inputs, {"": (value,) * 100}) for inputs, value in calls)
    return outcome(ModelCalls("Model", "", len(calls), samples=samples))


def test_calls_after_decoding_has_diverged_are_not_compared():
    original, patched = sampled(("a", 1), ("b", 1), ("c", 1)), sampled(("a", 1.25), ("x", 9), ("c", 9))
    change, notes = outputs.compare(original, original, patched)
    assert (change.calls, change.error, change.unpatched_error, notes) == (1, 0.25, 0, ())


def test_outputs_that_move_by_themselves_blame_no_patch():
    original, repeated, patched = sampled(("a", 1)), sampled(("a", 2)), sampled(("a", 3))
    assert outputs.gross_change(original, original, patched)
    assert not outputs.gross_change(original, repeated, patched)
    assert "does not repeat its own outputs" in outputs.compare(original, repeated, patched)[1][0]


def test_the_steady_state_is_each_kinds_median_times_the_unpatched_count():
    once = ModelCalls("Model", "set-up", 1)
    original = outcome(once, ModelCalls("Model", "a", 4, (900, 30, 30)), ModelCalls("Model", "b", 2, (40,)))
    patched = outcome(once, ModelCalls("Model", "a", 3, (5000, 10)), ModelCalls("Model", "b", 2, (30,)))
    steady = steady_state.of([original], [patched])
    assert (steady.original_us, steady.patched_us, steady.calls) == ((200,), (100,), 6)
    with pytest.raises(steady_state.UnsteadyError, match="same calls"):
        steady_state.of([original], [outcome(ModelCalls("Model", "b", 2, (30,)))])


@pytest.fixture
def scripted(project, monkeypatch):
    """Validates on a GPU whose times are given. Also returns each start's task."""

    def run(wall_us, gpu_us=(600, 500), obstacle=None, set_up_us=(0, 0), is_set_up_patched=False, **settings):
        tasks = []

        def observe(workload, command, plan, log, settings, patched):
            overlay = [path for group in patched for path in group.texts]
            tasks.append(plan.task)
            calls = ModelCalls("Model", "", 10, (wall_us[bool(overlay)],), obstacle=obstacle)
            found = Findings(Host("", "", (), ()), model_calls=(calls,))
            if plan.task == "profile":
                launchers = tuple(Definition("launch", file, 1) for file in overlay if is_set_up_patched)
                early = Activity("early", 1, set_up_us[bool(overlay)], Definition("", "", 1), launchers)
                activities = (Activity("gemm", 1, gpu_us[bool(overlay)], None), early)
                slowed = dataclasses.replace(calls, times_us=(1e6,))
                found = Findings(
                    found.host, activities, model_calls=(slowed,), set_up_us={early.name: early.time_us}
                )
            found = dataclasses.replace(found, replays_graphs=bool(obstacle))
            return Observed(processes=(found,), warnings=(), overlaid=frozenset(overlay))

        monkeypatch.setattr(workload_runs, "observe", observe)
        return *validate(project, "0", measured=True, **settings)[:2], tasks

    return run


def test_wall_time_takes_one_of_the_pairs_and_is_never_profiled(scripted):
    validated, report, tasks = scripted(wall_us=(300, 200))
    assert not validated.dropped and tasks == ["profile"] * 4 + ["run"] * 2
    assert "by wall time over 1 pair of runs: 1.500x, from 3.0 to 2.0 ms for 10 calls" in report
    assert "by GPU time over 2 pairs of runs: 1.200x (1.200 to 1.200)" in report


def test_two_pairs_give_both_times_without_intervals(scripted):
    _, report, tasks = scripted(wall_us=(300, 200), validation_pairs=2)
    assert len(tasks) == 4 and "by GPU time over 1 pair of runs: 1.200x. " in report


def test_a_loss_in_wall_time_is_confirmed_and_withdraws_the_patch(scripted):
    validated, _, tasks = scripted(wall_us=(200, 250))
    verdict = validated.dropped["forward"]
    assert verdict.decision == "slower" and "by wall time with the patches, at 0.800x" in verdict.detail
    assert tasks.count("run") == 6


def test_a_win_in_wall_time_outweighs_a_loss_in_gpu_time(scripted):
    validated, report, tasks = scripted(wall_us=(300, 200), gpu_us=(500, 600))
    assert not validated.dropped and len(tasks) == 6
    assert "take more GPU time, and are kept since they save wall time" in report


@pytest.mark.parametrize(("wall_us", "gpu_us"), [((200, 200), (500, 600)), ((300, 200), (9000, 12000))])
def test_a_loss_in_gpu_time_withdraws_a_patch_that_wins_nothing_or_only_in_a_small_part(
    scripted, wall_us, gpu_us
):
    assert scripted(wall_us, gpu_us)[0].dropped["forward"].decision == "slower"


def test_set_up_neither_hides_a_gain_nor_outweighs_a_loss(scripted):
    validated, report, _ = scripted(wall_us=(300, 200), set_up_us=(50_000, 90_000))
    assert not validated.dropped and "by GPU time over 2 pairs of runs: 1.200x" in report
    assert scripted(wall_us=(200, 250), set_up_us=(50_000, 50_000))[0].dropped["forward"].decision == "slower"


def test_patched_kernels_before_the_first_call_are_no_set_up(scripted):
    validated, _, _ = scripted(wall_us=(300, 200), set_up_us=(1400, 500), is_set_up_patched=True)
    assert validated.validation.gain.estimate == pytest.approx(2)


def test_calls_that_are_a_small_part_of_the_work_withdraw_nothing(scripted):
    validated, report, _ = scripted(wall_us=(200, 250), gpu_us=(9000, 6000))
    assert not validated.dropped and "most GPU time lies outside them" in report


def test_gpu_time_is_no_figure_where_the_profiler_loses_the_kernels_of_graphs(scripted):
    validated, report, _ = scripted(wall_us=(1, 1), obstacle="in a graph", misses_graph_kernels=True)
    assert not validated.validation.gain and "loses kernels that a graph launches" in report


def test_a_model_that_cannot_be_timed_leaves_all_pairs_to_gpu_time(scripted):
    _, report, tasks = scripted(wall_us=(200, 250), obstacle="its calls are replayed from a graph")
    assert tasks == ["profile"] * 6 and "There is no wall time, since Model cannot be timed" in report
