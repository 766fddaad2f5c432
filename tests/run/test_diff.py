import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hyperloom.patches.diff import PatchError, apply_diff, make_diff, patch_root

texts = st.lists(
    st.sampled_from(["a", "é", "\n", "\n", "\r\n", "\f", "++ x", "-- y", "@@ ", "\\ "]), max_size=40
).map("".join)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(texts, texts)
def test_applying_a_diff_gives_the_text_that_it_was_made_from(tmp_path_factory, before, after):
    file = tmp_path_factory.getbasetemp() / "a file.py"
    file.write_bytes(before.encode())
    after += "changed"
    [patched] = apply_diff(make_diff(file.parent, file, before, after), file.parent)
    assert patched.text == after


def test_a_file_that_has_drifted_is_refused(tmp_path):
    file = tmp_path / "kernel.py"
    file.write_text("one\n2\nthree\n")
    with pytest.raises(PatchError, match="differs from the patch"):
        apply_diff(make_diff(tmp_path, file, "one\ntwo\nthree\n", "one\ntwo\n3\n"), tmp_path)


def test_a_path_may_not_leave_the_root(tmp_path):
    with pytest.raises(PatchError, match="outside"):
        apply_diff("--- a/../x.py\n+++ b/../x.py\n@@ -1 +1 @@\n-a\n+b\n", tmp_path)


def test_a_patch_starts_from_the_source_root_or_the_repository_or_the_package(tmp_path):
    file = tmp_path / "repo/python/engine/srt/ops/gemm.py"
    file.parent.mkdir(parents=True)
    (tmp_path / "repo/python/engine/__init__.py").touch()
    assert patch_root(file, []) == tmp_path / "repo/python"
    (tmp_path / "repo/.git").mkdir()
    assert patch_root(file, []) == tmp_path / "repo"
    assert patch_root(file, [tmp_path / "elsewhere", tmp_path]) == tmp_path
