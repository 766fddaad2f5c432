"""benchmarks/agent.py spends a turn on the GPU only where it must, and counts only what the judge kept."""

import importlib
import json
from types import SimpleNamespace

import pytest
from places import CHECKOUT

from hyperloom.agents.kernel.backends.agent.rounds import Round, Tried
from hyperloom.records.judging import Attempt

LEAD = {"estimate": 1.5, "low": 1.49, "high": 1.51}


@pytest.fixture
def benchmark(monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    return importlib.import_module("agent")


def ask(folder, number, *results):
    """Results are outcomes or speed-ups. Without any, the question waits."""
    attempts = [
        {"outcome": each} if isinstance(each, str) else {"outcome": "timed", "speedup": each}
        for each in results
    ]
    tried = [
        Tried(diff="", attempt=Attempt(backend="agent", summary="", patch="", **each)) for each in attempts
    ]
    found = Round(number=number, start="", speedup=2, shown={"a.py": ["x = 1\n"]}, tried=tried or None)
    (folder / "launcher").mkdir(parents=True, exist_ok=True)
    (folder / f"launcher/{number}-round.json").write_text(found.as_json())
    (folder / f"launcher/{number}-question.md").touch()


def answer(folder, number, *news):
    plan = {"directions": [{"title": each} for each in news]}
    (folder / f"launcher/{number}-plan.json").write_text(json.dumps(plan))
    for place, new in enumerate(news, 1):
        (folder / f"launcher/{number}-edit{place}.json").write_text(
            json.dumps({"edits": [{"old": "1", "new": new}]})
        )


def test_only_the_first_and_the_last_call_tune_and_an_unanswered_case_costs_nothing(
    benchmark, tmp_path, monkeypatch
):
    progress, calls = benchmark.Progress(tmp_path / "rope", 2), []
    kept = importlib.import_module("shipping.product").Tuned(
        "", 1, {}, "keep", "", speedup=3, backend="agent", lead=LEAD
    )

    def run(progress, backends, options):
        calls.append(backends)
        if len(calls) > 1:
            ask(progress.folder, len(calls) - 1, *([3, "wrong", 2.02], ["dropped"])[len(calls) - 2])
        if len(calls) < 3:
            ask(progress.folder, len(calls))
        return kept

    monkeypatch.setattr(benchmark, "run", run)
    for number in (1, 2, None):
        for _ in range(2):
            assert benchmark.advance(progress, SimpleNamespace(rounds=2)) is None
        if number:
            answer(progress.folder, number, "2")
    assert calls == ["tune,agent", "agent", "tune,agent"]
    lines = [" ".join(line.split()) for line in benchmark.render([progress]).splitlines()]
    assert {
        "rope 2 2.00x 3.00x 3.00x 1.50x 1.49 to 1.51 1 1 1 1",
        "Geometric mean of 1 of 1 gains: 1.500x",
    } <= {*lines}


def test_the_tuners_patch_is_no_gain_of_the_model(benchmark):
    result = SimpleNamespace(backend="tune", decision="keep", speedup=3, lead=None)
    assert importlib.import_module("shipping.relayed").gain_of(result) == 1


def test_a_reply_that_cannot_be_used_shows_without_a_gpu(benchmark, tmp_path):
    ask(tmp_path, 1)
    answer(tmp_path, 1, "2", "(2", "1")
    [question] = benchmark.Progress(tmp_path, 3).waiting
    broken, idle = benchmark.faults_in(question)
    assert "1-edit2.json: SyntaxError" in broken and "1-edit3.json: the edits change nothing" in idle
