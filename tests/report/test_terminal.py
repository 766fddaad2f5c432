import pytest

from hyperloom.report.summary import COLUMNS
from hyperloom.report.terminal import print_table

REASON = "It is built ahead of time; give its build command as a [[builds]] table in hyperloom.toml"
PATCHED = (
    "_mxfp8_linear_kernel",
    "35.1%",
    "gemm.py:33",
    "keep",
    "1.50x (1.45 to 1.55)",
    "01-linear/kernel.patch",
)
SKIPPED = ("vllm::reshape_and_cache_flash_kernel", "1.3%", REASON, "-", "-", "-")


@pytest.mark.parametrize("width", [60, 80, 100, 160, 240])
@pytest.mark.parametrize("rows", [[PATCHED, SKIPPED], [SKIPPED]])
def test_a_table_fits_the_terminal_and_breaks_no_word(monkeypatch, capsys, width, rows):
    monkeypatch.setenv("COLUMNS", str(width))
    print_table(COLUMNS, rows)
    text = capsys.readouterr().out
    assert max(map(len, text.splitlines())) <= width and len(text.splitlines()) <= 11
    assert {word for row in rows for cell in row for word in cell.split()} - {"-"} <= set(text.split())
    assert ("Decision" in text) == (PATCHED in rows)
