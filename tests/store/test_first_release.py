"""The calls and tunings that the first release stored for `gemm-1.py`, beside the same calls recorded now."""

import contextlib
import dataclasses
import json
import math
import shutil
import sqlite3

import pytest
from places import STORED
from scripted_gpu import one_by_one

from hyperloom.agents.kernel.backends.backend import Task
from hyperloom.agents.kernel.backends.budget import Budget
from hyperloom.agents.kernel.backends.tune import tune
from hyperloom.records.judging import Attempt, BaseCase, Baseline, CaseResult, Verdict
from hyperloom.store.recorded_calls import open_calls
from hyperloom.store.run_folder import RunFolder
from hyperloom.store.tuning_memory import remember

PROGRAM = """
from gemm import gemm

for rows, depth in ((40, 32), (40, 32), (200, 48), (200, 64)):
    gemm(torch.randn(rows, depth), torch.randn(depth, 16))
"""
SHIPPED = {"BLOCK_M": 16, "num_warps": 4, "num_stages": 2}
WINNERS = {
    32: {"BLOCK_M": 256, "num_warps": 16, "num_stages": 4},
    48: SHIPPED | {"BLOCK_M": 32},
    64: SHIPPED | {"BLOCK_M": 128},
}
"""As stored, by depth. The last two round to the same sizes, and only their guards tell them apart."""


@pytest.fixture(scope="module")
def recorded(new_project):
    project = new_project()
    shutil.copy(STORED / "gemm-1.py", project.root / "gemm.py")
    return project.record(PROGRAM, "gemm_kernel")


@pytest.fixture
def database(database):
    database.path.parent.mkdir()
    with contextlib.closing(sqlite3.connect(database.path)) as connection:
        connection.executescript((STORED / "tunings-1.sql").read_text())
    return database


def search(recorded, database, depth, decision="keep"):
    """Returns the configs that the tuner tried. Each stored winner gains, and that of this depth the most."""
    [case] = [each for each in recorded.cases("gemm_kernel") if each.launch.scalars["K"] == depth]
    tried = []

    @one_by_one
    def screen(variant, cases):
        pairs = (each.split("=") for each in variant.summary.split(", "))
        tried.append({name: int(value) for name, value in pairs})
        ratio = 2 if tried[-1] == WINNERS[depth] else 1.2 if tried[-1] in WINNERS.values() else 0.9
        return Attempt(backend="tune", summary="", patch="", outcome="timed", speedup=ratio, rank=ratio)

    task = Task(
        baseline=Baseline(cases=(BaseCase(case=case, time_us=10),), method="graph"),
        target=recorded.conditions.target,
        source_roots=(),
        noise_floor=0.02,
        budget=Budget(math.inf, 1),
        triton="3.6.0",
        tunings=database,
    )
    result = CaseResult(name=case.name, shapes="", calls=1, original_us=10, variant_us=5)
    verdict = Verdict(decision=decision, detail="", cases=(result,))
    assert remember(database, tune(task, screen).findings, verdict, 0.02) == ()
    return tried


@pytest.mark.parametrize("depth", WINNERS)
def test_a_stored_winner_is_where_the_search_starts(recorded, database, depth):
    assert search(recorded, database, depth)[0] == WINNERS[depth]
    assert (database.everything()[-1].winner, database.everything()[-1].speedup) == (WINNERS[depth], 2)
    assert search(recorded, database, depth)[0] == WINNERS[depth]


def test_the_winner_of_another_width_is_a_start_and_not_an_answer(recorded, database):
    database.update(database.everything()[1].problem, lambda stored: None)
    tried = search(recorded, database, 48)
    assert tried[0] == WINNERS[64] and database.everything()[-1].winner == WINNERS[48]


def test_a_stored_winner_that_turns_out_wrong_is_forgotten(recorded, database):
    search(recorded, database, 32, "wrong")
    assert [each.winner for each in database.everything()] == [WINNERS[48], WINNERS[64]]


def test_its_recorded_calls_open_as_they_are_recorded_now(recorded, tmp_path):
    def without_blobs(case):
        """Nor what that release did not note: a view's pool, and how many arguments go by position."""
        storages = tuple(dataclasses.replace(each, blob=None, whole_size=0) for each in case.storages)
        launch = dataclasses.replace(case.launch, positional=0)
        return dataclasses.replace(case, storages=storages, launch=launch)

    root, run = recorded.project.root, RunFolder.create(tmp_path)
    text = (STORED / "cases-1.json").read_text().replace("/project", str(root))
    run.write("run.json", (STORED / "run-1.json").read_text())
    run.write("01-gemm_kernel/cases.json", text)
    for case in (stored := json.loads(text))["cases"] + stored["held_back"]:
        for storage in case["storages"]:
            (run.blobs / storage["blob"]).write_bytes(bytes(storage["size"]))
    _, host, then = open_calls(run, run.load().kernels[0].name)
    now = recorded.capture.recordings["gemm_kernel"]
    assert (host.cwd, len(then.cases), len(then.held_back)) == (str(root), 3, 1)
    assert list(map(without_blobs, then.cases + then.held_back)) == list(
        map(without_blobs, now.cases + now.held_back)
    )
