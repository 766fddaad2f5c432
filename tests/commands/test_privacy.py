"""One run, whose commands have a key, in a git repository."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

KEY = "made-up-key-0123"


@pytest.fixture(scope="module")
def finished(new_project):
    project = new_project()
    subprocess.run(["git", "init", "-q"], cwd=project.root, check=True)
    program = project.program(
        f"import sys; assert {KEY!r} in sys.argv; print(sys.argv); scale(torch.ones(99))"
    )
    command = [*program, "--api-key", KEY]
    patch = project.write("mine.patch", project.variant("BLOCK = 64", "BLOCK = 128").diff)
    previous = os.umask(0o022)
    try:
        done = project.hyperloom("verify", patch, "--accuracy", shlex.join(command), "--", *command)
    finally:
        os.umask(previous)
    assert done.returncode == 0, done.stderr
    [folder] = project.root.glob("runs/kernel_opt/*")
    return project, folder, done.stdout + done.stderr


def test_keys_and_tensors_are_only_in_files_that_are_private_and_ignored(finished):
    _, folder, printed = finished
    assert KEY not in printed and "apply --unmeasured" in printed
    assert json.loads((folder / "run.json").read_text())["conditions"]["command"][-2:] == ["--api-key", "***"]
    tensors = list(folder.glob("tensors/*"))
    assert tensors and {file.stat().st_mode & 0o777 for file in tensors} == {0o600}
    holders = [file for file in folder.rglob("*") if file.is_file() and KEY.encode() in file.read_bytes()]
    listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-standard"], cwd=folder, text=True)
    tracked = {folder / name for name in listed.splitlines()}
    assert folder / "report.md" in tracked and not tracked & {*holders, *tensors}
    assert all(not file.stat().st_mode & 0o077 or not file.parent.stat().st_mode & 0o077 for file in holders)


def test_verify_takes_the_true_command_from_the_request_or_asks_for_it(finished):
    project, folder, _ = finished
    again = project.hyperloom("verify", folder, "--validate", "0", "--json", "--runs-dir", "again")
    assert json.loads(again.stdout)["decision"] == "unmeasured" and KEY not in again.stdout
    shared = shutil.copytree(folder, project.root / "shared", ignore=shutil.ignore_patterns("request.json"))
    refused = project.hyperloom("verify", shared)
    assert refused.returncode == 2 and "give the command after --" in refused.stderr


def test_a_command_that_cannot_start_is_named_without_its_key(project):
    done = project.hyperloom("run", "--", "absent.py", "--api-key", KEY)
    assert done.returncode == 2 and "try `python absent.py --api-key '***'`" in done.stderr
