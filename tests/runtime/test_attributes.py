"""Kernels behind methods are recorded whole, so that their tiles are free."""

import shutil

import pytest
from places import WORKLOADS

from hyperloom.judge.scope import objections
from hyperloom.patches.diff import apply_diff

PROGRAM = """
from methods import *
torch.manual_seed(0)
x = torch.randn(300, requires_grad=True)
Shift()(x)
Square.apply(x).backward(torch.randn(300))
negate(Options(1.0, torch.randn(300)))
"""
CALLEES = {
    "shift_kernel": ("Shift", "forward"),
    "square_kernel": ("Square", "forward"),
    "slope_kernel": ("Square", "backward"),
    "negate_kernel": ("", "negate"),
}
UNDER_CHECKPOINTING = """
from torch.utils.checkpoint import checkpoint
from methods import *
x = torch.randn(300, requires_grad=True)
checkpoint(Square.apply, x, use_reentrant=False).sum().backward()
assert torch.allclose(x.grad, 2 * x)
"""


def with_methods(project):
    shutil.copy(WORKLOADS / "methods.py", project.root)
    return project


@pytest.fixture(scope="module")
def recorded(new_project):
    recorded = with_methods(new_project()).record(PROGRAM, *CALLEES)
    yield recorded
    recorded.close()


@pytest.mark.parametrize("kernel", CALLEES)
def test_a_tile_behind_an_object_is_tuned(recorded, kernel):
    [case] = recorded.cases(kernel)
    assert (case.callee.kind, case.callee.owner, case.callee.name) == ("triton", *CALLEES[kernel])
    variant = recorded.tuned(kernel, BLOCK=128)
    verdict = recorded.judge(kernel).confirm(variant)
    assert (verdict.decision, verdict.checked) == ("unmeasured", True), verdict.detail
    assert all(domain.sizes for domain in verdict.domain)
    assert not objections(variant, [recorded.capture.recordings[kernel]])


def test_the_guard_pins_the_attributes_that_were_read(recorded):
    [domain] = recorded.tuned("shift_kernel", BLOCK=128).guard.domains
    assert domain.arguments['getattr(getattr(self, "options", None), "factor", None)'].value == 3.0


@pytest.mark.parametrize(
    "edit",
    [("ctx.block = BLOCK", "ctx.block = 2 * BLOCK"), ("save_for_backward(x)", "save_for_backward(out)")],
)
def test_what_a_method_leaves_on_its_object_is_compared(recorded, edit):
    variant = recorded.project.variant(*edit, file="methods.py")
    assert recorded.judge("square_kernel").confirm(variant).decision == "wrong"


@pytest.mark.parametrize(
    "edit", [('"a shift"', '"another"'), ("def forward(self, x):", "def forward(self, x=0):")]
)
def test_the_rest_of_the_class_is_not_proved(recorded, edit):
    variant = recorded.project.variant(*edit, file="methods.py")
    assert "another part of `Shift`" in objections(variant, [recorded.capture.recordings["shift_kernel"]])[0]


def test_a_patched_backward_unpacks_its_tensors_once(recorded, project, monkeypatch):
    variant = recorded.tuned("slope_kernel", BLOCK=128)
    project.write("methods.py", apply_diff(variant.diff, variant.root)[0].text)
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    assert not project.python(project.program(UNDER_CHECKPOINTING)[1])


def test_what_cannot_be_described_is_recorded_at_its_launch(project):
    program = UNDER_CHECKPOINTING + "with torch.no_grad():\n    Wrapped(8, 300)(torch.randn(8))"
    recorded = with_methods(project).record(program, "slope_kernel", "negate_kernel")
    assert {
        case.callee.kind for each in ("slope_kernel", "negate_kernel") for case in recorded.cases(each)
    } == {"launch"}
