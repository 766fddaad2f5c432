import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hyperloom.patches.diff import PatchError, apply_diff, compose, make_diff, patch_root
from hyperloom.patches.foreign import place, read_patch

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


def test_patches_to_one_file_compose_unless_they_overlap(tmp_path):
    file = tmp_path / "kernels.py"
    file.write_text("a\nb\nc\n")
    texts = ["import torch\na\nB\nc\n", "import torch\na\nb\nC\n", "a\nb2\nc\n"]
    first, second, clash = ((make_diff(tmp_path, file, "a\nb\nc\n", text), tmp_path) for text in texts)
    assert compose([first, second])[0].text == "import torch\na\nB\nC\n"
    with pytest.raises(PatchError, match="overlap"):
        compose([first, clash])


SOURCE = "import x\n\ndef f():\n    return 1\n"
PATCH = (
    "--- a/pkg/f.py\n+++ b/pkg/f.py\n@@ -1,4 +1,4 @@\n import x\n \n def f():\n-    return 1\n+    return 2\n"
)


@pytest.mark.parametrize(
    "saved",
    [
        PATCH.replace("\n", "\r\n").encode("utf-16"),
        PATCH.encode("utf-8-sig"),
        PATCH.replace("\n \n", "\n\n").rstrip().encode(),
        PATCH.replace("a/pkg", "pkg").replace("b/pkg", "pkg").encode(),
        PATCH.replace("-1,4 +1,4", "-31,4 +31,4").encode(),
        b"Subject: [PATCH] Faster\n\n---\n f.py | 2 +-\n\n"
        + f"diff --git a/pkg/f.py b/pkg/f.py\n{PATCH}-- \n2.39\n".encode(),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_foreign_patch_is_read_however_it_was_saved(tmp_path, saved, newline):
    file = tmp_path / "tree/pkg/f.py"
    file.parent.mkdir(parents=True)
    file.write_bytes(SOURCE.replace("\n", newline).encode())
    (tmp_path / "saved").write_bytes(saved)
    [patched] = apply_diff(*place(read_patch(tmp_path / "saved"), [tmp_path], {file}))
    assert (patched.path, patched.text) == (file, SOURCE.replace("1", "2").replace("\n", newline))


@pytest.mark.parametrize(
    ("patch", "source", "message"),
    [
        ("", SOURCE, "not a unified diff"),
        (PATCH[:-14], SOURCE, "shorter than its header"),
        (PATCH + "+    return 3\n", SOURCE, "longer than its header"),
        (PATCH.replace("b/pkg/f.py", "/dev/null"), SOURCE, "deletes a file"),
        (PATCH.replace("f.py", "g.py"), SOURCE, "found no tree"),
        (PATCH, SOURCE.replace("1", "2"), "applied already"),
        (PATCH, "#\n" + SOURCE * 2, "differs from the patch"),
    ],
)
def test_a_foreign_patch_that_does_not_fit_is_refused(tmp_path, patch, source, message):
    (tmp_path / "pkg").mkdir()
    (tmp_path / "pkg/f.py").write_text(source)
    (tmp_path / "saved").write_text(patch)
    with pytest.raises(PatchError, match=message):
        place(read_patch(tmp_path / "saved"), [tmp_path], set())
