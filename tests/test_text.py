import pytest

from hyperloom.agents.kernel.intake.files import read_text
from hyperloom.text import read_saved

TEXT = "# 5 \u00b5s \u2014 caf\u00e9\r\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_reports_and_patches_are_decoded_alike(tmp_path, encoding):
    (file := tmp_path / "saved").write_bytes(TEXT.encode(encoding))
    assert read_text(file) == read_saved(file, 1 << 20) == TEXT


def test_only_a_report_may_be_in_the_windows_code_page(tmp_path):
    (file := tmp_path / "saved").write_bytes(TEXT.encode("cp1252"))
    assert read_text(file) == TEXT
    with pytest.raises(ValueError, match="neither UTF-8 nor UTF-16"):
        read_saved(file, 1 << 20)


def test_a_stray_byte_spoils_nothing_around_it(tmp_path):
    (file := tmp_path / "saved").write_bytes(TEXT.encode() + b"\x81" + TEXT.encode())
    assert read_text(file) == f"{TEXT}\ufffd{TEXT}"
