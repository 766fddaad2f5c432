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
        kernel.update(decision="keep", source=kernel["source"] | {"path": str(tree / "a.py")})
        project.write(f"runs/kernel_opt/r/{kernel['patch']}", "").write_bytes(
            make_diff(tree, tree / name, before, text).encode()
        )
    project.write("runs/kernel_opt/r/run.json", json.dumps(run))
    request = json.loads((STORED / "request-1.json").read_text()) | {"cwd": str(project.root)}
    project.write("runs/kernel_opt/r/request.json", json.dumps(request))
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


def change_kernels(project, *changes):
    file = project.root / "runs/kernel_opt/r/run.json"
    run = json.loads(file.read_text())
    for kernel, change in zip(run["kernels"], changes, strict=False):
        kernel.update(change)
    file.write_text(json.dumps(run))
    return run["kernels"]


def patched_by(project, *arguments):
    done = project.hyperloom(*arguments, "--json")
    assert done.returncode == 0, done.stderr
    return [str(Path(file).relative_to(project.root)) for file in json.loads(done.stdout)["files"]]


def test_an_untimed_patch_is_taken_only_on_request(project, tree):
    change_kernels(project, {}, {"decision": "unmeasured"})
    trying = ("apply", "r", "--dry-run")
    assert patched_by(project, *trying) == ["tree/a.py", "tree/new/c.py"]
    assert "Left out, as never timed: rms_norm_kernel" in project.hyperloom(*trying).stdout
    assert patched_by(project, *trying, "--unmeasured") == ["tree/a.py", "tree/b.py", "tree/new/c.py"]
    refused = project.hyperloom(*trying, "--only", "rms_norm_kernel")
    assert refused.returncode == 2 and "--unmeasured" in refused.stderr


def test_only_chooses_patches_and_a_joint_one_is_applied_once(project, tree):
    first = change_kernels(project)[0]
    joint = {"patch": first["patch"], "patch_base": first["patch_base"], "decision": "within_noise"}
    change_kernels(project, {}, {}, joint)
    done = project.hyperloom("apply", "r", "--dry-run", "--only", "swiglu_kernel")
    assert "a.py" in done.stdout and "also changes matmul_kernel" in done.stdout
    refused = project.hyperloom("apply", "r", "--only", "matmul")
    assert refused.returncode == 2 and "no kernel 'matmul'; --only takes matmul_kernel" in refused.stderr
    both = ("--only", "matmul_kernel", "--only", "swiglu_kernel")
    assert patched_by(project, "apply", "r", *both) == ["tree/a.py"]
    assert (tree / "b.py").read_text() == "b = 1\n"


def copy_of(project, name="copy"):
    return type(project)(shutil.copytree(project.root, project.root.with_name(f"{project.root.name}-{name}")))


def test_a_copy_is_patched_and_restored_and_the_original_left_alone(project, tree):
    original, copy = contents(tree), copy_of(project)
    below = type(project)(copy.root / "runs")
    assert below.hyperloom("apply", "kernel_opt/r").returncode == 0
    assert (copy.root / "tree/b.py").read_text() == "b = 2\n" and contents(tree) == original
    again = copy_of(copy)
    assert len(patched_by(again, "revert", "r")) == 3 and not (again.root / "tree/new").exists()
    assert (copy.root / "tree/b.py").read_text() == "b = 2\n"
    moved = type(project)(copy.root.rename(copy.root.with_name(f"{copy.root.name}-moved")))
    assert len(patched_by(moved, "revert", "r")) == 3 and (moved.root / "tree/b.py").read_text() == "b = 1\n"


def test_the_original_never_stands_in_for_a_copy_that_differs(project, tree):
    original, copy = contents(tree), copy_of(project)
    copy.write("tree/b.py", "b = 3\n")
    assert f"{copy.root}/tree/b.py has changed" in copy.hyperloom("apply", "r").stderr
    (copy.root / "tree/b.py").unlink()
    assert "no tree/b.py came with it" in copy.hyperloom("apply", "r").stderr
    assert contents(tree) == original


def test_a_run_that_two_projects_share_is_reverted_only_where_it_was_applied(project, tree):
    copy, run = copy_of(project), project.root / "runs/kernel_opt/r"
    assert len(patched_by(copy, "apply", run)) == 3
    refused = project.hyperloom("revert", run)
    assert refused.returncode == 2 and f"applied in {copy.root}" in refused.stderr
    assert len(patched_by(copy, "revert", run)) == 3


def forget_places(project):
    """Leaves the journal with the fields that the first release wrote."""
    file = project.root / "runs/kernel_opt/r/applies/1/journal.json"
    journal = json.loads(file.read_text())
    del journal["run"]
    for change in journal["changes"]:
        del change["project"]
    file.write_text(json.dumps(journal))


def test_a_journal_of_the_first_release_follows_its_project(project, tree):
    project.hyperloom("apply", "r")
    forget_places(project)
    copy = copy_of(project)
    assert len(patched_by(copy, "revert", "r")) == 3 and (tree / "b.py").read_text() == "b = 2\n"
    assert len(patched_by(project, "revert", "r")) == 3 and (tree / "b.py").read_text() == "b = 1\n"


def test_a_journal_of_the_first_release_is_not_lost_where_a_copy_patched_the_original(project, tree):
    copy = copy_of(project)
    project.hyperloom("apply", run := copy.root / "runs/kernel_opt/r")
    forget_places(copy)
    assert f"applied in {project.root}" in copy.hyperloom("revert", "r").stderr
    assert len(patched_by(project, "revert", run)) == 3
