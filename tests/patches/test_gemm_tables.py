import pytest

from hyperloom.patches.diff import PatchError, apply_diff
from hyperloom.patches.gemm_tables import read_table, sizes_of

KEY = "GemmTunableOp_BFloat16_TN,tn_1536_16_7168_ld_7168_7168_1536"
BATCHED = "GemmStridedBatchedTunableOp_Half_NN,nn_64_8_32_B_3_ld_64_32_64"
VALIDATORS = "Validator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-\nValidator,PT_VERSION,2.9.0\n"
TEXT = f"{VALIDATORS}{KEY},Gemm_Hipblaslt_1219,0.0171\n{BATCHED},Default\n"


@pytest.fixture
def read(tmp_path):
    def read_saved(text, encoding="utf-8"):
        (file := tmp_path / "results.csv").write_bytes(text.encode(encoding))
        return read_table(file)

    return read_saved


def test_it_is_read_as_torch_reads_it(read):
    table = read(f"# Two runs, joined\n\n{TEXT}{VALIDATORS}{KEY},Gemm_Rocblas_7,0.01,BLAS_PARAMS: {{ a, b }}")
    assert table.rows == {KEY: "Gemm_Hipblaslt_1219", BATCHED: "Default"}
    assert table.validators == {"GCN_ARCH_NAME": "gfx942:sramecc+:xnack-", "PT_VERSION": "2.9.0"}
    assert list(map(sizes_of, table.rows)) == [(16, 1536, 7168), (8, 64, 32)]


def test_a_rows_patch_is_a_table_of_its_own(read, tmp_path):
    [file] = apply_diff(read(TEXT).diff_of_row(KEY), tmp_path)
    assert file.text == f"{VALIDATORS}{KEY},Gemm_Hipblaslt_1219\n"
    assert sizes_of(file.path.name) == sizes_of(KEY)


@pytest.mark.parametrize(
    ("text", "encoding", "cause"),
    [
        (TEXT.replace("\n", "\r\n"), "utf-8", "Unix line ends"),
        (TEXT, "utf-8-sig", "byte-order mark"),
        (TEXT, "utf-16", "only UTF-8"),
        (TEXT.replace(",", ";"), "utf-8", "line 1 is neither"),
        (TEXT.replace(",Default", ", Default"), "utf-8", "line 4 is neither"),
        (TEXT.replace("2.9.0", "2.9.0 "), "utf-8", "line 2 is neither"),
        (f"{KEY}\n", "utf-8", "line 1 is neither"),
        (f"{KEY},Default\n", "utf-8", "PT_VERSION"),
        ("M,N,K,libtype\n16,1536,7168,asm\n", "utf-8", "AITER's tables cannot be judged"),
    ],
)
def test_what_torch_would_not_take_is_refused_with_the_cause(read, text, encoding, cause):
    with pytest.raises(PatchError, match=cause):
        read(text, encoding)
