"""Each rewrite, compiled for the target and compared with the original in the interpreter."""

import ast
import contextlib
import dataclasses
import shutil
from pathlib import Path

import pytest
from places import WORKLOADS

from hyperloom.agents.kernel.backends.tune.rewrites import rewrites_for
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import Subject
from hyperloom.parsing.launch_site import find_launch
from hyperloom.parsing.python import function_at
from hyperloom.patches.diff import apply_diff
from hyperloom.targets import target_named

KERNELS = [
    *("square", "quantise", "blend", "matmul", "prefix"),
    *("attend", "scaled", "blocked", "routed", "hidden_id", "locking"),
]
PROGRAM = """
    from rewritable import *

    def mxfp8(rows):
        return torch.randn(rows, 256).to(torch.float8_e4m3fn), torch.randint(124, 130, (rows, 8)).byte()

    square(torch.randn(7, 27))
    quantise(torch.randn(11, 27).bfloat16())
    blend(torch.randn(3, 7, 21), torch.randn(3, 7))
    matmul(torch.randn(67, 75), torch.randn(75, 48))
    prefix(torch.randn(45))
    attend(torch.randn(45, 16), torch.randn(45, 16))
    scaled(*mxfp8(70), *mxfp8(32))
    # The product of these two scales is too small for their own dtype.
    a_scales, b_scales = ((torch.rand(rows, 3) + 1).half() * 1e-4 for rows in (21, 4))
    blocked(torch.randn(21, 48) * 1e4, a_scales, torch.randn(128, 48) * 1e4, b_scales, 32)
    routed(torch.randn(8, 27), torch.tensor([3, 5]), {"ROWS": 4, "COLUMNS": 16})
    hidden_id(torch.randn(5))
    locking(torch.randn(5))
"""


def record(new_project, target, kernels):
    project = new_project()
    for name in ("rewritable.py", "elsewhere.py"):
        shutil.copy(WORKLOADS / name, project.root)
    return contextlib.closing(project.record(PROGRAM, *(f"{each}_kernel" for each in kernels), target=target))


@pytest.fixture(scope="module")
def recorded(new_project):
    with record(new_project, "MI355X", KERNELS) as recorded:
        yield recorded


def offered(recorded, kernel):
    [case] = recorded.cases(f"{kernel}_kernel")
    return {each.knob.name for each in recorded.form(f"{kernel}_kernel").rewrites(case)}


def require_checked(recorded, kernel, **changes):
    verdict = recorded.judge(f"{kernel}_kernel").confirm(recorded.tuned(f"{kernel}_kernel", **changes))
    assert (verdict.decision, verdict.checked) == ("unmeasured", True), verdict.detail


def test_a_loop_that_widens_its_index_is_peeled(new_project):
    project = new_project()
    shutil.copy(WORKLOADS / "elsewhere.py", project.root)
    source = (WORKLOADS / "rewritable.py").read_text()
    assert "seen = start + tl" in source
    (project.root / "rewritable.py").write_text(
        source.replace("seen = start + tl", "seen = start.to(tl.int64) + tl")
    )
    program = "from rewritable import *; prefix(torch.randn(45))"
    with contextlib.closing(project.record(program, "prefix_kernel", target="H100")) as recorded:
        require_checked(recorded, "prefix", PEEL=1, STEP=8)


@pytest.mark.parametrize(
    ("kernel", "changes"),
    [
        ("square", {"WIDEN_0": 4, "num_warps": 1}),
        ("square", {"ROW_PARTS": 4}),
        ("quantise", {"WIDEN_0": 8, "UNMASK": 1, "BYPASS_L1": 1}),
        ("quantise", {"FOLD_0": 4}),
        ("blend", {"WIDEN_0": 2}),
        ("blend", {"WIDEN_1": 4, "BAND": 2, "UNROLL": 2}),
        ("blend", {"FOLD_1": 4, "UNMASK": 1}),
        ("matmul", {"SPLIT_K": 4, "ACCUMULATE": 1, "LOOP_STAGES": 3}),
        ("matmul", {"BAND": 2, "UNMASK": 1, "waves_per_eu": 2, "matrix_instr_nonkdim": 16}),
        ("matmul", {"BY_XCD": 1, "FOLD_0": 2}),
        ("prefix", {"REVERSE_0": 1, "STEP": 8}),
        ("prefix", {"PEEL": 1, "STEP": 8}),
        ("prefix", {"PEEL": 1, "STEP": 32, "FOLD_0": 2, "LOOP_STAGES": 3}),
        ("matmul", {"PEEL": 1, "UNMASK": 1}),
        ("prefix", {"PER_UNIT": 1, "ROWS": 32}),
        ("attend", {"EXP2": 1}),
        ("attend", {"EXP2": 1, "PEEL": 1, "STEP": 16}),
        ("scaled", {"ACCUMULATE": 1, "SPLIT_K": 4}),
        ("blocked", {"ONE_SCALE": 1}),
        ("blocked", {"ONE_SCALE": 1, "COLUMNS": 16, "UNMASK": 1}),
        ("blocked", {"ONE_SCALE": 1, "COLUMNS": 64}),
        ("routed", {"COLUMNS": 8}),
    ],
    ids=lambda each: "+".join(each) if isinstance(each, dict) else each,
)
def test_a_rewritten_kernel_agrees_with_the_shipped_one(recorded, kernel, changes):
    require_checked(recorded, kernel, **changes)


def test_split_k_adds_the_parts_of_a_16_bit_output_in_fp32(project):
    for name in ("rewritable.py", "elsewhere.py"):
        shutil.copy(WORKLOADS / name, project.root)
    # The first and the last part cancel, and in bf16 either would swallow the parts between them.
    program = """
        from rewritable import *
        a, b = torch.randn(32, 256), torch.randn(256, 32)
        a[:, 0], a[:, -1], b[0], b[-1] = 64, -64, 64, 64
        matmul(a.bfloat16(), b.bfloat16())
    """
    with contextlib.closing(project.record(program, "matmul_kernel")) as recorded:
        variant, judge = recorded.tuned("matmul_kernel", SPLIT_K=4), recorded.judge("matmul_kernel")
        assert judge.confirm(variant).checked
        in_bf16 = variant.diff.replace("(c, dtype=torch.float32)", "(c)")
        assert judge.confirm(variant.model_copy(update={"diff": in_bf16})).decision == "wrong"


def test_a_persistent_grid_covers_more_programs_than_it_launches(recorded):
    small = dataclasses.replace(target_named("MI355X"), compute_units=2)
    verdict = recorded.judge("quantise_kernel").confirm(recorded.tuned("quantise_kernel", small, PER_UNIT=2))
    assert (verdict.decision, verdict.checked) == ("unmeasured", True), verdict.detail


def test_a_scaled_product_becomes_a_plain_one_only_where_the_gpu_has_none(recorded, new_project):
    assert not offered(recorded, "scaled") & {"PLAIN_DOT", "EVICT_FIRST"}
    with record(new_project, "H100", ["scaled"]) as hopper:
        require_checked(hopper, "scaled", PLAIN_DOT=1, DEPTH=32, EVICT_FIRST=1)
        knobs = {knob.name for knob in hopper.form("scaled_kernel").knobs}
        assert knobs == {"DEPTH", "num_warps", "num_stages"} and "BY_XCD" not in offered(hopper, "scaled")


def test_each_exp_of_a_softmax_takes_its_difference_before_the_factor(recorded):
    diff = recorded.tuned("attend_kernel", EXP2=1).diff
    for difference in ("scores - new_top[:, None]", "top - new_top"):
        assert f"tl.exp2(({difference}) * 1.4426950408889634)" in diff


@pytest.mark.parametrize(
    ("columns", "old", "new"),
    [(64, 'args["block"] % args["COLUMNS"] == 0', "True"), (32, "None].to(tl.float32)", "None]")],
    ids=["a tile over two blocks", "scales multiplied in 16 bits"],
)
def test_one_scale_would_be_wrong_without_its_precautions(recorded, columns, old, new):
    variant = recorded.tuned("blocked_kernel", ONE_SCALE=1, COLUMNS=columns)
    careless = variant.model_copy(update={"diff": variant.diff.replace(old, new)})
    assert recorded.judge("blocked_kernel").confirm(careless).decision == "wrong"


def test_a_patch_keeps_the_shipped_kernel_and_copies_its_comments(recorded):
    variant = recorded.tuned("quantise_kernel", WIDEN_0=8)
    [patched] = apply_diff(variant.diff, variant.root)
    shipped = patched.path.read_text()
    assert shipped[: shipped.index("def quantise(")] in patched.text
    for comment in ("# The scale is never zero.", "= True,  # Rows past 2**31.", "One group to a program."):
        assert patched.text.count(comment) == 2


def test_a_guard_names_the_kernel_where_the_launcher_chooses_among_several(recorded):
    assert "kernel is not blend_kernel" in recorded.tuned("blend_kernel", num_warps=8).diff


def test_a_callers_config_is_free_except_where_data_was_laid_out_for_it(recorded):
    form, [case] = recorded.form("routed_kernel"), recorded.cases("routed_kernel")
    assert [knob.name for knob in form.knobs if knob.is_tile] == ["COLUMNS"]
    assert '[["ROWS", 4], ["COLUMNS", 16]]' in recorded.tuned_on(case, form, COLUMNS=8).diff


@pytest.mark.parametrize("kernel", ["hidden_id", "locking"])
def test_programs_keep_their_numbers_where_a_helper_or_a_lock_relies_on_them(recorded, kernel):
    assert offered(recorded, kernel) == set()


@pytest.mark.parametrize(
    ("kernel", "rewrite", "old", "new"),
    [
        ("quantise", "WIDEN_0", "if IS_LONG:", "if row > 3:"),
        ("quantise", "WIDEN_0", "scale_ptr + row", "scale_ptr"),
        ("quantise", "WIDEN_0", "tl.abs(x)", "tl.cumsum(x)"),
        ("quantise", "WIDEN_0", "x / scale", "x / x.shape[0]"),
        ("quantise", "WIDEN_0", "return x * 0.5", "return tl.sum(x)"),
        ("blend", "WIDEN_1", "range(0, width,", "range(0, head,"),
        ("blend", "WIDEN_1", "1.0 if weight", "tl.load(x_ptr + row) if weight"),
        (
            "blend",
            "LOOP_STAGES",
            "        total +=",
            "        tl.store(x_ptr + start, 0.0)\n        total +=",
        ),
        ("square", "ROW_PARTS", "x * x", "x * tl.sum(x)"),
        ("square", "ROW_PARTS", "out_ptr + at, x * x", "x_ptr + at, x / tl.load(x_ptr)"),
        (
            "square",
            "ROW_PARTS",
            "tl.store(out_ptr + at, x * x",
            "tl.atomic_add(out_ptr, 1.0); tl.store(out_ptr + at, x",
        ),
        ("square", "UNMASK", "columns = tl.arange", "columns = 1 + tl.arange"),
        ("matmul", "SPLIT_K", "total * factor", "total + factor"),
        ("matmul", "SPLIT_K", "total * factor", "tl.maximum(total, 0.0)"),
        ("matmul", "SPLIT_K", "total += tl.dot(a, b)", "total = total * 0.5 + tl.dot(a, b)"),
        ("matmul", "SPLIT_K", "a_ptrs += DEPTH\n", "a_ptrs += DEPTH * k\n"),
        (
            "matmul",
            "SPLIT_K",
            "dtype=tl.float32)\n    for k in range(0, tl",
            "dtype=tl.float32) + 1\n    for k in range(0, tl",
        ),
        ("matmul", "SPLIT_K", "c = a.new_empty(M, N)", "c = b.workspace"),
        ("matmul", "SPLIT_K", "c = a.new_empty(M, N)", "c = a.new_empty(M, N); c.fill_(1)"),
        ("matmul", "ACCUMULATE", "total += tl.dot(a, b)", "total += tl.dot(a, b) * 2"),
        ("prefix", "PEEL", "seen = start + tl", "seen = size - start + tl"),
        ("prefix", "PEEL", "seen = start + tl", "seen = start % 32 + tl"),
        ("prefix", "PEEL", "seen = start + tl", "seen = start + tl.load(x_ptr).to(tl.int32) + tl"),
        ("prefix", "PEEL", "x = tl.load(x_ptr + seen,", "seen += 1; x = tl.load(x_ptr + seen,"),
        ("prefix", "PEEL", "(tl.program_id(0) + 1) * ROWS, STEP)", "-size, -STEP)"),
        ("attend", "EXP2", "tl.maximum(top, tl.max(scores, 1))", "top + 1"),
        ("attend", "EXP2", "- new_top", "+ new_top"),
        ("blocked", "ONE_SCALE", "columns = (tl.program_id(1)", "columns = (8 + tl.program_id(1)"),
        ("blocked", "ONE_SCALE", "columns = (tl.program_id(1)", "columns = (tl.arange(0, COLUMNS)"),
        ("blocked", "ONE_SCALE", "columns // block", "columns // turn"),
        ("blocked", "ONE_SCALE", "summed, (rows", "summed / tl.sum(of_columns), (rows"),
        ("blocked", "ONE_SCALE", "summed, (rows", "summed / of_columns.shape[0], (rows"),
        ("prefix", "REVERSE_0", "(tl.program_id(0) + 1) * ROWS", "size"),
    ],
)
def test_a_rewrite_declines_what_it_would_break(recorded, kernel, rewrite, old, new):
    [case] = recorded.cases(f"{kernel}_kernel")
    launch = case.launch

    def names(replacement):
        def read(path):
            return Path(path).read_text().replace(old, replacement)

        def find(defined):
            return function_at(
                ast.parse(read(defined.path)), defined.function, defined.line + 2 * is_own(defined)
            )

        def is_own(defined):
            return defined == launch.kernel

        line = case.site.line + (replacement.count("\n") - old.count("\n")) * (
            case.site.path == launch.kernel.path
        )
        site = find_launch(ast.parse(read(case.site.path)), case.site.function, line, launch.parameters)
        helpers, target = tuple(map(find, launch.helpers)), target_named("MI355X")
        subject = Subject(
            find(launch.kernel), read(launch.kernel.path), helpers, site, launch, frozenset(), target
        )
        return {each.knob.name for each in rewrites_for(subject)}

    assert rewrite in names(old) and rewrite not in names(new)
