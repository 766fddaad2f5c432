"""A patch is judged on a few calls. Its guard has to keep it from the calls that it would break."""

import contextlib
import shutil

import pytest
from places import WORKLOADS

from hyperloom.patches.diff import apply_diff
from hyperloom.runtime.requests import Check, Checked, Trial

PROGRAM = """
    from treacherous import *
    optional(torch.randn(6, 20), torch.randn(20), "negate")
    floored(torch.randn(16, 5))
    for launcher in (plainly, with_a_sibling, rounded_down):
        launcher(torch.randn(64))
    with_a_follower(torch.randn(128), torch.randn(128))
    with_an_early_return(torch.randn(64), torch.randn(64))
    tested_early(torch.randn(3, 128), 97, {"STEP": 16})
    tested_on_another_size(torch.randn(3, 128), 96, {"STEP": 16})
    before_a_return(torch.randn(64))
    helped(torch.randn(64), 50, 32)
    with_a_drawn_flag(torch.randn(64), [False])
    for launcher in (derived_before_a_setting, derived_before_a_table, derived_before_a_value):
        launcher(torch.randn(64))
    for launcher in (by_default, by_options, through_many_layers, in_two_passes):
        launcher(torch.randn(64))
    by_a_replaced_parameter(torch.randn(64)), in_turns(torch.randn(64))
"""
KERNELS = (
    "optional_kernel",
    "pairs_kernel",
    "fill_kernel",
    "floored_kernel",
    "row_sums_kernel",
    "helped_kernel",
    "layered_kernel",
    "in_turns_kernel",
)


@pytest.fixture(scope="module")
def recorded(new_project):
    project = new_project()
    shutil.copy(WORKLOADS / "treacherous.py", project.root)
    with contextlib.closing(project.record(PROGRAM, *KERNELS)) as recorded:
        yield recorded


def form_of(recorded, launcher):
    case = next(
        case for kernel in KERNELS for case in recorded.cases(kernel) if case.site.function == launcher
    )
    return recorded.form_of([case]), case


def is_checked(recorded, launcher, **changes):
    form, case = form_of(recorded, launcher)
    variant = recorded.tuned_on(case, form, **changes)
    verdict = recorded.judge(case.launch.kernel.function).confirm(variant)
    print(verdict.detail)  # The judge draws its values, so a failure may not come again.
    return verdict.checked


def tiles(recorded, launcher):
    return [knob.name for knob in form_of(recorded, launcher)[0].knobs if knob.is_tile]


@pytest.mark.parametrize("launcher", ["optional", "derived_before_a_table", "derived_before_a_value"])
def test_a_tile_is_fixed_if_it_must_cover_its_data_or_no_guard_can_tell_where_it_goes(recorded, launcher):
    assert tiles(recorded, "plainly") == ["BLOCK"] and tiles(recorded, launcher) == []


@pytest.mark.parametrize(
    "launcher",
    [
        "with_a_sibling",
        "with_an_early_return",
        "by_default",
        "by_options",
        "by_a_replaced_parameter",
        "in_turns",
        "through_many_layers",
        "in_two_passes",
    ],
)
def test_a_tile_is_changed_where_it_is_defined(recorded, launcher):
    assert is_checked(recorded, launcher, BLOCK=8)


def test_both_launches_that_share_a_helpers_tile_may_have_a_patch(recorded):
    kernels = "pairs_kernel", "fill_kernel"
    cases = [
        each for name in kernels for each in recorded.cases(name) if each.site.function == "in_two_passes"
    ]
    one, other = (recorded.tuned_on(case, recorded.form_of([case]), BLOCK=8) for case in cases)
    assert recorded.judge("pairs_kernel").fault_in_company(one, [other], is_thorough=False) is None


def test_the_judge_finds_that_a_follower_cannot_take_another_tile(recorded):
    form, case = form_of(recorded, "with_a_follower")
    verdict = recorded.judge("fill_kernel").confirm(recorded.tuned_on(case, form, BLOCK=32))
    assert verdict.decision == "wrong"


def test_an_early_choice_steps_aside_when_a_setting_has_changed(recorded):
    form, case = form_of(recorded, "derived_before_a_setting")
    verdict = recorded.judge("pairs_kernel").confirm(recorded.tuned_on(case, form, BLOCK=32))
    assert verdict.checked and "`IS_PLAIN` must be as recorded" in verdict.remarks[0]
    [file] = apply_diff(verdict.variant.diff, verdict.variant.root)

    def launched(text):
        with recorded.workers.runner() as worker:
            [launch] = worker.ask(Check(case, {str(file.path): text}, Trial()), Checked, 60).launches
        return launch.grid[0], launch.constexprs.get("BLOCK_PAIRS")

    assert launched(file.text) == (2, 16)
    assert launched(file.text.replace("IS_PLAIN = False", "IS_PLAIN = True")) == (4, None)


@pytest.mark.parametrize(
    ("launcher", "change", "sizes"),
    [
        ("plainly", {"BLOCK": 32}, range(33, 65)),
        ("rounded_down", {"BLOCK": 32}, range(64, 65)),
        ("floored", {"ROWS": 2}, range(12, 17, 4)),
    ],
)
def test_no_size_is_served_where_the_last_tile_would_be_lost_or_overrun(recorded, launcher, change, sizes):
    form, case = form_of(recorded, launcher)
    [domain] = (
        recorded.judge(case.launch.kernel.function).confirm(recorded.tuned_on(case, form, **change)).domain
    )
    assert (domain.sizes["n"].values if domain.sizes else range(64, 65)) == sizes


def test_a_flag_that_the_launcher_derives_from_a_tile_follows_it(recorded):
    assert is_checked(recorded, "tested_early", STEP=64)
    form, case = form_of(recorded, "tested_on_another_size")
    assert (
        recorded.judge("row_sums_kernel").confirm(recorded.tuned_on(case, form, STEP=64)).decision == "wrong"
    )


def test_a_launch_past_a_return_does_not_fix_the_tile(recorded):
    assert tiles(recorded, "before_a_return") == ["BLOCK"]


def test_a_tile_that_steps_a_device_functions_loop_is_free(recorded):
    assert tiles(recorded, "helped") == ["STEP", "LEAP"]
    assert is_checked(recorded, "helped", STEP=32, LEAP=16)


def test_a_tile_is_fixed_if_a_setting_that_is_read_after_it_cannot_be_foreseen(recorded):
    assert tiles(recorded, "with_a_drawn_flag") == ["LEAP"]


def test_a_pointer_that_a_branch_moves_is_widened_before_the_branch(recorded):
    verdict = recorded.judge("optional_kernel").confirm(recorded.tuned("optional_kernel", WIDEN_0=4))
    assert (verdict.decision, verdict.checked) == ("unmeasured", True), verdict.detail
