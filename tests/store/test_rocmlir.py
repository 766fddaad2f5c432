import json

import pytest

from hyperloom.errors import InputError
from hyperloom.store.rocmlir import problem_key, read_rows

GEMM = "-t f16 -out_datatype f16 -transA false -transB true -g 1 -m 96 -n 640 -k 333"
CONV = (
    "-F 1 -f GNC01 -I NGC01 -O NGC01 -n 4 -c 8 -H 9 -W 9 -k 16 -y 3 -x 3 -p 0 -q 0 -u 1 -v 1 -l 1 -j 1 -g 1"
)
CHAIN = "-t f32 -transA false -transB false -transC false -transO false -g 1 -m 9 -n 5 -k 4 -gemmO 6"
ATTENTION = (
    "-t bf16 -transQ false -causal true -g 2 -seq_len_q 1 -seq_len_k 512 -head_dim_qk 64 -head_dim_v 64"
)
YES, NO = " -supportsSplitK true", " -supportsSplitK false"
FILE = f"""\
# arch\tnumCUs\tnumChiplets\ttestVector\tperfConfig\tTFlops\ttuningSpace
gfx950:sramecc+:xnack-\t256\t8\t{GEMM}{YES}\tv4:64,64,8,4\t101.50\tquick
gfx950:sramecc+:xnack-\t256\t8\t{GEMM}{NO}\tv4:32,32,8,1\t9e1\tquick
# arch\tnumCUs\ttestVector\tperfConfig\tTFlops
gfx942\t304\tconvfp16 {CONV}{YES}\tgemm:mPerBlock=64,nPerBlock=32\tnan
gfx942\t80\tconvfp16 {CONV}{YES}\tgemm:mPerBlock=16,nPerBlock=32\t3.0
# arch\ttestVector\tperfConfig
amdgcn-amd-amdhsa:gfx908\t{CHAIN} -future  'x";--{NO}\tattn:v1:32,32
gfx942\t{ATTENTION}\tattn:v2:64,64
"""


def test_a_file_comes_back_byte_for_byte_however_often_it_is_imported(tunings, tmp_path):
    (tmp_path / "in.tsv").write_text(FILE)
    assert "6 new, 0 in place" in tunings("import", "in.tsv").stdout
    assert "0 new, 6 in place" in tunings("import", "in.tsv").stdout
    assert tunings("export", "--format", "rocmlir").stdout == FILE
    listed = json.loads(tunings("list", "--json").stdout)["tunings"]
    assert [each["kernel"] for each in listed] == ["gemm", "gemm", "conv", "conv", "gemm+gemm", "attention"]
    assert [(each["key"], each["arguments"]) for each in listed[:2]] == [
        (GEMM + YES, GEMM),
        (GEMM + NO, GEMM),
    ]
    assert f"rocMLIR conv on gfx942, 80 CUs\n  convfp16 {CONV}{YES}\n" in tunings("list").stdout


def test_a_row_without_the_suffix_replaces_its_full_form_and_not_its_twin(database):
    text = f"gfx942\t{GEMM}{YES}\tfirst\ngfx942\t{GEMM}{NO}\ttwin\ngfx942\t{GEMM}\tlater"
    assert database.add(read_rows(text, "")) == 2
    assert [(problem_key(row), row.config) for row in database.everything()] == [
        (GEMM + NO, "twin"),
        (GEMM + YES, "later"),
    ]


@pytest.mark.parametrize(
    ("arch", "problem", "suffix"),
    [
        ("gfx90a:xnack-", GEMM, YES),
        ("gfx906", CHAIN, NO),
        ("gfx1030", CHAIN, NO),
        ("gfx1100", CHAIN, YES),
        ("gfx1100", GEMM, NO),
        ("gfx942", ATTENTION, NO),
        ("gfx950", ATTENTION, YES),
        ("gfx1201", ATTENTION, YES),
        ("gfx942", "-t bf16 -out_datatype f32 -m 1 -n 1 -k 1", YES),
        ("gfx942", "-t f32 -out_datatype bf16 -m 1 -n 1 -k 1", NO),
        ("gfx950", "-t i8 -m 1 -n 1 -k 1", NO),
        ("gfx950", "-t fp8 -m 1 -n 1 -k 1", YES),
        ("gfx950", "-t f4E2M1FN -m 1 -n 1 -k 1", YES),
        ("gfx950", f"{GEMM} -inputFusions=relu -outputFusions=add", YES),
        ("gfx950", f"{GEMM} -outputFusions=add,relu", NO),
        ("gfx1100", f"conv {CONV} -m conv -t 1", YES),
        ("gfx942", f"convbfp16 {CONV}", NO),
        ("gfx950", f"convbfp16 {CONV}", YES),
        ("gfx950", f"convint8 {CONV}", NO),
        ("gfx942", f"convbf8_fp8 {CONV}", YES),
    ],
)
def test_a_missing_suffix_is_inferred(arch, problem, suffix):
    [row] = read_rows(f"{arch}\t{problem}\tv4:1", "")
    assert problem_key(row) == problem + suffix


def test_what_a_spreadsheet_on_windows_saves_reads_the_same(tunings, tmp_path):
    rows = [[f'"{cell}"' if "," in cell else cell for cell in line.split("\t")] for line in FILE.splitlines()]
    text = "\r\n\t\t\r\n".join("\t".join(row + [""] * (9 - len(row))) for row in rows)
    (tmp_path / "in.txt").write_text(text.replace("# arch", "arch"), encoding="utf-16")
    tunings("import", "in.txt")
    assert tunings("export", "--format", "rocmlir").stdout == FILE


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"gfx942 {GEMM} v4:1", "between tabs"),
        (f"gfx942\t304\t{GEMM}", "no perfConfig"),
        (f"gfx942\t304\t8\t{GEMM}", "no perfConfig"),
        (f"gfx942\t304\t8\t{GEMM}\t\t1.5", "no perfConfig"),
        (f"gfx942\t304.0\t{GEMM}\tv4:1", "number of CUs"),
        (f"MI300X\t{GEMM}\tv4:1", "not an architecture"),
        ("gfx942\t-t f16 -m 4\tv4:1", "not a gemm"),
        ("gfx942\t\tv4:1", "not a gemm"),
        (f"gfx942\t{GEMM} -supportsSplitK True\tv4:1", "true or false"),
        (f"gfx942\t{GEMM} -supportsSplitK=true\tv4:1", "true or false"),
        (f"gfx942\t{GEMM}{YES} -g 1\tv4:1", "last in the problem"),
        (f"gfx942\t{GEMM}\tv4:\x1b[2J", "printable ASCII"),
        (f'gfx942\t{GEMM}\t"v4:1,2', "split into fields"),
        pytest.param(f"gfx942\t{GEMM}\t{'1' * 70_000}", "limit", id="long"),
    ],
)
def test_a_bad_row_is_named(line, cause):
    with pytest.raises(InputError, match=f"in.tsv, line 10: .*{cause}"):
        read_rows(FILE + line, "in.tsv")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["import", "cut.tsv"], "line 10"),
        (["import", "empty.tsv"], "no tuning rows"),
        (["import", "tunings.sqlite"], "takes a rocMLIR TSV"),
        (["import", "absent.tsv"], "No such file"),
        (["import", "good.tsv", "--runs-dir", "cut.tsv"], "cannot use"),
        (["list", "--runs-dir", "cut.tsv"], "cannot use"),
        (["export", "--format", "csv"], "takes rocmlir"),
    ],
)
def test_bad_input_is_one_line_and_changes_nothing(tunings, tmp_path, arguments, cause):
    for name, text in {"good.tsv": FILE, "cut.tsv": FILE + "gfx942\t30", "empty.tsv": ""}.items():
        (tmp_path / name).write_text(text)
    done = tunings(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert not (tmp_path / "runs").exists()
