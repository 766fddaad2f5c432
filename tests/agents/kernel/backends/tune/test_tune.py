import contextlib
import shutil
import subprocess

import pytest
from places import WORKLOADS

from hyperloom.patches.diff import apply_diff
from hyperloom.targets import target_named

TILED = ["constant_kernel", "autotuned_kernel", "heuristic_kernel", "splat_kernel", "partial_sums_kernel"]
TILED += ["unmasked_kernel", "scale_kernel", "accumulate_kernel"]


@pytest.fixture(scope="module")
def recorded(new_project):
    project = new_project()
    text = (WORKLOADS / "launchers.py").read_text()
    (project.root / "launchers.py").write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    program = """
        from launchers import *
        x = torch.randn(224)
        for launcher in (by_module_constant, by_autotune, by_heuristics, by_splat, by_buffer, scale):
            launcher(x)
        without_mask(x[:192])
        by_caller(x, 32)
        Server(224).negate(x)
        accumulate(torch.randn(9, 70), torch.randn(3, 70), torch.tensor([4, 0, 7]))
    """
    with contextlib.closing(project.record(program, *TILED, "callers_kernel", "negate_kernel")) as recorded:
        yield recorded


@pytest.mark.parametrize("kernel", TILED)
def test_a_tile_is_found_and_threaded_through_the_launcher(recorded, kernel):
    judge = recorded.judge(kernel)
    judge.tools.prover.examiner.seed = 1  # Some seeds give a sum that cancels, which only one order repeats.
    for block in (16, 64) if kernel != "scale_kernel" else (16, 128):
        verdict = judge.confirm(recorded.tuned(kernel, BLOCK=block))
        assert (verdict.decision, verdict.checked) == ("unmeasured", True), verdict.detail


@pytest.mark.parametrize("kernel", ["callers_kernel", "negate_kernel"])
def test_only_options_are_free_where_the_caller_or_a_fixed_grid_sets_the_tile(recorded, kernel):
    assert "BLOCK" not in [knob.name for knob in recorded.form(kernel).knobs]
    verdict = recorded.judge(kernel).confirm(recorded.tuned(kernel, num_warps=8))
    assert (verdict.decision, verdict.checked) == ("unmeasured", False)
    assert "only launch options" in verdict.detail


@pytest.mark.parametrize("kernel", [*TILED, "callers_kernel", "negate_kernel"])
def test_another_gpu_launches_as_before(recorded, kernel):
    verdict = recorded.judge(kernel).confirm(recorded.tuned(kernel, target_named("H100"), num_warps=8))
    assert verdict.untouched


@pytest.mark.parametrize(
    ("kernel", "change", "row"),
    [
        ("scale_kernel", {"BLOCK": 128}, "[range(129, 257)],\n+        lambda n: [(torch.float32, n), 2.0],"),
        ("unmasked_kernel", {"BLOCK": 16}, "[range(160, 257, 32)],"),
        ("unmasked_kernel", {"BLOCK": 64}, "[range(192, 257, 64)],"),
        ("callers_kernel", {"num_warps": 8}, "lambda n: [(torch.float32, n), 32],"),
        ("accumulate_kernel", {"BLOCK": 64}, ", 70), (torch.float32, n, 70), (torch.int64, n)],"),
    ],
)
def test_a_guard_ranges_over_tokens_and_pins_what_a_tile_must_divide(recorded, kernel, change, row):
    verdict = recorded.judge(kernel).confirm(recorded.tuned(kernel, **change))
    assert row in verdict.variant.diff.replace("\r", "")


@pytest.mark.parametrize("tool", [["git", "apply"], ["patch", "--binary", "-p1", "-i"]])
def test_a_patch_applies_and_keeps_comments_and_line_endings(recorded, tool, tmp_path):
    if not shutil.which(tool[0]):
        pytest.skip(f"needs {tool[0]}")
    variant = recorded.tuned("constant_kernel", BLOCK=64)
    (tmp_path / "tuned.patch").write_bytes(variant.diff.encode())
    shutil.copy(variant.root / "launchers.py", tmp_path)
    subprocess.run([*tool, "tuned.patch"], cwd=tmp_path, check=True, capture_output=True)
    text = (tmp_path / "launchers.py").read_bytes().decode()
    assert text == apply_diff(variant.diff, variant.root)[0].text
    assert text.startswith("\ufeffimport torch\r\n") and text.count("\n") == text.count("\r\n")
    assert "    # The grid: größe / TILE.\r\n    programs = " in text
