import subprocess

import pytest

from hyperloom.patches.diff import apply_diff
from hyperloom.patches.foreign import place, read_patch

COMMITS = [
    {"kernel.py": "BLOCK = 64\nWARPS = 4\n"},
    {"kernel.py": "BLOCK = 128\nWARPS = 4\n", "table.py": "A = 1\n"},
    {"kernel.py": "import table\nBLOCK = 256\nWARPS = 4\n", "table.py": "A = 2\n"},
]
MESSAGE = "Tune\n\nrename from the old way:\n--- a/other.py\n+++ b/other.py\n@@ -1 +1 @@\n-a\n+b\n"


@pytest.mark.parametrize("output", ["--output-directory=series", "--output=series"])
def test_a_series_is_one_patch_from_the_first_commit_to_the_last(tmp_path, output):
    def git(*words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
        subprocess.run(["git", *identity, *words], cwd=tmp_path, check=True, capture_output=True)

    git("init")
    for files in COMMITS:
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        git("add", ".")
        git("commit", "-m", MESSAGE)
    git("format-patch", "--cover-letter", output, "HEAD~2")
    git("checkout", "HEAD~2")
    diff, root = place(read_patch(tmp_path / "series"), [tmp_path], ())
    assert {file.path.name: file.text for file in apply_diff(diff, root)} == COMMITS[-1]


@pytest.mark.parametrize(("ours", "theirs"), [("  ", ""), ("", "  ")])
def test_spaces_at_the_ends_of_lines_need_not_match_and_stay_as_they_are(tmp_path, ours, theirs):
    (tmp_path / "kernel.py").write_text(f"import table{ours}\nBLOCK = 64{ours}\n")
    header = "--- a/kernel.py\n+++ b/kernel.py\n@@ -1,2 +1,2 @@\n"
    given = f"{header} import table{theirs}\n-BLOCK = 64{theirs}\n+BLOCK = 8\n"
    [file] = apply_diff(*place(given, [tmp_path], ()))
    assert file.text == f"import table{ours}\nBLOCK = 8\n"
