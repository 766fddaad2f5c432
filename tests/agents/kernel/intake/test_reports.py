import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hyperloom.agents.kernel.intake import read_profile
from hyperloom.errors import InputError
from hyperloom.records.triage import Frame, Operand

TITLE = "# Toy - MI300X Standalone Analysis\n## Detailed Analysis\n"


def table(header, *rows):
    return (
        "\n".join([f"| {header} |", "|" + "---|" * (header.count("|") + 1), *(f"| {r} |" for r in rows)])
        + "\n"
    )


def times(profile):
    return {kernel.name: kernel.time_us for kernel in profile.kernels}


def test_the_current_dialect_keeps_all_that_a_backend_needs(report):
    profile = read_profile(report(("lib::norm", "lib/norm.py(62): norm", "_norm", 1.5)))
    (kernel,) = profile.kernels
    assert (kernel.name, kernel.operation, kernel.calls) == ("_norm", "lib::norm", 4)
    assert (kernel.time_us, kernel.share) == (1500, 0.125)
    assert kernel.launcher == Frame(path="lib/norm.py", line=62, function="norm")
    assert kernel.shapes == ((Operand(shape=(8, 64), dtype="bf16"), Operand(shape=(64,), dtype="fp32")),)
    notes = kernel.notes
    assert (notes.efficiency, notes.bound, notes.resolution) == (0.4, "memory", "Use wider loads.")
    assert (profile.vendor, profile.warnings) == ("amd", ())


@pytest.mark.parametrize(
    ("header", "row"),
    [
        (
            "Operation | Count | Time (ms) | % of Category | Efficiency (%)",
            "aten::mm (1x1) | 3 | 2.5 | 100 | 8",
        ),
        (
            "Operation | Kernel time (ms) | Count | Potential improvement (time, E2E %)",
            "`aten::mm` | 2.5 | 3 | ~1 ms",
        ),
        ("Operation | Trace 2 Time (ms) | Trace 1 Time (ms) | Count (T1/T2)", "aten::mm | 9 | 2.5 | 3 / 7"),
        ("Operation | Time (\u00b5s) | Count", "**aten::mm** | 2,500.0 | 3"),
        ("Operation | Time | Calls", "aten::mm | 2.5 ms | 3"),
    ],
)
def test_earlier_dialects(write, header, row):
    (kernel,) = read_profile(write("a.md", TITLE + table(header, row))).kernels
    assert (kernel.name, kernel.time_us, kernel.calls, kernel.share) == ("aten::mm", 2500, 3, None)
    assert kernel.operation_only


def test_the_fallback_dialect_has_no_operations(report):
    (kernel,) = read_profile(report(("\u2014", "\u2014", "void f<a*, b*>(c&)", 1))).kernels
    assert (kernel.name, kernel.operation) == ("void f<a*, b*>(c&)", None)


@pytest.mark.parametrize(
    ("cell", "launcher"),
    [
        *(
            (cell, None)
            for cell in ("Not found", "AITER (vendor)", "...", "A_0 > B_1", "no idea, see notes.py")
        ),
        ("a/b.py#L7", Frame(path="a/b.py", line=7)),
        ("a/b.py(7): <lambda>", Frame(path="a/b.py", line=7, function="<lambda>")),
        (
            "{'entry_point': 'a/b.py(7): f', 'wrappers': \"['c.py(1): g']\"}",
            Frame(path="a/b.py", line=7, function="f"),
        ),
    ],
)
def test_only_a_path_is_a_launcher(report, cell, launcher):
    assert read_profile(report(("op", cell, "k", 1))).kernels[0].launcher == launcher


@pytest.mark.parametrize(
    ("cell", "operands"),
    [
        ("(2,) long unsigned int<br>() fp32<br>(3,4)", [((2,), "uint64"), ((), "fp32"), ((3, 4), None)]),
        ("(2,3) BFloat16 (4,) i32", [((2, 3), "bf16"), ((4,), "int32")]),
        ("[[8, 5], [5, 2]]", [((8, 5), None), ((5, 2), None)]),
        ("(8,5) \u00d7 (5,2) bf16", [((8, 5), "bf16"), ((5, 2), "bf16")]),
    ],
)
def test_args(write, cell, operands):
    profile = read_profile(write("a.md", table("Operation | Args | Time (ms)", f"op | {cell} | 1")))
    assert [(each.shape, each.dtype) for each in profile.kernels[0].shapes[0]] == operands


def test_a_synthetic_operation_gives_the_uncut_name(report):
    row = ("hipModuleLaunchKernel->_long_name (Synthetic Op)", "Not found", "_long...", 1)
    assert times(read_profile(report(row))) == {"_long_name": 1000}


def test_a_row_of_several_kernels_is_timed_under_the_main_one(report):
    profile = read_profile(report(("op", "-", "Kernel 1: _quantize<br>Kernel 2: _big_gemm", 2)))
    assert times(profile) == {"_big_gemm": 2000, "_quantize": 0}
    assert profile.kernels[1].timed_with == "_big_gemm"
    assert "as one" in profile.warnings[0]


def test_the_tier_comes_from_the_section_or_marker_and_never_the_header(write):
    def rows(name):
        return table("Operation | Time (ms)", f"{name} | 1")

    text = f"""{TITLE}## Warnings\n{table("Operation | CoV | Time (ms)", "noisy | 2 | 1")}
### Compute Kernel Insights\n#### P1: Kernel fusion opportunities abound\n{rows("wanted")}
<!-- reasoning-candidate tier=fusion rank=1 -->\n#### P1: Chain\n{rows("marked")}
### Kernel Fusion Insights\n#### P2: Chain\n{rows("fused")}"""
    assert times(read_profile(write("a.md", text))) == {"wanted": 1000}


def test_a_summary_adds_only_what_the_details_lack(write):
    summary = table("Rank | Operation | Time (ms)", "1 | aten::mm [4,4] | 3", "2 | aten::add | 1")
    text = f"### Top Operations\n{summary}\n### 1. GEMM\n{table('Operation | Time (ms)', 'aten::mm | 3')}"
    assert times(read_profile(write("a.md", text))) == {"aten::mm": 3000, "aten::add": 1000}


def test_amd_hyperlooms_own_report_is_joined_from_its_three_parts(write):
    cut = "void lib::f<" + "x" * 108
    ranked = ["1 | lib::a | 900.0 | 60% | /x/wrong.cu", *["2 | lib::b | 300.0 | 20% | /x/b.cu"] * 2]
    card = "Operation | Time (us) | GPU% | %E2E | Count | Kernel Path (launcher)"
    text = f"""# Performance Analysis Report\n## Top Hot Kernels
{table("Rank | Operation | Time (us) | GPU% | Source File", *ranked)}
### P1: Other kernels
{table(card, "lib::a | 900.0 | 60% | 18 | 5 | a.py(1): f")}
### k001: lib::a (Other)\n\n**Data:** device kernel `{cut}`; duration 0.90 ms.\n"""
    profile = read_profile(write("a.md", text))
    assert times(profile) == {f"{cut}...": 900, "lib::b": 300}
    first = profile.kernels[0]
    assert (first.share, first.calls, first.launcher.path, first.given_path) == (0.6, 5, "a.py", None)
    assert "repeat of lib::b" in profile.warnings[0]


def test_analysis_json(write):
    member = {
        "kernel_name": ["_k"],
        "time_ms": 2,
        "count": 3,
        "pct_e2e": 10,
        "kernel_launcher_path": "a.py(1): f",
    }
    member |= {"args_shapes": [[8, 4], [4]], "args_datatypes": ["bf16", "float"]}
    task = {"operation": "lib::op", "resolution": "Tile it.", "members": [member, {"time_ms": None}, 7]}
    profile = read_profile(write("x.json", {"compute_optimizations": [task], "fusion_optimizations": [task]}))
    (kernel,) = profile.kernels
    assert (kernel.name, kernel.time_us, kernel.calls, kernel.notes.resolution) == ("_k", 2000, 3, "Tile it.")
    assert kernel.shapes == ((Operand(shape=(8, 4), dtype="bf16"), Operand(shape=(4,), dtype="fp32")),)
    assert [warning[:16] for warning in profile.warnings] == ["Dropped member 2", "Dropped member 3"]


@pytest.mark.parametrize("time", ["N/A", "1,5", "-3", "1e999", "3 hours", "1.2.3", "1-2"])
def test_each_dropped_row_is_named(report, time):
    profile = read_profile(report(("good", "-", "a", 1), ("bad", "-", "b", time)))
    assert times(profile) == {"a": 1000}
    assert "line 11 (bad)" in profile.warnings[0]


def test_a_missing_cell_or_a_stray_pipe_does_not_shift_the_columns(write):
    header = "Operation | Kernel Name | Time (ms) | Count | FLOPS/Byte | Efficiency | Bound"
    rows = ["op | short | 2.5 | 280.5 | 13% | compute", "op | long<1|2> | 1.5 | 7 | 3.5 | 13% | memory"]
    profile = read_profile(write("a.md", table(header, *rows)))
    assert [(k.name, k.time_us, k.calls) for k in profile.kernels] == [
        ("short", 2500, 0),
        ("long<1|2>", 1500, 7),
    ]
    assert len(profile.warnings) == 2


def test_rows_cut_off_from_their_table_are_named(write):
    text = table("Operation | Time (ms) | A | B", "a | 1 | 0 | 0") + "<!-- note -->\n| b | 2 | 0 | 0 |\n"
    assert "line 5" in read_profile(write("a.md", text)).warnings[0]


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.encode("cp1252"),
        lambda text: text.replace("\n", " \n     ").replace(" | ", "\u00a0 |  ").encode(),
        lambda text: text.replace("\n", "\n\n").encode(),
        lambda text: text.replace("|---|---|---|", "|:-:|", 1).encode(),
        lambda text: text.replace("Kernel Name | Time (ms)", "KERNEL  NAME | time (MS)").encode(),
        lambda text: f"![plot](data:image/png;base64,{'A' * 300_000})\n\n{text}".encode(),
    ],
)
def test_how_a_report_was_saved_changes_nothing(report, write, resave):
    original = report(("op", "a.py(1): f", "_k", 1), ("aten::mm", "\u2014", "\u2014", 2))
    assert read_profile(write("copy", resave(original.read_text("utf-8")))) == read_profile(original)


@pytest.mark.parametrize("ending", ["## Impact Summary\nSome.", "*Report generated by TraceLens*"])
def test_an_early_report_with_findings_and_no_table_says_so(write, ending):
    profile = read_profile(
        write("a.md", f"# Standalone Analysis\n### P1: Tune attention\nIt is slow.\n\n{ending}\n")
    )
    assert profile.kernels == ()
    assert "lists no operations" in profile.warnings[0]


def test_nothing_to_optimise_is_a_valid_report(write):
    text = "# Toy - Standalone Analysis\n## Compute Kernel Optimizations\nNo optimization opportunities.\n"
    assert read_profile(write("a.md", text)).kernels == ()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Shopping\n- milk\n", "not a report"),
        ("# TraceLens dry-run stub\n", "dry run"),
        ("# Toy - Standalone Analysis\n## Executive Summary\nThe GPU is", "truncated"),
        (TITLE + table("Operation | Time (ms)"), "header and no rows"),
        (TITLE + table("Operation | Time (ms) | Count", "a | 1 | 1") + "| b | 1", "inside a table row"),
        (TITLE + table("Operation | Time (ms)", "a | soon"), "no row could be read"),
        (TITLE + table("Operation | Time", "a | 5"), "no time column with a unit"),
    ],
)
def test_no_rows_is_never_silent(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_profile(write("a.md", text))


@settings(
    derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
@given(
    st.permutations(["Operation", "Kernel Name", "Time (us)", "Count", "Source Path", "Unheard Of"]),
    st.lists(st.tuples(st.sampled_from(["_a_", "b<c*, d*>", "e"]), st.integers(0, 10**9)), min_size=1),
)
def test_any_order_of_columns_gives_the_rows_sums(write, columns, rows):
    lines, expected = [], {}
    for name, time in rows:
        cells = {"Operation": "op", "Kernel Name": name, "Time (us)": f"{time:,}", "Source Path": "a/b.cu"}
        lines.append(" | ".join(cells.get(column, "2") for column in columns))
        expected[name] = expected.get(name, 0) + time
    profile = read_profile(write("a.md", table(" | ".join(columns), *lines)))
    assert times(profile) == expected
    assert sum(kernel.calls for kernel in profile.kernels) == 2 * len(rows)
    assert {kernel.given_path for kernel in profile.kernels} == {"a/b.cu"}
