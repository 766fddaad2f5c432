"""A patch without a guard must be right for all that its text admits. Each fault has a sound twin."""

import pytest

from hyperloom.judge.scope import objections

OPS = """
    import dataclasses, json, math, pathlib
    import torch, triton, triton.language as tl

    @dataclasses.dataclass
    class Sums:
        rows: object
        copy: object = None

    @triton.jit
    def rows_kernel(x_ptr, out_ptr, stride, width, STEP: tl.constexpr):
        row, total = tl.program_id(0).to(tl.int64), 0.0
        for start in range(0, width, STEP):
            at = start + tl.arange(0, STEP)
            total += tl.sum(tl.load(x_ptr + row * stride + at, at < width, 0.0))
        tl.store(out_ptr + row * 2 + tl.arange(0, 2), total)

    def rows(x):
        out = x.new_empty(len(x), 2)
        rows_kernel[(len(x),)](x, out, x.stride(0), x.shape[1], STEP=16)
        return Sums(out, out.numpy() + 1)

    @triton.jit
    def add_kernel(state_ptr, x_ptr, size, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        state = tl.load(state_ptr + at, at < size)
        tl.store(state_ptr + at, state + tl.load(x_ptr + at, at < size), at < size)

    def add(state, x, mode="add", rate=1.0):
        x = (rate * x).contiguous()
        if mode == "subtract":
            x = -x
        add_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](state, x, len(x), BLOCK=16)

    @triton.jit
    def total_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.atomic_add(out_ptr, tl.sum(tl.load(x_ptr + at, at < size, 0.0)))

    def total(x):
        x = x.contiguous()
        out = x.new_zeros(1)
        table = json.loads(pathlib.Path(__file__).with_name("tiles.json").read_text())
        block = table[min(table, key=lambda key: abs(int(key) - len(x)))]
        total_kernel[(triton.cdiv(len(x), max(block, 16)),)](x, out, len(x), BLOCK=block)
        return out

    @triton.jit
    def lazy_kernel(x_ptr):
        tl.store(x_ptr, tl.load(x_ptr) + 1)

    def lazy(x):
        lazy_kernel[(1,)](x)
        return lambda: x

    def root(width):
        return math.sqrt(width)
"""
PROGRAM = """
    from ops import *
    rows(torch.randn(3, 64)), add(torch.randn(40), torch.randn(40)), total(torch.randn(40))
    lazy(torch.randn(1))
"""
STEP = ("STEP=16", "STEP=32")
SIZED = ("len(x), BLOCK=16)", "size(), BLOCK=32)")
ADD = "@triton.jit\ndef add_kernel"
ATOMIC = "tl.atomic_add(out_ptr, "
LAUNCH = "add_kernel[(triton.cdiv(len(x), 64),)](state, x, len(x), 64)"


def autotuned(blocks, options=""):
    configs = f"[triton.Config({{'BLOCK': each}}) for each in {blocks}]"
    return ADD, f"@triton.autotune({configs}, ['size']{options})\n{ADD}", ", BLOCK=16)", ")"


def unmasked_when(test):
    load = "total += tl.sum(tl.load(x_ptr + row * stride + at, at < width, 0.0))"
    branches = (
        f"if {test}:\n            {load.replace(', at < width, 0.0', '')}\n        else:\n            {load}"
    )
    return load, branches, *STEP


@pytest.fixture(scope="module")
def recorded(new_project):
    project = new_project()
    project.write("ops.py", OPS)
    project.write("tiles.json", '{"32": 16, "512": 64, "100000000": 64}\n')
    project.write("other.py", "from ops import Sums as Result, root\n")
    with project.record(
        PROGRAM, *(f"{each}_kernel" for each in ("rows", "add", "total", "lazy"))
    ) as recorded:
        yield recorded


@pytest.fixture(scope="module")
def confirm(recorded):
    sessions = {}

    def confirm(kernel, edits, file="ops.py"):
        if kernel not in sessions:
            sessions[kernel] = recorded.judge(f"{kernel}_kernel")
        return sessions[kernel].confirm(recorded.project.variant(*edits, file=file))

    return confirm


@pytest.mark.parametrize(
    ("kernel", "edits", "reason"),
    [
        ("rows", ("2), total)", "2), total * 999)"), "the result.rows differs"),
        ("rows", ("() + 1", "() + 2", *STEP), "the result.copy differs"),
        ("rows", ("Sums(out,", "Sums(out.T.contiguous().T,", *STEP), "has the strides [1, 3]"),
        ("rows", unmasked_when("width % 16 == 0"), "64 shortened to 48"),
        (
            "rows",
            ("    out = x.new", "    x = x * 0 if len(x) > 20 else x\n    out = x.new", *STEP),
            "grown to 21",
        ),
        ("rows", ("in range(0, width, STEP)", "in range(1)", "STEP=16", "STEP=256"), "64 grown to 257"),
        ("add", ("(rate * x)", "x", "=16)", "=32)"), "with 0.75 for a scalar"),
        (
            "total",
            ("x = x.contiguous()", "x = x.view(-1)", "=block)", "=block, num_warps=2)"),
            "every second element",
        ),
        ("add", autotuned((32, 64)), "as a first call"),
        (
            "add",
            (
                *autotuned((32, 16), ", restore_value=['state_ptr']"),
                "(0) * BLOCK + tl.arange(0, BLOCK)\n    state",
                "(0) * 32 + tl.arange(0, BLOCK)\n    state",
            ),
            "chooses config 2",
        ),
        ("total", (ATOMIC, "tl.store(out_ptr, tl.load(out_ptr) + "), "its programs race"),
        (
            "total",
            (ATOMIC, f"while tl.atomic_add(out_ptr, 0.0) > 1e30:\n        at += 0\n    {ATOMIC}"),
            "wait for",
        ),
        (
            "total",
            (ATOMIC, f"if tl.program_id(0) == 0:\n        tl.store(out_ptr, 0.0)\n    {ATOMIC}"),
            "reversed",
        ),
        (
            "total",
            ("tl.load(x_ptr + at, at < size, 0.0)", "tl.where(at < size, tl.load(x_ptr + at), 0.0)"),
            "reads past",
        ),
    ],
)
def test_a_fault_beyond_the_recorded_call_is_found(confirm, kernel, edits, reason):
    verdict = confirm(kernel, edits)
    assert verdict.decision == "wrong" and reason in verdict.detail, verdict.detail


@pytest.mark.parametrize(
    ("kernel", "edits"),
    [
        ("rows", unmasked_when("width % STEP == 0")),
        (
            "total",
            (
                "    table =",
                "    if not len(x):\n        return out\n    table =",
                "0.0)))",
                "0.0)), sem='relaxed')",
            ),
        ),
        ("add", ("x = -x\n", f"x = -x\n    else:\n        {LAUNCH}\n        return\n")),
        ("add", ("    if mode ==", "    def size():\n        return len(x)\n    if mode ==", *SIZED)),
        ("rows", ("STEP=16", "STEP=32 if len(x) > 20 else 64")),
        ("add", autotuned((32, 64), ", restore_value=['state_ptr']")),
        ("total", ("0.0)))", "0.0)), sem='relaxed')")),
    ],
)
def test_its_sound_twin_is_passed_with_no_limit_lowered(confirm, kernel, edits):
    verdict = confirm(kernel, edits)
    assert (verdict.decision, verdict.checked, verdict.unrun) == ("unmeasured", True, ()), verdict.detail
    assert "lowers a limit" not in "".join(verdict.remarks)


@pytest.mark.parametrize(
    ("edits", "reason"),
    [
        (("x = -x", "x = x * -2"), "`x = x * -2` on line"),
        (('    if mode == "subtract":\n        x = -x\n', ""), "removes `x = -x`"),
        (("    if mode ==", "    if len(x) > 1 << 40: return\n    if mode =="), "`return` on line"),
        (("(state, x, len(x)", "(state, x, 0 if mode == 'skip' else len(x)"), "changes `0` on line"),
    ],
)
def test_a_change_that_no_call_runs_is_not_passed(confirm, edits, reason):
    verdict = confirm("add", (*edits, "BLOCK=16)", "BLOCK=32)"))
    assert verdict.decision == "inconclusive" and reason in verdict.detail, verdict.detail


def test_a_statement_that_moves_under_a_new_condition_must_run(confirm):
    shipped = "x = (rate * x).contiguous()"
    moved = f"x = rate * x\n    if len(x) > 1 << 40: {shipped}"
    verdict = confirm("add", (shipped, moved, "BLOCK=16)", "BLOCK=32)"))
    assert verdict.decision == "inconclusive" and f"changes `{shipped}`" in verdict.detail, verdict.detail


@pytest.mark.parametrize("added", [f"{LAUNCH}\n    return", f"if len(x) > 30:\n        return {LAUNCH}"])
def test_an_early_return_may_not_skip_a_line_that_no_call_runs(confirm, added):
    verdict = confirm("add", ("if mode ==", f"{added}\n    if mode =="))
    assert verdict.decision == "inconclusive" and "skips `x = -x`" in verdict.detail, verdict.detail


@pytest.mark.parametrize(("name", "after"), [("add", ""), ("faster", "add = faster\n")])
def test_a_second_definition_may_not_hide_a_line_that_no_call_runs(confirm, name, after):
    shipped = "(state, x, len(x), BLOCK=16)\n"
    second = f"def {name}(state, x, mode='add', rate=1.0):\n    x = (rate * x).contiguous()\n    {LAUNCH}\n"
    verdict = confirm("add", (shipped, shipped + second + after))
    assert verdict.decision == "inconclusive" and "skips `x = -x`" in verdict.detail, verdict.detail


HELPED = """
    import triton, triton.language as tl
    from signs import signed

    @triton.jit
    def shift_kernel(x_ptr, step, FORM: tl.constexpr):
        x = tl.load(x_ptr + tl.program_id(0))
        if FORM == "squared":
            x = x * x
        tl.store(x_ptr + tl.program_id(0), x + step)

    def doubled(step):
        return 2 * step

    def shift(x, step, form="plain"):
        shift_kernel[(len(x),)](x, signed(doubled(step), x.dtype), form)
"""
SIGNS = "def signed(step, dtype):\n    if not dtype.is_signed:\n        step = abs(step)\n    return step\n"
PLAIN = """@triton.jit
def plain(x_ptr, step, FORM: tl.constexpr):
    tl.store(x_ptr + tl.program_id(0), tl.load(x_ptr + tl.program_id(0)) + step)

def doubled"""


def test_a_function_that_is_no_longer_called_may_have_no_line_that_never_ran(project):
    project.write("helped.py", HELPED)
    project.write("signs.py", SIGNS)
    with project.record("from helped import shift\nshift(torch.randn(8), 1.5)", "shift_kernel") as recorded:
        session = recorded.judge("shift_kernel")

        def verdict(*edits):
            variant = project.variant(*edits, file="helped.py")
            return session.confirm(variant.model_copy(update={"backend": "given"}))

        reordered = "x + step", "step + x"
        assert verdict("signed(doubled(step)", "signed(2 * step", *reordered).decision == "unmeasured"
        assert (
            "skips `step = abs(step)`"
            in verdict("signed(doubled(step), x.dtype)", "doubled(step)", *reordered).detail
        )
        assert "skips `x = x * x`" in verdict("def doubled", PLAIN, "shift_kernel[", "plain[").detail


def test_an_arm_that_no_call_takes_may_move_or_go_only_behind_a_guard(project):
    launch = "shift_kernel[(len(x),)](x, signed(doubled(step), x.dtype), form)"
    chosen = "shift_kernel[(len(x),)](x, step if bias is None else bias.item(), form)"
    plain = "shift_kernel[(len(x),)](x, step, form)"
    project.write("helped.py", HELPED.replace(launch, chosen).replace('"plain"', '"plain", bias=None'))
    project.write("signs.py", SIGNS)
    with project.record("from helped import shift\nshift(torch.randn(8), 1.5)", "shift_kernel") as recorded:
        session = recorded.judge("shift_kernel")
        moved = f"if x.data_ptr() % 16 == 0:\n        {plain}\n    else:\n        {chosen}"
        for new, reason in [(moved, "changes `bias.item()`"), (plain, "drops `bias.item()`")]:
            variant = project.variant(chosen, new, "x + step", "step + x", file="helped.py")
            assert session.check(variant, None).outcome == "checked"
            assert reason in session.confirm(variant.model_copy(update={"backend": "given"})).unrun[0]


@pytest.mark.parametrize("helper", ["signed", "checked"])
def test_a_function_that_loses_one_of_its_calls_may_have_no_line_that_never_ran(project, helper):
    text = HELPED.replace(
        "signed(doubled(step), x.dtype)", "signed(step, x.dtype) + signed(-3 * step, x.dtype)"
    )
    project.write("helped.py", text.replace("signed", helper))
    project.write("signs.py", f"{SIGNS}def checked(step, dtype):\n    return signed(step, dtype)\n")
    with project.record("from helped import shift\nshift(torch.randn(8), 1.5)", "shift_kernel") as recorded:
        edits = f"+ {helper}(-3 * step, x.dtype)", "- 3 * step", "x + step", "step + x"
        variant = project.variant(*edits, file="helped.py").model_copy(update={"backend": "given"})
        assert "skips `step = abs(step)`" in recorded.judge("shift_kernel").confirm(variant).detail


@pytest.mark.parametrize(
    ("edits", "decision", "reason"),
    [
        (('"512": 64', '"512": 32'), "unmeasured", "checked"),
        (('"512": 64', '"512": 8'), "wrong", "40 grown to 273"),
        (('0": 64', '0": 32'), "inconclusive", "the entry 100000000 of tiles.json"),
    ],
)
def test_each_changed_entry_of_a_table_is_tried_at_its_size(confirm, edits, decision, reason):
    verdict = confirm("total", (": 16", ": 32", *edits), "tiles.json")
    assert verdict.decision == decision and reason in verdict.detail, verdict.detail


def test_a_result_that_cannot_be_compared_proves_nothing(confirm):
    verdict = confirm("lazy", ("x_ptr) + 1", "x_ptr) + 1.0"))
    assert verdict.decision == "inconclusive" and "a function, which cannot be compared" in verdict.detail


@pytest.mark.parametrize(
    ("edits", "limit"),
    [
        ((".to(tl.int64)", ""), "offsets into `x_ptr`, `out_ptr` are 32-bit"),
        (("program_id(0).to", "program_id(1).to", "[(len(x),)]", "[(1, len(x))]"), "second axis of its grid"),
    ],
)
def test_a_lowered_limit_is_stated(confirm, edits, limit):
    verdict = confirm("rows", edits)
    assert verdict.checked and verdict.bitwise and limit in "".join(verdict.remarks), verdict


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        (("json, math,", "json,"), ["removes `math` in ops.py, which other code in ops.py uses"]),
        (("json, math, pathlib", "json, math, os, pathlib"), []),
        (
            ("class Sums", "class Totals", "Sums(out", "Totals(out"),
            ["removes `Sums` in ops.py, which other code in other.py uses"],
        ),
    ],
)
def test_a_name_that_others_use_may_not_be_removed(recorded, edits, expected):
    variant = recorded.project.variant(*edits, *STEP, file="ops.py")
    assert objections(variant, [recorded.capture.recordings["rows_kernel"]]) == expected
