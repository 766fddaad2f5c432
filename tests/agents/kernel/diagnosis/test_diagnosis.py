import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from places import WORKLOADS

from hyperloom.agents.kernel.diagnosis import describe, diagnose
from hyperloom.records.judging import BaseCase

SHAPES = WORKLOADS / "shapes.py"
KERNELS = ("tile_kernel", "best_kernel", "causal_kernel", "ragged_kernel", "centre_kernel")


@pytest.fixture(scope="module")
def recorded(new_project):
    project = new_project()
    shutil.copy(SHAPES, project.root / "kernels.py")
    with project.record("call_all()", *KERNELS) as recorded:
        yield recorded


def diagnosed(recorded, function, *replacements, **options):
    file = recorded.project.root / "kernels.py"
    overlay = {str(file): file.read_text().replace(*replacements)} if replacements else {}
    return diagnose(BaseCase(case=recorded.cases(function)[0]), overlay, recorded.workers, **options)


def test_a_matmul_has_its_textbook_figures(recorded):
    found = diagnosed(recorded, "tile_kernel", time_us=2.0)
    assert found.roofline.flops == {"16-bit": 2 * 128 * 256 * 192}
    assert found.roofline.bytes == 2 * (128 * 192 + 192 * 256 + 128 * 256)
    assert found.roofline.requested_bytes == 2 * (4 * 128 * 192 + 2 * 192 * 256 + 128 * 256)
    assert found.roofline.memory_us == pytest.approx(found.roofline.bytes / 8e6)
    assert found.roofline.bound == "memory"
    [footprint] = found.footprints
    assert (footprint.programs, footprint.warps, footprint.spills) == (8, 4, 0)
    assert [name[:6] for name in footprint.matrix_instructions] == ["v_mfma"]
    assert "12.6 MFLOP in 16-bit" in describe(found) and "1% of the time" in describe(found)


def test_loops_and_returns_that_differ_by_program_are_counted(recorded):
    with ThreadPoolExecutor(2) as pool:
        best, causal = pool.map(lambda name: diagnosed(recorded, name), ["best_kernel", "causal_kernel"])
    assert best.roofline.flops == {"16-bit": 2 * 128 * 256 * 192}  # 8 tiles over 3 programs.
    assert causal.roofline.flops == {"16-bit": (1 + 2 + 3 + 4) * 2 * 32**3}  # Two of six return at once.


def test_a_trip_count_from_memory_is_not_guessed(recorded):
    found = diagnosed(recorded, "ragged_kernel")
    assert (found.roofline.flops, found.roofline.compute_us, found.roofline.bound) == (None, None, None)
    assert "Dots: unknown" in describe(found) and "does not follow from the launch" in describe(found)


def test_rows_that_no_program_touches_are_not_counted(recorded):
    found = diagnosed(recorded, "centre_kernel")
    assert (found.roofline.bytes, found.roofline.flops) == (2 * 10 * 128 * 4, {})
    assert found.footprints[0].matrix_instructions == {}


@pytest.mark.parametrize(
    "store",
    [
        "tl.store(x_ptr + lanes, x)",
        "tl.atomic_add(out_ptr + lanes, x)",
        "ptrs = x_ptr + lanes\n    for _ in range(width):\n        tl.store(ptrs, x)\n        ptrs += 1",
    ],
)
def test_a_tensor_that_is_updated_in_place_crosses_the_bus_twice(recorded, store):
    old = "mean = tl.sum(x) / width"
    # So many loads that the tensors' sizes are the lower figure.
    busy = f"{old}\n    for step in range(999):\n        x += tl.load(x_ptr + step + lanes)"
    plain, updating = (
        diagnosed(recorded, "centre_kernel", old, new) for new in (busy, f"{busy}\n    {store}")
    )
    assert (plain.roofline.bytes, updating.roofline.bytes) == (2 * 1000 * 128 * 4, 3 * 1000 * 128 * 4)


def test_the_judge_knows_what_the_original_updates_in_place(project):
    old = "    tl.store(out_ptr + tl.program_id(0) * width + lanes, x - mean"
    project.write("kernels.py", SHAPES.read_text().replace(old, old.replace("out_ptr", "x_ptr")))
    with project.record("call_all()", "centre_kernel", "tile_kernel") as recorded:
        [updating], [plain] = (recorded.baseline(each).cases for each in ("centre_kernel", "tile_kernel"))
    assert (updating.updated_bytes, plain.updated_bytes) == (1000 * 128 * 4, 0)


def test_a_variant_is_diagnosed_in_place_of_the_original(recorded):
    found = diagnosed(recorded, "tile_kernel", "len(b), BLOCK=64", "64, BLOCK=64, num_warps=2")
    assert (found.roofline.flops, found.footprints[0].warps) == ({"16-bit": 2 * 128 * 256 * 64}, 2)


def test_a_broken_variant_says_why(recorded):
    found = diagnosed(recorded, "tile_kernel", "tl.dot(a, b, total)", "tl.dot(a, missing, total)")
    assert (found.roofline, found.footprints) == (None, ())
    assert "missing" in describe(found)
