from pathlib import Path

import pytest

from hyperloom.judge.coverage import unrun
from hyperloom.patches.diff import Patched
from hyperloom.targets import target_named

KERNEL = """\
@triton.jit
def kernel(x, HAS_BIAS):
    if HAS_BIAS:
        add(x)
    return x
"""
EXIT = KERNEL.replace("    if HAS", "    if FAST:\n        return copy(x, HAS_BIAS)\n    if HAS")


@pytest.mark.parametrize(
    ("edited", "is_skipped"),
    [
        (EXIT, True),
        (KERNEL.replace("def kernel", "def copy") + EXIT, False),
        (KERNEL.replace("return x", "return -x"), False),
    ],
)
def test_a_kernels_branch_is_not_skipped_if_its_copy_has_it(edited, is_skipped):
    path = Path("kernels.py")
    found = unrun(
        [Patched(path, edited, frozenset())], {path: KERNEL}, [], target_named("H100"), None, lambda _: ()
    )
    assert any(each.startswith("skips `add(x)`") for each in found) == is_skipped
