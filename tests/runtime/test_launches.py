"""Kernels as libraries launch them: each way is recorded at its launcher, replayed and patched."""

import dataclasses
import shutil

import pytest
from places import WORKLOADS

from hyperloom.agents.kernel.selection import ForOneLine, Selection, select
from hyperloom.orchestrator.division import Division
from hyperloom.patches.diff import apply_diff
from hyperloom.records.triage import Kernel, Source, Triage
from hyperloom.settings import Settings

PROGRAM = """
import library
from library import *
torch.manual_seed(0)
x = torch.randn(300)
for _ in range(3):
    for launcher in (wrapped, helped, run, traced, made, kept, hooked):
        assert torch.equal(launcher(x), 2 * x), launcher
    assert torch.equal(given(x, library._square), x * x)
    assert torch.equal(written(Tensor(x, Function(library._square)), x), x * x * x)
    assert torch.equal(twice(x), 4 * x)
    in_gluon(x)
written(Tensor(x, Function(library._double)), x)
seldom(x[:10].clone())
"""
WAYS = ("wrapped", "helped", "run", "traced", "made", "written", "given", "hooked")


@pytest.fixture(scope="module")
def recorded(new_project):
    project = new_project()
    shutil.copy(WORKLOADS / "library.py", project.root)
    recorded = project.record(PROGRAM, *(f"{way}_kernel" for way in (*WAYS, "kept", "gluon", "shared")))
    yield recorded
    recorded.close()


def tuned(recorded, kernel, **changes):
    return recorded.tuned_on(recorded.cases(kernel)[0], recorded.form(kernel), **changes)


def checked(recorded, kernel, variant):
    judge = recorded.judge(kernel)
    return judge.rank([variant], judge.baseline.cases[:1], thorough=True)[0]


@pytest.mark.parametrize("way", WAYS)
def test_the_tile_is_tuned_in_the_launcher(recorded, way):
    kernel = f"{way}_kernel"
    assert {(case.callee.kind, case.callee.name) for case in recorded.cases(kernel)} == {("triton", way)}
    attempt = checked(recorded, kernel, tuned(recorded, kernel, BLOCK=128))
    assert attempt.outcome == "checked", attempt.detail


@pytest.mark.parametrize("way", ["wrapped", "helped", "kept"])
def test_an_option_that_the_launcher_does_not_show_is_the_shipped_one(recorded, way):
    [case] = recorded.cases(f"{way}_kernel")
    assert case.launch.options == case.launch.autotuned == {"num_warps": 2}


def test_a_kept_kernel_has_its_options_tuned_on_the_line_that_takes_it_from_the_cache(recorded):
    [case] = recorded.cases("kept_kernel")
    assert case.launch.is_precompiled
    assert not any(knob.is_tile for knob in recorded.form("kept_kernel").knobs)
    attempt = checked(recorded, "kept_kernel", tuned(recorded, "kept_kernel", num_warps=8))
    assert "it changes only launch options" in attempt.detail


def test_a_kept_kernel_ignores_the_constants_of_a_later_launch(recorded):
    variant = recorded.project.variant(
        "[grid](x, out, len(x), 64)", "[(3, 1, 1)](x, out, len(x), 128)", file="library.py"
    )
    assert checked(recorded, "kept_kernel", variant).outcome == "wrong"


def test_what_a_call_leaves_on_an_object_that_was_stored_whole_is_compared(recorded):
    variant = recorded.project.variant("last_size = len(rows)", "last_size = 1", file="library.py")
    assert "last_size" in checked(recorded, "written_kernel", variant).detail


def test_a_function_among_the_arguments_is_pinned_and_counts_as_the_kernels_code(recorded):
    assert [helper.function for helper in recorded.cases("given_kernel")[0].launch.helpers] == ["_square"]
    variant = tuned(recorded, "written_kernel", BLOCK=128)
    judge = recorded.judge("written_kernel")
    [other] = judge.rank([variant], judge.baseline.cases[1:], thorough=True)
    assert (other.outcome, len(judge.baseline.cases)) == ("dropped", 2), other.detail


def test_a_tuned_call_leaves_a_wrappers_cache_to_the_shipped_calls(recorded):
    variant = tuned(recorded, "wrapped_kernel", BLOCK=128)
    assert "wrapped_kernel.kernel" in apply_diff(variant.diff, variant.root)[0].text


def test_gluon_is_compiled_though_the_interpreter_cannot_run_it(recorded):
    assert any("gluon_kernel" in warning for warning in recorded.capture.warnings)
    attempt = checked(recorded, "gluon_kernel", tuned(recorded, "gluon_kernel", BLOCK=512))
    assert attempt.outcome == "compiled" and "Gluon" in attempt.detail


def test_the_judge_is_told_what_the_workloads_autotuners_chose(recorded):
    assert list(recorded.capture.host.choices.values()) == [0]


def listed(name, function, share):
    source = Source(path="library.py", line=1, function=function)
    known = {"kind": "triton", "status": "patchable", "method": None, "reason": ""}
    return Kernel(name=name, calls=7, time_us=share * 1000, share=share, source=source, **known)


def divided(captured, kernels, selection=None):
    selection = selection or select(kernels, Settings())
    triage = Triage(kernels=kernels)
    return Division({"triage": triage, "selection": selection, "capture": captured, "branches": []})


def test_each_hot_line_has_a_branch_and_their_patches_go_together(recorded):
    division = divided(recorded.capture, [listed("shared_kernel", "shared_kernel", 0.5)])
    first, second = (branch.recording for branch in division.branches)
    assert [[case.site.function for case in each.cases] for each in (first, second)] == [
        ["twice", "seldom"],
        ["twice"],
    ]
    assert [(kernel.name, kernel.calls) for kernel in division.kernels] == [
        ("shared_kernel", 4),
        (f"shared_kernel in twice:{second.cases[0].site.line}", 3),
    ]
    assert sum(kernel.share for kernel in division.kernels) == pytest.approx(0.5)
    one, other = (
        recorded.tuned_on(each.cases[0], recorded.form_of(each.cases[:1]), BLOCK=128, BYPASS_L1=1)
        for each in (first, second)
    )
    judge = recorded.judge_of(second, recorded.baseline("shared_kernel"))
    assert one.guard.name != other.guard.name
    assert judge.fault_in_company(other, [one], is_thorough=False) is None

    given = ForOneLine(function="shared_kernel", line=division.entries[1].line, variant=other)
    selection = Selection(chosen={0: "shared_kernel"}, left_out={}, by_line=[given])
    [branch] = divided(recorded.capture, division.kernels[:1], selection).branches
    assert (branch.finalist, branch.recording) == (other, second)


def test_specialisations_of_one_function_share_a_branch_and_add_up(recorded):
    names = {"written_kernel_square": 0.004, "written_kernel_double": 0.003}
    whole = recorded.capture.recordings["written_kernel"]
    cases = [
        dataclasses.replace(case, launch=dataclasses.replace(case.launch, symbol=name))
        for case, name in zip(whole.cases, names, strict=True)
    ]
    recordings = {"written_kernel": whole.model_copy(update={"cases": cases})}
    kernels = [listed(name, "written_kernel", share) for name, share in names.items()]
    division = divided(recorded.capture.model_copy(update={"recordings": recordings}), kernels)
    assert [len(branch.recording.cases) for branch in division.branches] == [2]
    assert [(entry.branch, entry.cases) for entry in division.entries.values()] == [
        (0, (case,)) for case in cases
    ]
    assert division.pooled[0].share == pytest.approx(0.007)


def test_a_compiled_launch_runs_once_and_is_seen_once_until_the_hook_is_taken_out(project):
    script = shutil.copy(WORKLOADS / "compiled_launches.py", project.root)
    assert project.python(script) == "4 3 2 1\n"
