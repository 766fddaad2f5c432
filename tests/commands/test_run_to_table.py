"""A config that a launcher's caller takes from a table: tuned there, judged by row, and exported."""

import dataclasses
import json
import math
import os
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from places import WORKLOADS
from programs import workload_of
from scripted_gpu import ScriptedGpu, one_by_one

from hyperloom.agents.kernel.backends.backend import Task
from hyperloom.agents.kernel.backends.budget import Budget
from hyperloom.agents.kernel.backends.tune import tune
from hyperloom.agents.kernel.backends.tune.config_files.chosen import files_of
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import DeclinedError
from hyperloom.commands.run import optimise
from hyperloom.commands.verify import verification
from hyperloom.judge.refusals import UnprovedError
from hyperloom.judge.session import Session
from hyperloom.orchestrator.progress import Silent
from hyperloom.orchestrator.request import Request
from hyperloom.patches.diff import apply_diff, make_diff
from hyperloom.patches.engine_tables import write_tables
from hyperloom.patches.export import export_run
from hyperloom.patches.folder import Group
from hyperloom.records.judging import Attempt, Variant
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.store.tuning_database import TuningDatabase
from hyperloom.targets import target_named
from hyperloom.workload.capture import Wanted, capture

NAME = "E=3,device_name=MI355X.json"
TABLE, OTHER_MODELS = f"experts/configs/new/{NAME}", "experts/configs/old/E=9,device_name=MI355X.json"
START = """
import types
from experts import layer, server, tables
server.started.append(types.SimpleNamespace(is_deterministic=False))
"""
PROGRAM = f"""{START}
torch.manual_seed(0)
experts = layer.Experts(torch.ones(3, 2))
for tokens in (3, 3, 7):
    experts.apply(torch.randn(tokens, 32), torch.arange(tokens) % 3)
"""
SHOW = f"""
import json, sys, types
sys.modules["torch"] = types.SimpleNamespace(cuda=types.SimpleNamespace(get_device_name=lambda: "MI355X"))
{START.replace("layer, ", "")}
print(json.dumps([tables.config_for(3, 7), tables.config_for(3, 9), tables.config_for(9, 1)]))
"""
SETTINGS = Settings(cache_dir=None, patience_s=120, validation_pairs=0, backends=("tune",), budget_s=1e-3)


def config(rows, depth=8):
    return {"BLOCK_M": rows, "BLOCK_K": depth}


def default(tokens):
    return config(4 if tokens <= 6 else 8 if tokens <= 5000 else 16)


def nearest(table, tokens):
    return table[min(table, key=lambda key: abs(int(key) - tokens))]


def time_us(launch):
    is_shipped = launch.constexprs == default(launch.scalars["M"]) and not launch.options
    return launch.scalars["M"] * (30 if is_shipped else 10)


def with_experts(project):
    shutil.copytree(WORKLOADS / "experts", project.root / "experts")
    project.write(OTHER_MODELS, json.dumps({"1": config(64)}))
    return project


@pytest.fixture(scope="class")
def run(new_project):
    project = with_experts(new_project())
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(project.root)
        ScriptedGpu(time_us).install(monkeypatch)
        result, folder = optimise(Request(command=project.program(PROGRAM)), SETTINGS, Silent())
        with Session.open(folder, "expert_kernel", SETTINGS) as judge:
            yield SimpleNamespace(project=project, kernel=result.kernels[0], folder=folder, judge=judge)


def judged(run, table):
    root = run.project.root
    diff = make_diff(root, root / TABLE, None, json.dumps(table))
    return run.judge.confirm(Variant(backend="given", summary="", diff=diff, root=root))


class TestOnAScriptedGpu:
    def test_a_run_keeps_a_table_and_its_export_is_read_by_path_and_by_variable(self, run, tmp_path):
        assert run.kernel.decision == "keep" and list(run.kernel.patch_base) == [TABLE]
        assert any("The row for 7 to 8 tokens" in each and "at 7, 8." in each for each in run.kernel.remarks)
        assert "experts/tables.py" in run.kernel.sources
        export_run(run.folder, tmp_path)
        export_run(run.folder, tmp_path)  # It replaces the first.
        variable = dict([(tmp_path / "env").read_text().strip().split("=", 1)])
        assert list(variable) == ["SGLANG_MOE_CONFIG_DIR"]
        for variables in (variable, {"PYTHONPATH": str(tmp_path)}):
            shown = subprocess.check_output(
                [sys.executable, "-c", SHOW], cwd=run.project.root, env=os.environ | variables
            )
            tuned, *others = json.loads(shown)
            assert tuned != default(7) and others == [default(9), config(64)]

    def test_the_sorted_tile_is_free_and_every_other_count_keeps_its_default(self, run, tmp_path):
        winners = {3: "BLOCK_K=16, BLOCK_M=2,", 7: "BLOCK_K=8, BLOCK_M=16,"}

        @one_by_one
        def screen(variant, cases):
            is_winner = (
                variant.summary == f"{winners[cases[0].case.site.pick.tokens]} num_warps=4, num_stages=2"
            )
            ratio = 2 if is_winner else 0.9
            return Attempt(backend="tune", summary="", patch="", outcome="timed", speedup=ratio, rank=ratio)

        tunings, target = TuningDatabase.under(tmp_path), target_named("MI355X")
        task = Task(run.judge.baseline, target, (), 0.02, Budget(math.inf, 1), "", tunings)
        variant = tune(task, screen, pick=run.judge.picked).finalist
        [file] = apply_diff(variant.diff, variant.root)
        tuned = {3: config(2, 16), 4: config(2, 16), 7: config(16), 8: config(16)}
        for tokens in (*range(1, 40), 2500, 5000, 5001, 10**6):
            row = nearest(json.loads(file.text), tokens)
            assert {name: row[name] for name in config(0)} == tuned.get(tokens, default(tokens))
        verdict = run.judge.confirm(variant)
        assert verdict.decision == "keep", verdict.detail

    def test_a_row_too_large_to_be_checked_is_not_proved(self, run):
        table = {"6": default(6), "7": config(16), "8": default(8), "5000": default(8), "5001": default(5001)}
        verdict = judged(run, table | {"99999999": config(16, 32)})
        assert verdict.decision == "inconclusive" and "99,999,999 tokens is too large" in verdict.detail

    def test_a_call_that_was_resized_into_another_layer_proves_no_row(self, run):
        """With three tokens alone, the three experts seem to follow them, and so does the file's name."""
        three = [each for each in run.judge.recording.cases if each.site.pick.tokens == 3]
        table = {"3": default(3), "4": config(4, 32), "5": default(5), "6": default(6), "7": default(7)}
        table |= {"5000": default(5000), "5001": default(5001)}
        with pytest.raises(UnprovedError, match="is not asked for by a call of 4 tokens"):
            run.judge.tools.prover.tables.prove(three, {str(run.project.root / TABLE): json.dumps(table)})

    def test_a_row_at_which_the_original_is_no_reference_says_why(self, run):
        (run.folder.blobs / "00000000").write_bytes(bytes(4))

        def with_zeros(case):
            storages = [
                dataclasses.replace(each, blob="00000000", sample_width=4) if each.payload else each
                for each in case.storages
            ]
            return dataclasses.replace(case, name=f"{case.name}-zeros", storages=tuple(storages))

        cases = list(map(with_zeros, run.judge.recording.cases))
        table = {"6": default(6), "7": config(16), "8": default(8), "5000": default(8), "5001": default(5001)}
        with pytest.raises(
            UnprovedError, match=r"no call of 7 tokens \(the original gives nothing but zeros"
        ):
            run.judge.tools.prover.tables.prove(cases, {str(run.project.root / TABLE): json.dumps(table)})

    def test_a_second_file_that_the_first_one_hides_is_not_proved(self, run):
        root, tables = run.project.root, run.judge.tools.prover.tables
        first, hidden = str(root / TABLE), str(root / TABLE.replace("new", "old"))
        overlay = {first: json.dumps({"1": config(16)}), hidden: json.dumps({"1": config(4, 32)})}
        assert tables.idle(run.judge.recording.cases, overlay) == [hidden]

    def test_no_table_is_tuned_whose_file_lies_outside_the_tree(self, run):
        case = run.judge.recording.cases[0]
        moved = tuple(dataclasses.replace(each, path=f"/elsewhere/{NAME}") for each in case.lookups)
        with pytest.raises(DeclinedError, match="it reads no file under"):
            files_of([dataclasses.replace(case, lookups=moved)], (), run.judge.picked)


def test_a_table_that_gains_nowhere_is_not_confirmed_and_its_search_is_remembered(project, monkeypatch):
    monkeypatch.chdir(with_experts(project).root)
    ScriptedGpu(lambda launch: 30, noise=lambda launch: 1e-4).install(monkeypatch)
    result, _ = optimise(Request(command=project.program(PROGRAM)), SETTINGS, Silent())
    assert result.kernels[0].detail.startswith("No attempt was an improvement")
    stored = TuningDatabase.under(project.root / "runs").everything()
    assert stored and all(each.nearest_miss and not each.winner for each in stored)


def test_verify_names_the_wrong_row_of_a_table_although_no_recorded_call_gets_it(project, monkeypatch):
    """The recorded scales are all equal, which hides the fault too."""
    monkeypatch.chdir(with_experts(project).root)
    table = {"2": config(2), "8": config(16), "12": config(8, 32), "20": config(4)}
    file = project.write(f"theirs/{NAME}", json.dumps(table))
    request = Request(command=project.program(PROGRAM))
    result, _ = optimise(*verification(str(file), request, SETTINGS), Silent())
    assert result.decision == "wrong"
    [kernel] = result.dispatched
    assert "of its 4 changed rows, the row for 11 to 16 tokens (BLOCK_K=32, BLOCK_M=8) fails" in kernel.detail
    assert kernel.detail.count("the row for") == 1 and not kernel.patch


def test_a_table_that_other_code_reads_too_is_left_alone(project):
    command = with_experts(project).program(f"{PROGRAM}tables.config_for(3, 100)")
    wanted = [Wanted(function="expert_kernel", path=None, calls=0, is_profiled=False)]
    folder = RunFolder.create(project.root / "runs")
    captured = capture(workload_of(command), wanted, SETTINGS, folder, records_choosers=True)
    assert not captured.choosers and "`<module>` reads the same table" in captured.warnings[0]
    assert {case.callee.name for case in captured.recordings["expert_kernel"].cases} == {"launch"}


def test_vllms_variable_gets_a_flat_folder_and_no_table_that_came_with_code(project, tmp_path):
    reader = project.write("moe/reader.py", "folder = envs.VLLM_TUNED_CONFIG_FOLDER")
    alone, joint = (str(project.root / "moe/configs" / name) for name in (NAME, "E=4.json"))
    lines = write_tables(tmp_path, [Group({alone: "{}"}), Group({joint: "{}", str(reader): ""})])
    assert lines == [f"VLLM_TUNED_CONFIG_FOLDER={tmp_path}/tables/vllm"]
    assert [each.name for each in (tmp_path / "tables/vllm").iterdir()] == [NAME]
