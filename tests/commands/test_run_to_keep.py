"""A whole run that ends in `keep`, on a scripted GPU."""

import json
import math
import statistics
from types import SimpleNamespace

import pytest
from scripted_gpu import ScriptedGpu

from hyperloom.commands.run import optimise
from hyperloom.orchestrator.progress import Silent
from hyperloom.orchestrator.request import Request
from hyperloom.report.files import write_reports
from hyperloom.settings import Settings
from hyperloom.store.tuning_database import TuningDatabase

BEST = {"BLOCK": 256, "num_warps": 2}
SHIPPED_US, BEST_US = 40, 10
PROGRAM = """
torch.manual_seed(0)
for _ in range(3):
    scale(torch.randn(400))
"""


def config_of(launch):
    return {"BLOCK": launch.constexprs["BLOCK"], "num_warps": launch.options.get("num_warps", 4)}


def time_us(launch):
    """The shipped config is three doublings from the best. Nothing else makes a difference."""
    return BEST_US * (
        1 + sum(abs(math.log2(value / BEST[name])) for name, value in config_of(launch).items())
    )


@pytest.fixture(scope="module")
def runs(new_project):
    project = new_project()
    request = Request(command=project.program(PROGRAM))

    def run(**settings):
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.chdir(project.root)
            (gpu := ScriptedGpu(time_us)).install(monkeypatch)
            result, folder = optimise(request, Settings(cache_dir=None, patience_s=120, **settings), Silent())
            write_reports(result, folder)
        [kernel] = json.loads(folder.read("run.json"))["kernels"]
        tunings = TuningDatabase.under(project.root / "runs").everything()
        return SimpleNamespace(result=result, folder=folder, kernel=kernel, gpu=gpu, tunings=tunings)

    return SimpleNamespace(project=project, first=run(budget_s=1e4), second=run(validation_pairs=0))


def test_the_scripted_gain_is_kept(runs):
    kernel = runs.first.kernel
    assert runs.first.result.conditions.measured
    assert (kernel["decision"], kernel["checked"], kernel["bitwise"]) == ("keep", True, True), kernel[
        "detail"
    ]
    assert 3.95 < kernel["interval"]["low"] < SHIPPED_US / BEST_US < kernel["interval"]["high"] < 4.05
    assert runs.first.result.validation is not None


def test_its_domain_is_a_range_around_the_recorded_size(runs):
    [domain] = runs.first.kernel["domain"]
    assert list(domain["sizes"].values()) == [{"low": 257, "high": 512, "step": 1}]
    assert domain["arguments"]["x"]["value"] == "float32" and domain["arguments"]["x"]["on_gpu"]
    assert domain["arguments"]["factor"]["value"] == 2.0


def test_the_samples_behind_the_decision_are_stored(runs):
    [case] = json.loads(runs.first.folder.read("01-scale_kernel/samples.json"))["cases"]
    arms = [
        [each for block in case[arm] for each in block] for arm in ("original", "original_again", "variant")
    ]
    assert case["calls"] == 3 and [len(set(each)) for each in arms] == [90, 90, 90]
    assert list(map(statistics.median, arms)) == pytest.approx([SHIPPED_US, SHIPPED_US, BEST_US], rel=0.005)


def test_the_winner_is_remembered(runs):
    [tuning] = runs.first.tunings
    assert (tuning.winner, tuning.is_complete) == (BEST, True)
    assert tuning.speedup == pytest.approx(SHIPPED_US / BEST_US, rel=0.005)


def test_a_second_run_times_the_remembered_config_alone_and_keeps_the_same_patch(runs):
    first, second = runs.first, runs.second
    tried = [config_of(launch) for request, [launch] in second.gpu.timed if request.arms[-1]]
    assert len(first.kernel["attempts"]) > 5 and len(second.kernel["attempts"]) == 1
    assert tried == [BEST, BEST] and second.kernel["decision"] == "keep"
    assert second.folder.read(second.kernel["patch"]) == first.folder.read(first.kernel["patch"])


def test_plain_apply_takes_the_patch_which_says_that_it_is_tuned(runs):
    done = runs.project.hyperloom("apply", runs.first.folder.id)
    assert done.returncode == 0, done.stdout + done.stderr
    text = (runs.project.root / "kernels.py").read_text()
    assert "# Tuned for MI355X." in text and "never timed" not in text
    assert "range(257, 513)" in text and '{"BLOCK": 256, "num_warps": 2}' in text
