"""Which parts of someone's patch the recorded calls leave unproved."""

import pytest

from hyperloom.judge.scope import objections
from hyperloom.orchestrator.assignment import assign
from hyperloom.orchestrator.supplied_patches import Given
from hyperloom.records.triage import Kernel, Source

LAST = "3.0, BLOCK=BLOCK)\n    return out\n"


@pytest.fixture(scope="module")
def recorded(new_project):
    with new_project().record("scale(torch.randn(70).cuda())", "scale_kernel") as recorded:
        yield recorded


@pytest.mark.parametrize(
    ("added", "expected"),
    [
        ("def accumulate(*args):\n    pass\n", ["`accumulate` in kernels.py"]),
        ("if __name__ == '__main__':\n    pass\n", ["the `__main__` block or a star import of kernels.py"]),
        ("def unused():\n    pass\n", []),
    ],
)
def test_a_redefinition_counts_as_a_change(recorded, added, expected):
    variant = recorded.project.variant(LAST, LAST + added)
    found = objections(variant, [recorded.capture.recordings["scale_kernel"]])
    assert found == [f"changes {part}, which no recorded call runs" for part in expected]


def test_copies_of_one_patch_are_one_variant(project):
    diff, names = project.variant("BLOCK = 64", "BLOCK = 32").diff, ("scale_kernel", "negate_kernel")
    found = {"calls": 1, "time_us": 1, "kind": "triton", "status": "patchable", "method": "", "reason": ""}
    sources = [Source(path=project.root / "kernels.py", line=1, function=name) for name in names]
    kernels = [Kernel(name=each.function, observed=each, source=each, **found) for each in sources]
    selection = assign([Given(name=name, diff=diff, function=name) for name in names], kernels, [])
    assert len(selection.variants) == 2 and len(set(selection.variants.values())) == 1
