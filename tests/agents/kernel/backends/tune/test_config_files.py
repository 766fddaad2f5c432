"""Tunings that are delivered as a framework's JSON config file."""

import contextlib
import dataclasses
import json
import math
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from places import WORKLOADS
from scripted_gpu import one_by_one

from hyperloom.agents.kernel.backends.backend import Task
from hyperloom.agents.kernel.backends.budget import Budget
from hyperloom.agents.kernel.backends.tune import tune
from hyperloom.agents.kernel.backends.tune.config_files.tables import Nearest, aiter_keying
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import DeclinedError
from hyperloom.judge.scope import objections
from hyperloom.patches.diff import PatchError, apply_diff, compose, make_diff
from hyperloom.patches.folder import Group
from hyperloom.patches.foreign import place
from hyperloom.records.judging import Attempt, BaseCase, Baseline, Variant
from hyperloom.runtime.findings import Plan
from hyperloom.store.tuning_database import TuningDatabase
from hyperloom.workload.process import observe
from hyperloom.workload.workload import Workload

SMALL, USUAL, LARGE = ({"BLOCK_M": size, "num_warps": 4} for size in (8, 16, 64))
TUNED = {"BLOCK_M": 32, "num_warps": 4}
DENSE = "framework/configs/dense,N={},device_name=MI355X,block=[1, 1].json"
EXPERTS = DENSE.replace("dense", "experts").format(32)
FILES = {
    DENSE.format(32): {"1": SMALL, "48": USUAL, "128": LARGE},
    EXPERTS: {"1": USUAL},
    "framework/configs/gfx950-BOUND.json": {"M_LEQ_8": SMALL, "any": USUAL},
    "framework/configs/gfx950/triton/gemm/nested/DEFAULT.json": {
        "M_LEQ_8": SMALL,
        "M_GEQ_128": LARGE,
        "any": USUAL,
    },
}
PROGRAM = """
    from framework.launchers import *
    for shape in [(3, 32), (40, 32), (40, 24)]:
        nearest(torch.randn(shape))
    for shape in [(40, 32), (40, 24), (3, 24)]:
        bounded(torch.randn(shape))
    nearest_or_by_size(torch.randn(40, 32))
    nested(torch.randn(40, 32))
    experts(torch.randn(40, 32))
"""


def with_framework(project):
    shutil.copytree(WORKLOADS / "framework", project.root / "framework")
    for name, table in FILES.items():
        project.write(name, json.dumps(table, indent=2))
    return project


@pytest.fixture(scope="module")
def recorded(new_project):
    with contextlib.closing(with_framework(new_project()).record(PROGRAM, "double")) as recorded:
        yield recorded


def case_of(recorded, launcher, rows=40, width=32):
    [case] = [
        case
        for case in recorded.cases("double")
        if (case.site.function, case.launch.tensors["x"].shape) == (launcher, (rows, width))
    ]
    return case


def propose(recorded, cases, winner="BLOCK_M=32", method="graph", file_speedup=2, roots=()):
    """A search with scripted timings, in which only the winner gains, and on no minor call."""

    @one_by_one
    def screen(variant, cases):
        ratio = 2 if winner in variant.summary and cases[0].case.name != "minor" else 0.5
        ratio = file_speedup if ".json" in variant.diff else ratio
        return Attempt(backend="tune", summary="", patch="", outcome="timed", speedup=ratio, rank=ratio)

    tunings = TuningDatabase.under(recorded.folder.path)
    baseline = Baseline(cases=tuple(BaseCase(case=case, time_us=10) for case in cases), method=method)
    fields = {"target": recorded.conditions.target, "noise_floor": 0.02, "triton": "", "tunings": tunings}
    return tune(Task(baseline=baseline, source_roots=roots, budget=Budget(math.inf, 1), **fields), screen)


def confirm(recorded, variant, cases):
    recording = recorded.capture.recordings[cases[0].launch.kernel.function]
    recording = recording.model_copy(update={"cases": tuple(cases), "held_back": ()})
    baseline = Baseline(cases=tuple(BaseCase(case=case) for case in cases))
    judge = recorded.judge_of(recording, baseline)
    return judge.confirm(variant)


def only_file(variant):
    [file] = apply_diff(variant.diff, variant.root)
    return file.path.relative_to(variant.root).as_posix(), json.loads(file.text)


def nearest(table, tokens):
    return table[min(table, key=lambda key: abs(int(key) - tokens))]


@pytest.mark.parametrize("width", [32, 24])
def test_a_table_of_counts_changes_for_the_judged_range_alone(recorded, width):
    case = case_of(recorded, "nearest", width=width)
    variant = propose(recorded, [case]).finalist
    name, table = only_file(variant)
    assert name == DENSE.format(width)
    before = FILES.get(name, {"1": USUAL})
    for tokens in range(1, 300):
        assert nearest(table, tokens) == (TUNED if 32 < tokens <= 64 else nearest(before, tokens))
    assert confirm(recorded, variant, [case]).checked
    assert confirm(recorded, variant, [case_of(recorded, "nearest", rows=3)]).untouched


def test_a_shared_reader_with_a_folder_for_each_gpu_gets_a_file_that_it_only_tried_to_open(recorded):
    case = case_of(recorded, "nested")
    variant = propose(recorded, [case]).finalist
    assert only_file(variant) == (
        "framework/configs/gfx950/triton/gemm/nested/NESTED-N=32.json",
        {"M_LEQ_8": SMALL, "M_LEQ_32": USUAL, "M_LEQ_64": TUNED, "M_GEQ_128": LARGE, "any": USUAL},
    )
    assert confirm(recorded, variant, [case]).checked


@pytest.mark.parametrize("text", ['by_standard_bound("NESTED", 1, 32)', "from .launchers import nested"])
def test_a_file_that_another_kernel_may_read_is_left_alone(recorded, text):
    other = recorded.project.write("framework/fused.py", text)
    proposal = propose(recorded, [case_of(recorded, "nested")])
    other.unlink()
    assert ".json" not in proposal.finalist.diff and "fused.py may read" in "".join(proposal.notes)


def test_a_callers_bounds_beat_the_standard_and_no_lower_entry_is_hidden():
    reader = 'STANDARD_M_BOUNDS = (8, 16, 32, 64)\nkey = f"M_LEQ_{bound}"'
    assert aiter_keying(reader, "get(M, bounds=(4, 64))").bounds == (4, 64)
    assert aiter_keying(reader, "get(M, bounds=OWN)") is None
    with pytest.raises(DeclinedError, match="would also change"):
        aiter_keying(reader).with_entry({"M_GEQ_16": LARGE, "any": USUAL}, range(33, 65), 40, TUNED)


def test_a_file_for_all_widths_is_copied_and_not_changed(recorded):
    # This call found the general file in a cache.
    case = case_of(recorded, "bounded", width=24)
    variant = propose(recorded, [case]).finalist
    assert only_file(variant) == (
        "framework/configs/gfx950-BOUND-N=24.json",
        {"M_LEQ_8": SMALL, "M_LEQ_32": USUAL, "M_LEQ_64": TUNED, "any": USUAL},
    )
    assert confirm(recorded, variant, [case]).checked


@pytest.mark.parametrize(
    ("call", "search", "reason"),
    [
        (("nearest",), {"winner": "BYPASS_L1"}, "needs the rewrite BYPASS_L1"),
        (("nearest",), {"file_speedup": 1.5}, "did not bring the same gain"),
        (("nearest", 40, 24), {"method": None}, "there is no GPU here"),
        (("nearest_or_by_size",), {}, "would also replace the default"),
        (("bounded", 3, 24), {}, "serves all from 1 to 8"),
        (("given",), {"winner": "num_warps=8"}, "caller chooses the config"),
    ],
)
def test_the_launcher_is_patched_where_a_file_cannot_serve(recorded, call, search, reason):
    proposal = propose(recorded, [case_of(recorded, *call)], **search)
    assert [each.path.name for each in apply_diff(proposal.finalist.diff, recorded.project.root)] == [
        "launchers.py"
    ]
    assert reason in " ".join(proposal.notes)


def test_an_entry_is_not_changed_for_a_call_that_was_tuned_apart(recorded):
    case = case_of(recorded, "nearest")
    halves = {name: dataclasses.replace(each, dtype="float16") for name, each in case.launch.tensors.items()}
    minor = dataclasses.replace(
        case, name="minor", calls=1e-6, launch=dataclasses.replace(case.launch, tensors=halves)
    )
    assert "would share an entry" in " ".join(propose(recorded, [case, minor]).notes)


def test_further_keys_keep_every_other_count_on_its_entry():
    draw = random.Random(0)
    for _ in range(200):
        table = {str(count): {"id": count} for count in draw.sample(range(1, 90), draw.randint(1, 6))}
        tokens = draw.randint(1, 100)
        span = Nearest().span(table, tokens, range(tokens // 2 + 1, tokens + draw.randint(1, 20)))
        changed = Nearest().with_entry(table, span, tokens, TUNED)
        assert tokens in span and all(nearest(table, each) == nearest(table, tokens) for each in span)
        for each in range(1, 140):
            assert nearest(changed, each) == (TUNED if each in span else nearest(table, each))


def test_named_size_classes_get_the_name_of_their_power_of_two():
    keying = aiter_keying('"medium_M128" if M <= 128 else "large" if M <= 256 else f"xlarge_M{top}"')
    table = {"xlarge": LARGE, "any": USUAL}
    assert [keying.serving(table, tokens) for tokens in (40, 600)] == ["any", "xlarge"]
    for tokens, name in [(40, "medium_M64"), (200, "large"), (600, "xlarge_M1024")]:
        assert keying.with_entry(table, range(0), tokens, TUNED) == table | {name: TUNED}
    assert aiter_keying('"large" if M + N >= 4096 else "small"') is None


def patch_of(project, name, table):
    path = project.root / name
    diff = make_diff(project.root, path, path.read_text() if path.exists() else None, json.dumps(table))
    return Variant(backend="given", summary="", diff=diff, root=project.root)


def test_a_bad_entry_fails_and_never_reaches_the_original(recorded):
    case = case_of(recorded, "bounded")
    name = "framework/configs/gfx950-BOUND-N=32.json"
    # The variant runs first here, so a cache that the two shared would hand its entry to the original.
    bad = patch_of(recorded.project, name, {"any": {"BLOCK_M": 24}})
    baseline = Baseline(
        cases=(next(each for each in recorded.baseline("double").cases if each.case == case),)
    )
    judge = recorded.judge_of(recorded.capture.recordings["double"], baseline)
    assert judge.confirm(bad).decision == "failed"
    assert confirm(recorded, patch_of(recorded.project, name, {"any": TUNED}), [case]).checked


@pytest.mark.parametrize("name", [EXPERTS, DENSE.format(99)])
def test_a_file_that_no_launcher_reads_is_not_judged(recorded, name):
    recordings = [recorded.capture.recordings["double"]]
    assert objections(patch_of(recorded.project, name, {"1": TUNED}), recordings) == [
        f"changes {Path(name).name}, which no recorded call runs"
    ]
    assert objections(patch_of(recorded.project, DENSE.format(24), {"1": TUNED}), recordings) == []


def test_a_new_file_finds_its_tree_and_is_created_once(recorded, tmp_path):
    project = recorded.project
    one, other = (patch_of(project, DENSE.format(24), {"1": each}) for each in (TUNED, LARGE))
    assert place(one.diff, [tmp_path], {project.root / "framework/launchers.py"})[1] == project.root
    with pytest.raises(PatchError, match="two patches create"):
        compose([(one.diff, one.root), (other.diff, other.root)])


def test_a_whole_workload_reads_changed_and_new_files(recorded):
    root = recorded.project.root
    overlay = {str(root / DENSE.format(width)): json.dumps({"7": width}) for width in (32, 24)}
    code = (
        "import json, os, sys\nfor each in sys.argv[1:]: print(os.path.exists(each), json.load(open(each)))"
    )
    command, log = [sys.executable, "-c", code, *overlay], recorded.folder.logs / "whole.log"
    workload = Workload(command=command, conditions=recorded.conditions)
    plan = Plan("run", "interpret", recorded.conditions.target)
    assert observe(workload, command, plan, log, recorded.settings, patched=[Group(overlay)]).overlaid == set(
        overlay
    )
    assert log.read_text() == "True {'7': 32}\nTrue {'7': 24}\n"


def test_a_run_delivers_a_new_file_that_can_be_applied_and_reverted(project):
    program = "from framework.launchers import *\nbounded(torch.randn(40, 32))"
    kernels, folder = with_framework(project).run("--", *project.program(program))
    kernel, new = kernels["double"], project.root / "framework/configs/gfx950-BOUND-N=32.json"
    assert (kernel["decision"], kernel["checked"]) == ("unmeasured", True)
    assert list(kernel["patch_base"]) == [new.relative_to(project.root).as_posix()] and not new.exists()
    assert "never loaded" not in (folder / "run.json").read_text()
    assert project.hyperloom("apply", folder, "--unmeasured").returncode == 0
    assert json.loads(new.read_text())["M_LEQ_64"] != USUAL
    assert project.hyperloom("revert", folder).returncode == 0 and not new.exists()


def test_verify_judges_a_json_patch(project):
    variant = patch_of(with_framework(project), DENSE.format(24), {"1": TUNED})
    command = project.program("from framework.launchers import *\nnearest(torch.randn(40, 24))")
    patch = project.write("mine.patch", variant.diff)
    run = json.loads(project.hyperloom("verify", "--json", "--validate", 0, patch, "--", *command).stdout)
    assert (run["decision"], run["kernels"][0]["checked"], run["warnings"]) == ("unmeasured", True, [])


@pytest.mark.parametrize(
    ("source", "file", "launcher", "arguments", "kernel", "group"),
    [
        (
            "sglang-1.0.1",
            "sglang/kernels/ops/gemm/fp8_kernel.py",
            "w8a8_block_fp8_matmul_triton",
            "[128, 128], torch.bfloat16",
            "_w8a8_block_fp8_matmul",
            16,
        ),
        (
            "aiter-0.1.7",
            "aiter/ops/triton/gemm_a8w8_blockscale.py",
            "gemm_a8w8_blockscale",
            "torch.bfloat16",
            "_gemm_a8w8_blockscale_kernel",
            2,
        ),
    ],
)
def test_a_real_block_fp8_gemm_reads_its_new_file(project, source, file, launcher, arguments, kernel, group):
    root = Path(os.environ.get("HYPERLOOM_TEST_SOURCES", "absent"), source).resolve()
    if not root.is_dir():
        pytest.skip(f"HYPERLOOM_TEST_SOURCES does not name a folder with {source}")
    program = f"""
        from hyperloom.runtime import load
        a, b = (torch.randn(rows, 384).to(torch.float8_e4m3fn) for rows in (70, 256))
        load({str(root / file)!r}, {launcher!r})(a, b, torch.rand(70, 3), torch.rand(2, 3), {arguments})
    """
    with contextlib.closing(project.record(program, kernel)) as recorded:
        # Scripted timings check nothing, and the scales allow only this tile along K.
        winner = f"BLOCK_SIZE_K=128, GROUP_SIZE_M={group},"
        proposal = propose(recorded, recorded.cases(kernel), winner, roots=(root,))
        name, table = only_file(proposal.finalist)
        assert "N=256" in name and any(each["GROUP_SIZE_M"] == group for each in table.values())
        assert confirm(recorded, proposal.finalist, recorded.cases(kernel)).checked
        subprocess.run(
            ["git", "apply", "--check"], input=proposal.finalist.diff.encode(), cwd=root, check=True
        )


def test_a_winner_with_a_rewrite_comes_with_the_best_config_that_has_none(recorded, tmp_path):
    @one_by_one
    def screen(variant, cases):
        ratio = (2 if "BYPASS_L1" in variant.summary else 1) * (1.5 if "BLOCK_M=32" in variant.summary else 1)
        return Attempt(backend="tune", summary="", patch="", outcome="timed", speedup=ratio, rank=ratio)

    baseline = Baseline(cases=[BaseCase(case=case_of(recorded, "nearest"), time_us=10)], method="graph")
    target, tunings = recorded.conditions.target, TuningDatabase.under(tmp_path)
    proposal = tune(Task(baseline, target, (), 0.02, Budget(math.inf, 1), "", tunings), screen)
    assert "BYPASS_L1" in proposal.finalist.summary
    assert "BLOCK_M=32" in proposal.fallback.summary and "BYPASS_L1" not in proposal.fallback.summary
