"""benchmarks/tuning.py survives a case's failure, states honest means, and tunes no unseen case unasked."""

import importlib
import sys
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from places import CHECKOUT

MEASURE = """
import os, signal
from shipping.floors import Shipped

def measure(name):
    if name == "raises":
        raise ValueError("no such layout")
    if name == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    return Shipped(name, time_us=os.getpid())
"""


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    return importlib.import_module


def test_a_failed_case_is_named_and_the_next_gets_a_new_process(module, monkeypatch, tmp_path):
    (tmp_path / "failing_cases.py").write_text(MEASURE)
    monkeypatch.syspath_prepend(tmp_path)
    names = ["a", "b", "raises", "dies", "c"]
    results = list(module("shipping.floors").in_turn(module("failing_cases").measure, names))
    assert [result.name for result in results] == names
    errors = [None, None, "ValueError: no such layout", "its process died", None]
    assert [result.error for result in results] == errors
    assert results[0].time_us == results[1].time_us != results[4].time_us


def test_every_case_runs_unless_cases_or_groups_are_named(module, monkeypatch):
    def chosen(*words):
        monkeypatch.setattr(sys, "argv", ["tuning.py", *words])
        return module("tuning").parse_options().cases

    cases = module("shipping.cases")
    assert sorted(chosen()) == sorted(chosen("--floors")) == sorted(cases.CASES)
    assert set(chosen("set-aside", "rope")) == {*cases.GROUPS["set-aside"], "rope"}


def test_a_failed_run_and_a_wrong_patch_count_as_no_gain(module):
    table, contest = module("shipping.table"), module("shipping.contest")

    def result(name, speedup, patch_fault=None, error=None):
        times, speedups = {"shipped": 80, "hyperloom": 80 / speedup}, {"hyperloom": speedup, "autotune": 1.5}
        timed = contest.Contest("a GPU", times, speedups, patch_fault, None, floor_us=20, copy_us=20)
        return table.Result(name, None, contest=timed, error=error)

    text = table.render(
        [
            result("rope", 8),
            result("swiglu", 9, patch_fault="3 values differ"),
            result("rms_norm", 1, error="the run died"),
            result("state_update", 3),
        ]
    )
    lines = [" ".join(line.split()) for line in text.splitlines()]
    assert "first 3 of 15 2.000x 1.500x 4.000x" in lines
    assert "developed-on 1 of 7 3.000x 1.500x 4.000x" in lines
    assert "rms_norm: FAILED, and counts as 1.00x: the run died" in lines


def test_the_floors_count_the_cases_that_are_far_from_theirs(module):
    shipped = partial(module("shipping.floors").Shipped, floor_us=10)
    results = [shipped("rope", 15), shipped("swiglu", 14.9), shipped("rms_norm", error="its process died")]
    lines = [" ".join(line.split()) for line in module("shipping.table").render_floors(results).splitlines()]
    assert {"rope first 15.0 10.0 1.50x", "first 2 1.49x 1", "rms_norm: FAILED: its process died"} <= {*lines}


def test_a_skipped_hot_kernel_is_a_result_and_its_neighbours_patch_is_taken(module, tmp_path):
    (tmp_path / "kernel.patch").write_text("a diff")
    kernels = [
        {"name": "matmul_16x128", "skipped": "no launcher was found"},
        {"name": "reduce", "decision": "keep", "patch": "kernel.patch"},
    ]
    case = SimpleNamespace(kernel="matmul")
    tuned = module("shipping.product").read_run(case, {"kernels": kernels}, tmp_path, 1.0)
    assert (tuned.decision, tuned.detail) == ("skipped", "no launcher was found")
    assert tuned.patches == {"reduce": "a diff"}


def test_the_audit_copies_an_expanded_argument_as_it_is(module):
    expanded, fences = torch.arange(3.0)[:, None].expand(3, 5), module("auditing.fences").Fences()
    own = fences.copy("bias", expanded)
    assert own.stride() == (1, 0) and torch.equal(own, expanded) and fences.breach() is None
