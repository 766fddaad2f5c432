"""An edit in a diff as a person or a model writes one."""

import pytest

from hyperloom.patches.diff import PatchError
from hyperloom.patches.drafts import edited_in_memory, edited_texts

SHIPPED, EDITED = "a = 1\n\nb = 2\nc = 3\n", "a = 10\n\nb = 2\nc = 30\n"
BODY = "-a = 1\n+a = 10\n \n b = 2\n-c = 3\n+c = 30\n"
NAMES, HUNK = "--- a/lib/k.py\n+++ b/lib/k.py\n", f"@@ -1,4 +1,4 @@\n{BODY}"
DIFFS = {
    "of a copy": f"--- lib/k.py\t2026-01-01\n+++ lib/copy.py\t2026-01-02\n{HUNK}",
    "of a copy elsewhere": f"--- ROOT/lib/k.py\n+++ /elsewhere/k.py\n{HUNK}",
    "by git of a copy elsewhere": f"--- aROOT/lib/k.py\n+++ b/elsewhere/k.py\n{HUNK}",
    "by the bare name": f"--- k.py\n+++ k.py\n{HUNK}",
    "counted short": f"{NAMES}@@ -1,2 +1,2 @@\n{BODY}",
    "counted long": f"{NAMES}@@ -3,9 +3,9 @@\n{BODY}",
    "without numbers": f"{NAMES}@@\n{BODY}".replace(" \n", "\n").rstrip(),
    "in a reply": f"Here it is:\n```diff\n{NAMES}{HUNK}```\n- It is faster.\n",
    "as a mail": f"{NAMES}{HUNK}-- \n2.43.0\n\n",
    "with Windows' line ends": (NAMES + HUNK).replace("\n", "\r\n"),
}


@pytest.fixture
def file(tmp_path):
    (folder := tmp_path.resolve() / "lib").mkdir()
    (folder / "copy.py").write_text(EDITED)
    (folder / "k.py").write_text(SHIPPED)
    return folder / "k.py"


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("manner", DIFFS)
def test_the_whole_edit_reaches_the_file(file, manner, newline):
    file.write_text(SHIPPED, newline=newline)
    diff = DIFFS[manner].replace("ROOT", str(root := file.parents[1]))
    assert edited_texts(diff, [root], {file}) == {file: EDITED.replace("\n", newline)}


def test_a_namesake_stays_another_file(file):
    (other := file.parents[1] / "lib/more/k.py").parent.mkdir()
    other.write_text(SHIPPED)
    diff = (NAMES + HUNK).replace("lib/", "lib/more/")
    assert list(edited_texts(diff, [file.parents[1]], {file})) == [other]


def test_a_deletion_is_no_edit(file):
    with pytest.raises(PatchError, match="deletes a file"):
        edited_texts("--- a/lib/k.py\n+++ /dev/null\n@@ -1 +0,0 @@\n-a = 1\n", [file.parents[1]], {file})


def test_a_diff_of_any_copy_edits_a_file_that_only_a_patch_has():
    diff = "--- out/0-copy.txt\t2026-01-01\n+++ mine.py\n@@ -1,2 +1,2 @@\n a = 1\n-b = 2\n+b = 3\n"
    assert edited_in_memory(diff, "new.py", "a = 1\nb = 2\n") == "a = 1\nb = 3\n"
    with pytest.raises(PatchError, match=r"^new\.py differs"):
        edited_in_memory(diff, "new.py", "c = 4\n")
    with pytest.raises(PatchError, match="may change only"):
        edited_in_memory(diff * 2, "new.py", "a = 1\nb = 2\n")
