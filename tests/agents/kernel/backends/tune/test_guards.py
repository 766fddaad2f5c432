"""A patch is judged on a few calls. Its guard has to keep it from the calls that it would break."""

import contextlib
import shutil
from types import SimpleNamespace

import pytest
import torch
from places import WORKLOADS

from hyperloom.agents.kernel.backends.tune import tune
from hyperloom.agents.kernel.backends.tune.emit.forms import form_for
from hyperloom.agents.kernel.backends.tune.space.kernel_source import KernelSource

PROGRAM = """
    from treacherous import *
    optional(torch.randn(6, 20), torch.randn(20), "negate")
    floored(torch.randn(16, 5))
    for launcher in (plainly, with_a_sibling, with_a_follower, rounded_down, hooked):
        launcher(torch.randn(64))
    with_an_early_return(torch.randn(64), torch.randn(64))
    tested_early(torch.randn(3, 128), 97, {"STEP": 16})
    tested_on_another_size(torch.randn(3, 128), 96, {"STEP": 16})
    before_a_return(torch.randn(64))
    helped(torch.randn(64), 50, 32)
    with_a_drawn_flag(torch.randn(64), [False])
"""
KERNELS = (
    "optional_kernel",
    "floored_kernel",
    "fill_kernel",
    "hooked_kernel",
    "row_sums_kernel",
    "helped_kernel",
)


@pytest.fixture(scope="module")
def recorded(new_project):
    project = new_project()
    shutil.copy(WORKLOADS / "treacherous.py", project.root)
    with contextlib.closing(project.record(PROGRAM, *KERNELS)) as recorded:
        yield recorded


def form_of(recorded, launcher):
    [case] = [case for kernel in KERNELS for case in recorded.cases(kernel) if case.site.function == launcher]
    return form_for([case], KernelSource.of(case.launch), recorded.conditions.target), case


def is_checked(recorded, launcher, **changes):
    form, case = form_of(recorded, launcher)
    variant = recorded.tuned_on(case, form, **changes)
    return recorded.judge(case.launch.kernel.function).confirm(variant).checked


def tuning(recorded, launcher):
    form, case = form_of(recorded, launcher)
    return [knob.name for knob in form.knobs if knob.is_tile], form.guard(case)


@pytest.mark.parametrize(
    ("change", "is_admitted"),
    [
        ({"rows": 7}, True),
        ({"weight": None}, False),
        ({"weight": torch.ones(1).half()}, False),
        ({"mode": "copy"}, False),
        ({"width": 21}, False),
    ],
)
def test_a_guard_turns_other_calls_away_without_raising(recorded, change, is_admitted):
    call = {
        "x": torch.ones(1),
        "weight": torch.ones(1),
        "mode": "negate",
        "rows": 6,
        "width": 20,
        "torch": torch,
    }
    assert eval(" and ".join(tuning(recorded, "optional")[1]), call | change) == is_admitted


@pytest.mark.parametrize(
    "launcher",
    ["optional", "with_a_sibling", "with_a_follower", "with_an_early_return", "tested_on_another_size"],
)
def test_a_tile_is_fixed_if_it_must_cover_its_data_or_others_depend_on_it(recorded, launcher):
    assert tuning(recorded, "plainly")[0] == ["BLOCK"] and tuning(recorded, launcher)[0] == []


@pytest.mark.parametrize(
    ("launcher", "term"),
    [("plainly", "32 < size <= 64"), ("rounded_down", "size == 64"), ("floored", "len(x) == 16")],
)
def test_a_size_is_pinned_where_the_last_tile_would_be_lost_or_overrun(recorded, launcher, term):
    assert term in tuning(recorded, launcher)[1]


def test_a_tile_that_the_launcher_has_tested_stays_among_the_divisors(recorded):
    form, case = form_of(recorded, "tested_early")
    assert [knob.values for knob in form.knobs if knob.is_tile] == [(1, 2, 4, 8, 16, 32)]
    assert "used - 1 == 96" in form.guard(case)
    assert is_checked(recorded, "tested_early", STEP=32)


def test_a_launch_past_a_return_does_not_fix_the_tile(recorded):
    assert tuning(recorded, "before_a_return")[0] == ["BLOCK"]


def test_a_tile_that_steps_a_device_functions_loop_is_free_and_pins_an_unmasked_size(recorded):
    tiles, guard = tuning(recorded, "helped")
    assert tiles == ["STEP", "LEAP"] and "whole == 32" in guard and "masked == 50" not in guard
    assert is_checked(recorded, "helped", STEP=32, LEAP=16)


def test_a_flag_that_is_set_after_the_tile_is_foreseen_only_if_that_changes_nothing(recorded):
    assert "not (sign is not None)" in tuning(recorded, "helped")[1]
    assert tuning(recorded, "with_a_drawn_flag")[0] == ["LEAP"]


def test_a_pointer_that_a_branch_moves_is_widened_before_the_branch(recorded):
    verdict = recorded.judge("optional_kernel").confirm(recorded.tuned("optional_kernel", WIDEN_0=4))
    assert (verdict.decision, verdict.checked) == ("unmeasured", True), verdict.detail


def test_an_autotuner_with_a_hook_is_left_alone_with_the_reason(recorded):
    proposal = tune(SimpleNamespace(baseline=recorded.baseline("hooked_kernel")), None)
    assert proposal.finalist is None and "pre_hook" in proposal.notes[0]
