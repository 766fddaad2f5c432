"""The tuner and the database, on recorded calls. The timings are scripted."""

import dataclasses
import math
import shutil
import sqlite3
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from places import WORKLOADS
from scripted_gpu import one_by_one

from hyperloom.agents.kernel.backends.backend import Task
from hyperloom.agents.kernel.backends.budget import Budget
from hyperloom.agents.kernel.backends.tune import tune
from hyperloom.orchestrator.checkpoints import checkpointer
from hyperloom.orchestrator.state import Contest
from hyperloom.records.judging import Attempt, BaseCase, Baseline, CaseResult, Verdict
from hyperloom.records.run import Conditions
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.store.tuning_key import tuning_key
from hyperloom.store.tuning_memory import remember
from hyperloom.targets import target_named
from hyperloom.workload.capture import Wanted, capture
from hyperloom.workload.workload import Workload

MI355X = target_named("MI355X")
SHIPPED = {"BLOCK_M": 16, "num_warps": 4, "num_stages": 2}
PEAK = {"BLOCK_M": 256, "num_warps": 16, "num_stages": 4}
PROGRAM = """
import torch
from gemm import gemm

for rows, activation in ((40, ""), (40, "leaky"), (200, "")):
    gemm(torch.randn(rows, 32), torch.randn(32, 16), activation)
"""


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    root = tmp_path_factory.mktemp("project").resolve()
    shutil.copy(WORKLOADS / "gemm.py", root)
    (root / "main.py").write_text(PROGRAM)
    conditions = Conditions(workload="test", target=MI355X, measured=False, torch="", triton="")
    workload = Workload(command=[sys.executable, str(root / "main.py")], conditions=conditions)
    wanted = [Wanted(function="gemm_kernel", path=None, calls=0, is_profiled=False)]
    return capture(workload, wanted, Settings(), RunFolder.create(root / "runs"))


class Runs:
    """Searches, and then ends the kernel's branch with a given decision."""

    def __init__(self, captured, database):
        self.captured, self.database = captured, database
        self.recording = captured.recordings["gemm_kernel"]
        self.cases = {
            (case.launch.scalars["M"], case.launch.constexprs["ACT"]): case for case in self.recording.cases
        }

    def search(self, cases=((40, ""),), peak=PEAK, broken=None, affordable=None, **changes):
        @one_by_one
        def screen(variant, cases):
            config = self.config_of(variant)
            self.tried.append(config)
            if len(self.tried) == affordable:
                task.budget.deadline = 0
            named = {"backend": "tune", "summary": variant.summary, "patch": ""}
            if config == broken:
                return Attempt(**named, outcome="wrong")
            ratio = cost(SHIPPED) / cost(config)
            return Attempt(**named, outcome="timed", speedup=ratio, rank=ratio)

        def cost(config):
            return 1 + sum(abs(math.log2(config[name] / peak[name])) for name in peak)

        self.tried = []
        based = tuple(BaseCase(case=self.cases[each], time_us=10) for each in cases)
        task = self.task(based, Budget(changes.pop("deadline", math.inf), 1), **changes)
        self.proposal = tune(task, screen)
        return self.proposal

    def task(self, cases, budget, method="graph", **changes):
        return Task(
            baseline=Baseline(cases=cases, method=method),
            source_roots=(),
            noise_floor=0.02,
            budget=budget,
            tunings=self.database,
            **{"target": MI355X, "triton": "3.6.0"} | changes,
        )

    def finish(self, proposal, decision="keep", variant_us=None):
        results = tuple(
            CaseResult(
                name=case.name,
                shapes="",
                calls=1,
                original_us=10,
                variant_us=(variant_us or {}).get(which, 8),
            )
            for which, case in self.cases.items()
        )
        contest = Contest(turn=0, members=(), kernels=(), proposal=proposal)
        serializer = checkpointer(sqlite3.connect(":memory:")).serde
        findings = serializer.loads_typed(serializer.dumps_typed(contest)).proposal.findings
        return remember(self.database, findings, Verdict(decision=decision, detail="", cases=results), 0.02)

    def run(self, decision="keep", **changes):
        self.finish(self.search(**changes), decision)
        return self.config_of(self.proposal.finalist)

    @staticmethod
    def config_of(variant):
        pairs = (each.split("=") for each in variant.summary.split("; ")[0].split(", "))
        return {name: int(value) for name, value in pairs}

    @property
    def stored(self):
        return [(each.winner, each.speedup, each.is_complete) for each in self.database.everything()]


@pytest.fixture
def runs(captured, database):
    return Runs(captured, database)


def test_a_second_run_goes_on_from_the_remembered_config_with_other_leaps(runs):
    assert runs.run() == PEAK
    first = runs.proposal.finalist
    runs.run()
    second = runs.tried
    assert len(second) > 20 and second[0] == PEAK and runs.proposal.finalist == first
    assert runs.stored == [(PEAK, 10 / 8, True)] and "started from remembered" in runs.proposal.notes[-1]
    runs.run()
    assert runs.tried != second


def test_an_unlucky_result_gives_way_to_a_better_one(runs):
    unlucky = runs.run(peak=SHIPPED | {"BLOCK_M": 64})
    assert runs.run() == PEAK and runs.tried[0] == unlucky and runs.stored == [(PEAK, 10 / 8, True)]


def test_that_the_shipped_config_was_best_is_remembered(runs, tunings):
    nearest = runs.run("slower", peak=SHIPPED)
    assert runs.stored == [(None, None, True)]
    assert runs.run("slower", peak=SHIPPED) == nearest == runs.tried[0]
    assert "BLOCK_M=16, num_warps=4, num_stages=2: the shipped config stays\n" in tunings("list").stdout


@pytest.mark.parametrize("decision", ["within_noise", "slower", "inconclusive", "wrong", "failed"])
def test_a_config_that_the_judge_refuses_is_no_winner(runs, decision):
    runs.run(decision)
    assert runs.stored == ([(None, None, True)] if decision in ("within_noise", "slower") else [])


def test_a_winner_that_turns_out_wrong_is_forgotten(runs):
    runs.run()
    runs.run("wrong")
    assert runs.stored == []


def test_each_range_of_shapes_is_remembered_by_its_own_confirmed_times(runs):
    runs.finish(runs.search([(40, ""), (200, "")]), variant_us={(40, ""): 5, (200, ""): 10})
    assert runs.stored == [(PEAK, 2, True), (None, None, True)]


@pytest.mark.parametrize("change", [{"broken": PEAK}, {"peak": SHIPPED | {"BLOCK_M": 4}}])
def test_a_hit_that_no_longer_holds_is_searched_again(runs, change):
    runs.run()
    found = runs.run(**change)
    assert runs.tried[0] == PEAK and found != PEAK and runs.stored == [(found, 10 / 8, True)]


def test_a_search_that_ran_out_of_budget_goes_on_from_where_it_was(runs):
    midway = runs.run(affordable=8)
    assert midway != PEAK and runs.stored == [(midway, 10 / 8, False)]
    assert runs.run(deadline=0) == midway and runs.stored == [(midway, 10 / 8, False)]
    assert runs.run() == PEAK and runs.stored == [(PEAK, 10 / 8, True)]
    assert runs.tried[0] == midway


@pytest.mark.parametrize(
    "change",
    [
        {"cases": [(200, "")]},
        {"cases": [(40, "leaky")]},
        {"triton": "3.7.0"},
        {"target": dataclasses.replace(MI355X, compute_units=32)},
    ],
)
def test_a_neighbour_is_a_start_and_not_an_answer(runs, change):
    runs.run()
    cold, near = len(runs.tried), PEAK | {"BLOCK_M": 512}
    assert runs.run(peak=near, **change) == near
    assert runs.tried[0] == PEAK and len(runs.tried) < cold and len(runs.stored) == 2


def test_a_search_that_has_ended_tries_what_another_range_finds_later(runs):
    """The heavy range gets its turns first, and nothing near its shipped config hints at the peak."""
    heavy, light = (
        BaseCase(case=runs.cases[40, ""], time_us=90),
        BaseCase(case=runs.cases[200, ""], time_us=1),
    )

    @one_by_one
    def screen(variant, cases):
        config = runs.config_of(variant)
        distance = sum(abs(math.log2(config[name] / PEAK[name])) for name in PEAK)
        ratio = 0.9 if distance and heavy in cases else 1.2 ** (7 - distance)
        return Attempt(backend="tune", summary="", patch="", outcome="timed", speedup=ratio, rank=ratio)

    proposal = tune(runs.task((heavy, light), Budget(math.inf, 1)), screen)
    assert [(each.best, each.is_complete) for each in proposal.findings] == [(PEAK, True)] * 2


@pytest.mark.parametrize(("speedup", "rows"), [(1.5, 2), (1.01, 1)])
def test_a_range_too_minor_for_a_search_takes_a_winner_that_gains_there(runs, speedup, rows):
    major, minor = (
        BaseCase(case=runs.cases[200, ""], time_us=1000),
        BaseCase(case=runs.cases[40, ""], time_us=1),
    )
    looks = []

    @one_by_one
    def screen(variant, cases):
        looks.append(cases[0])
        ratio = speedup if cases[0] == minor else 2
        return Attempt(backend="tune", summary="", patch="", outcome="timed", speedup=ratio, rank=ratio)

    guard = tune(runs.task((major, minor), Budget(math.inf, 1)), screen).finalist.guard
    assert [row.config for row in guard.rows] == [guard.rows[0].config] * rows and looks.count(minor) == 1


def test_another_architecture_borrows_nothing(runs):
    runs.run()
    runs.run(target=target_named("MI300X"))
    assert runs.tried[0] == SHIPPED | {"BLOCK_M": 32}


def test_a_fused_activation_has_a_key_of_its_own_that_cannot_split(runs):
    keys = [tuning_key(runs.search([(40, each)]).findings[0].problem) for each in ("", "leaky")]
    assert [key.supports_split_k for key in keys] == [True, False]


@pytest.mark.parametrize(
    ("old", "new", "is_hit"),
    [
        ("    BLOCK_M = 16", "    BLOCK_M = (16)  # Rows.", True),
        ("x > 0", "x > 1", False),
        ("0.01", "0.02", False),
        ("torch.empty", "torch.zeros", False),
    ],
)
def test_the_key_follows_the_code_and_not_its_comments(runs, old, new, is_hit):
    runs.run()
    path = Path(runs.recording.cases[0].site.path)
    text = path.read_text()
    assert old in text
    try:
        path.write_text(text.replace(old, new))
        runs.run()
    finally:
        path.write_text(text)
    assert runs.tried[0] == PEAK and len(runs.stored) == (1 if is_hit else 2)


def test_of_two_runs_at_once_the_better_result_stays(runs):
    one, other = runs.search(), runs.search(peak=SHIPPED | {"BLOCK_M": 64})
    runs.finish(one, variant_us={(40, ""): 5})
    runs.finish(other)
    assert runs.stored == [(PEAK, 2, True)]


def test_a_run_without_a_gpu_leaves_no_database(runs):
    runs.run("unmeasured", method=None)
    assert not runs.database.path.exists()


def test_a_broken_database_costs_a_run_nothing_and_is_reported(runs):
    runs.database.path.parent.mkdir()
    runs.database.path.write_text("not a database")
    proposal = runs.search()
    notes = runs.finish(proposal)
    assert runs.config_of(proposal.finalist) == PEAK
    assert "is damaged" in proposal.notes[-1] and "is damaged" in notes[-1]
    assert runs.database.path.read_text() == "not a database"


@pytest.mark.parametrize(
    ("module", "launcher", "calls", "searches"),
    [
        ("sized", "step", "[step_call(30, 30), step_call(1, 1, 1, 1, 50)]", 1),
        ("ragged", "back", "[(torch.ones(()).expand(n, 8), torch.randn(n, 8)) for n in (4, 512)]", 2),
    ],
)
def test_the_shape_of_a_broadcast_tensor_parts_no_searches(
    project, database, module, launcher, calls, searches
):
    """A scale for each sequence is no work. The gradient of a sum has the shape of a tensor that is."""
    shutil.copy(WORKLOADS / f"{module}.py", project.root)
    program = f"from {module} import *\nfor call in {calls}: {launcher}(*call)"
    with project.record(program, f"{launcher}_kernel") as recorded:
        cases = tuple(BaseCase(case=case, time_us=10) for case in recorded.cases(f"{launcher}_kernel"))
    task = Runs.task(SimpleNamespace(database=database), cases, Budget(math.inf, 1))
    gain = Attempt(backend="tune", summary="", patch="", outcome="timed", speedup=2, rank=2)
    assert len(cases) == 2 and len(tune(task, one_by_one(lambda variant, cases: gain)).findings) == searches
