import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from places import STORED

from hyperloom.patches.diff import digest, make_diff

RUN_FILE = STORED / "run-1.json"
KILL_AT_RENAME = """
import itertools, os, sys
from hyperloom.cli import main

renames, fatal = itertools.count(), int(sys.argv.pop(1))
sys.addaudithook(lambda event, _: event == "os.rename" and next(renames) == fatal and os.kill(os.getpid(), 9))
main()
"""


def contents(tree):
    return {path: (path.is_file() and path.read_bytes(), path.stat().st_mode) for path in tree.rglob("*")}


@pytest.fixture
def tree(project):
    """A source tree, and the run `r` with three patches for it, one of which adds a file."""
    tree = project.root / "tree"
    tree.mkdir()
    (tree / "a.py").write_bytes("größe = 1\r\n\r\nlast = 1".encode())
    (tree / "b.py").write_text("b = 1\n")
    (tree / "b.py").chmod(0o755)
    run = json.loads(RUN_FILE.read_text())
    changes = {"a.py": "größe = 2\r\n\r\nlast = 1", "b.py": "b = 2\n", "new/c.py": "c = 1\n"}
    for kernel, (name, text) in zip(run["kernels"], changes.items(), strict=False):
        before = (tree / name).read_bytes().decode() if (tree / name).exists() else None
        kernel.update(
            patch=f"{kernel['name']}.patch", patch_root=str(tree), patch_base={name: digest(tree / name)}
        )
        project.write(f"runs/kernel_opt/r/{kernel['patch']}", "").write_bytes(
            make_diff(tree, tree / name, before, text).encode()
        )
    project.write("runs/kernel_opt/r/run.json", json.dumps(run))
    return tree


def test_apply_then_revert_restores_every_byte_twice_over(project, tree):
    original = contents(tree)
    assert "Would patch" in project.hyperloom("apply", "r", "--dry-run").stdout and contents(tree) == original
    for _ in range(2):
        assert project.hyperloom("apply", "r").returncode == 0
        assert (tree / "a.py").read_bytes() == "größe = 2\r\n\r\nlast = 1".encode()
        assert (tree / "new/c.py").exists() and (tree / "b.py").stat().st_mode & 0o777 == 0o755
        assert "applied already" in project.hyperloom("apply", "runs/kernel_opt/r").stderr
        assert project.hyperloom("revert", "r").returncode == 0
        assert contents(tree) == original
    assert "nothing to revert" in project.hyperloom("revert", "r").stdout


@pytest.mark.parametrize("command", ["apply", "revert"])
def test_revert_restores_every_byte_after_a_kill_at_any_write(project, tree, command):
    original, halfway = contents(tree), 0
    for fatal in itertools.count():
        if command == "revert":
            assert project.hyperloom("apply", "r").returncode == 0
        killed = subprocess.run(
            [sys.executable, "-c", KILL_AT_RENAME, str(fatal), command, "r"], cwd=project.root
        )
        halfway += (b"2" in (tree / "a.py").read_bytes()) != (b"2" in (tree / "b.py").read_bytes())
        assert project.hyperloom("revert", "r").returncode == 0
        assert contents(tree) == original
        if killed.returncode != -9:
            break
    assert halfway


def test_a_changed_file_stops_the_whole_apply(project, tree):
    (tree / "b.py").write_text("b = 1\n# edited\n")
    before, done = contents(tree), project.hyperloom("apply", "r")
    assert done.returncode == 2 and "b.py has changed since the run" in done.stderr
    assert contents(tree) == before


def test_a_link_out_of_the_root_is_refused(project, tree):
    (tree / "b.py").symlink_to((tree / "b.py").rename(project.root / "elsewhere.py"))
    done = project.hyperloom("apply", "r")
    assert done.returncode == 2 and "outside" in done.stderr
    assert (project.root / "elsewhere.py").read_text() == "b = 1\n"


@pytest.mark.parametrize(
    ("victim", "message"),
    [("tree/b.py", "changed since it was patched"), ("runs/*/r/applies/1/????????????????*", "damaged")],
)
def test_revert_loses_no_later_edit_and_trusts_no_damaged_backup(project, tree, victim, message):
    project.hyperloom("apply", "r")
    next(project.root.glob(victim)).write_text("edited\n")
    before, done = contents(tree), project.hyperloom("revert", "r")
    assert done.returncode == 2 and message in done.stderr and contents(tree) == before


def test_a_moved_tree_is_named_and_stale_bytecode_goes(project, tree):
    moved = Path(shutil.move(tree, project.root / "moved"))
    assert "--source-root" in project.hyperloom("apply", "r").stderr
    subprocess.run([sys.executable, "-m", "compileall", "-q", moved], check=True)
    assert project.hyperloom("apply", "r", "--source-root", moved).returncode == 0
    assert not list(moved.rglob("*.pyc"))


@pytest.mark.parametrize(
    ("text", "message"), [('{"schema_version": 2}', "newer Hyperloom"), ("{", "damaged")]
)
def test_a_run_that_cannot_be_read_is_one_line(project, text, message):
    project.write("r/run.json", text)
    done = project.hyperloom("apply", "r")
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and message in done.stderr
