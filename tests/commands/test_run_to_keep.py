"""A whole run that ends in `keep` on a scripted GPU, and what can be done with it afterwards."""

import dataclasses
import json
import math
import shutil
import statistics
from types import SimpleNamespace

import pytest
import torch
from places import CHECKOUT
from scripted_gpu import ScriptedGpu

from hyperloom.agents.kernel.plan.ranking import plan_of
from hyperloom.agents.kernel.plan.steps import Commands
from hyperloom.agents.kernel.plan.tables.aiter import Aiter
from hyperloom.commands.run import optimise
from hyperloom.errors import InputError
from hyperloom.judge.session import Session
from hyperloom.orchestrator.progress import Silent
from hyperloom.orchestrator.request import Request
from hyperloom.records.judging import Variant
from hyperloom.records.triage import Profile
from hyperloom.report.files import write_reports
from hyperloom.report.summary import headline
from hyperloom.runtime.blobs import Keeper
from hyperloom.runtime.values import flatten
from hyperloom.settings import Settings
from hyperloom.store.recorded_calls import open_calls
from hyperloom.store.run_folder import RunFolder
from hyperloom.store.tuning_database import TuningDatabase

BEST = {"BLOCK": 128, "num_warps": 2}
SHIPPED_US, BEST_US = 30, 10
PROGRAM = """
with open("starts", "a") as starts:
    print("started", file=starts)
torch.manual_seed(0)
for _ in range(3):
    scale(torch.randn(400))
"""


def config_of(launch):
    return {"BLOCK": launch.constexprs["BLOCK"], "num_warps": launch.options.get("num_warps", 4)}


def time_us(launch):
    """The shipped config is two doublings from the best. Nothing else makes a difference."""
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

    return SimpleNamespace(
        project=project, first=run(budget_s=1e4), second=run(validation_pairs=0, budget_s=1e-3)
    )


def test_the_scripted_gain_is_kept(runs):
    kernel = runs.first.kernel
    assert runs.first.result.conditions.measured
    assert (kernel["decision"], kernel["checked"], kernel["bitwise"]) == ("keep", True, True), kernel[
        "detail"
    ]
    assert 2.97 < kernel["interval"]["low"] < SHIPPED_US / BEST_US < kernel["interval"]["high"] < 3.03
    assert runs.first.result.validation is not None


def test_the_plan_sets_what_was_achieved_beside_its_estimate(runs):
    [entry], [kernel] = runs.first.result.opportunities, runs.first.result.kernels
    assert entry.command == f"hyperloom apply {runs.first.folder.id}"
    assert entry.command in runs.first.folder.read("report.md")
    half = kernel.model_copy(update={"time_us": 100, "share": 0.5})
    [entry] = plan_of([half], Profile(kernels=()), Aiter((), None), Commands("")).opportunities
    assert (entry.gain_at_best, entry.gain_achieved) == (2, pytest.approx(1.5, rel=0.01))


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


def test_a_second_run_with_no_budget_starts_from_the_remembered_config_and_keeps_the_same_patch(runs):
    first, second = runs.first, runs.second
    tried = [config_of(launch) for request, [launch] in second.gpu.timed if request.arms[-1]]
    assert tried[0] == tried[-1] == BEST and second.kernel["decision"] == "keep"
    assert 1 < len(second.kernel["attempts"]) < 6 and "the budget ran out" in str(second.kernel["remarks"])
    assert second.folder.read(second.kernel["patch"]) == first.folder.read(first.kernel["patch"])


def test_plain_apply_takes_the_patch_which_says_that_it_is_tuned(runs):
    source = runs.project.root / "kernels.py"
    shipped = source.read_text()
    try:
        done, text = runs.project.hyperloom("apply", runs.first.folder.id), source.read_text()
    finally:
        source.write_text(shipped)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "# Tuned for MI355X." in text and "never timed" not in text
    assert "range(257, 513)" in text and json.dumps(BEST) in text


def test_a_session_on_the_stored_run_judges_a_patch_without_starting_the_workload(runs, monkeypatch):
    folder, root = runs.first.folder, runs.project.root
    starts = (root / "starts").read_text()
    patch = Variant(backend="given", summary="", diff=folder.read(runs.first.kernel["patch"]), root=root)
    wrong = runs.project.variant("x * factor", "x + factor")
    ScriptedGpu(lambda launch: time_us(launch) + 10).install(monkeypatch)  # Another day, and other times.
    with Session.open(folder, "scale_kernel", Settings(patience_s=120)) as session:
        verdict, refusal = session.confirm(patch), session.confirm(wrong)
    assert (verdict.decision, refusal.decision) == ("keep", "wrong"), verdict.detail
    assert verdict.speedup.estimate == pytest.approx(40 / 20, rel=0.005)
    assert session.baseline.cases[0].time_us == pytest.approx(40, rel=0.01)
    assert len(session.recording.held_back) == 1
    assert (root / "starts").read_text() == starts


@pytest.fixture
def copy(runs, tmp_path):
    return RunFolder(shutil.copytree(runs.second.folder.path, tmp_path.resolve() / "copy"))


def refusal_to_open(folder, kernel="scale_kernel"):
    with pytest.raises(InputError) as raised, Session.open(folder, kernel, Settings()):
        pass
    return str(raised.value)


def test_no_session_opens_on_an_unknown_kernel(copy):
    assert refusal_to_open(copy, "scale") == "the run copy has no recorded calls of scale"


def test_no_session_opens_on_a_pruned_run(copy):
    copy.prune()
    assert refusal_to_open(copy) == "the recorded tensors of the run copy have been pruned"


def test_no_session_opens_without_the_tensors_of_a_held_back_call(copy):
    [case] = json.loads(copy.read("01-scale_kernel/held-back.json"))["held_back"]
    (copy.blobs / case["storages"][0]["blob"]).unlink()
    assert refusal_to_open(copy) == "the recorded tensors of the run copy have been pruned"


def test_no_session_opens_on_a_tensor_that_is_cut_short(copy):
    [case] = json.loads(copy.read("01-scale_kernel/cases.json"))["cases"]
    file = copy.blobs / case["storages"][0]["blob"]
    file.write_bytes(file.read_bytes()[:-4])
    assert refusal_to_open(copy) == f"{file} is damaged"


def test_an_index_table_without_its_empty_pages_is_damaged_only_if_cut_short(copy):
    table = torch.zeros(301, 1001, dtype=torch.int32)
    table[5, :700] = 1
    stored = Keeper(0, with_payloads=True).keep(flatten(table)[1][0]).write(copy.blobs)
    fields = json.loads(copy.read("01-scale_kernel/cases.json"))
    fields["cases"][0]["storages"][0] = dataclasses.asdict(stored)
    copy.write("01-scale_kernel/cases.json", json.dumps(fields))
    assert open_calls(copy, "scale_kernel")[2].cases[0].storages[0].fill == 0
    file = copy.blobs / stored.blob
    file.write_bytes(file.read_bytes()[:-4096])
    assert refusal_to_open(copy) == f"{file} is damaged"


def test_no_session_opens_without_its_held_back_calls(copy):
    (file := copy.path / "01-scale_kernel/held-back.json").unlink()
    assert refusal_to_open(copy) == f"cannot read {file}: No such file or directory"


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("cases.json", lambda text: text[:100]),
        ("cases.json", lambda text: "[]"),
        ("cases.json", lambda text: json.dumps(json.loads(text) | {"host": 3})),
        ("cases.json", lambda text: json.dumps(json.loads(text) | {"host": None})),
        ("cases.json", lambda text: json.dumps(json.loads(text) | {"cases": []})),
        ("held-back.json", lambda text: text[:100]),
        ("held-back.json", lambda text: "{}"),
        ("held-back.json", lambda text: text.replace('"storages"', '"other"')),
    ],
)
def test_no_session_opens_on_a_damaged_file(copy, name, damage):
    file = copy.path / "01-scale_kernel" / name
    file.write_text(damage(file.read_text()))
    assert refusal_to_open(copy) == f"{file} is damaged"


def test_no_session_opens_on_calls_of_a_later_format(copy):
    copy.write("01-scale_kernel/cases.json", '{"schema_version": 99}')
    assert refusal_to_open(copy) == f"{copy.path} was written by a newer Hyperloom; upgrade to open it"


def test_the_benchmark_records_a_space_of_configs_from_the_stored_run(runs, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    from searching.table import Table, record

    ScriptedGpu(time_us).install(monkeypatch)
    record(runs.first.folder.path, runs.first.kernel["name"], {"num_warps": (2, 8)}, tmp_path / "table.json")
    rows = Table.model_validate_json((tmp_path / "table.json").read_text()).rows
    timed = {row.values: row.speedup for row in rows if row.speedup}
    assert timed == pytest.approx({(2,): 1.5, (4,): 1, (8,): 0.75}, rel=0.03)


def test_the_report_says_which_calls_the_patch_serves(runs):
    assert runs.first.kernel["served"] == 1 and list(runs.first.kernel["sources"]) == ["kernels.py"]
    assert "serves about 100% of its calls, at x.shape[0] from 257 to 512." in "".join(
        headline(runs.first.result)
    )
