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
        [Patched(path, edited, frozenset())],
        {path: KERNEL},
        [],
        target_named("H100"),
        None,
        lambda _: (),
        True,
    )
    assert any(each.startswith("skips `add(x)`") for each in found) == is_skipped


SUMMED = """
    import torch, triton, triton.language as tl

    @triton.jit
    def old_kernel(x_ptr, out_ptr):
        tl.store(out_ptr + tl.program_id(0), 2 * tl.load(x_ptr + tl.program_id(0)))

    def doubled(x, parts=1):
        out = torch.empty_like(x)
        old_kernel[(len(x),)](x, out)
        if parts > 1:
            out = out.view(parts, -1).sum(0)
        return out
"""
NEW_KERNEL = """@triton.jit
def new_kernel(x_ptr, out_ptr):
    x = tl.load(x_ptr + tl.program_id(0))
    tl.store(out_ptr + tl.program_id(0), x + x)

def doubled"""


def test_a_whole_rewrite_passes_in_the_forms_that_a_model_is_told_to_write(project):
    project.write("summed.py", SUMMED)
    old, new = "old_kernel[(len(x),)](x, out)", "new_kernel[(len(x),)](x, out)"
    aligned = f"if x.data_ptr() % 16 == 0:\n        {new}\n"
    with project.record("from summed import doubled\ndoubled(torch.randn(8))", "old_kernel") as recorded:
        session = recorded.judge("old_kernel")

        def verdict(launch):
            draft = project.variant("def doubled", NEW_KERNEL, old, launch, file="summed.py")
            return session.confirm(session.guarded(draft))

        assert verdict(new).decision == "unmeasured"
        assert verdict(f"{aligned}    else:\n        {old}").decision == "unmeasured"
        assert "skips `out = out.view" in verdict(f"{aligned}        return out\n    {old}").detail
