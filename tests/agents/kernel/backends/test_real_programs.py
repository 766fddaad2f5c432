"""The real forge and `mini`, where they are installed. CONTRIBUTING.md says how."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from places import WORKLOADS

# The process namespace ends whatever they leave running.
PRIVATE = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
FORGE_BUDGET_S = 240


@pytest.fixture
def run(project, tmp_path):
    def run(backend, variable, budget_s, **variables):
        """Returns the kernel, its patch and the program's output."""
        if not (program := os.environ.get(variable)):
            pytest.skip(f"needs the program that {variable} names")
        if not all(map(shutil.which, ["unshare", "ip"])) or subprocess.run([*PRIVATE, "true"]).returncode:
            pytest.skip("needs a network namespace of its own")
        (tmp_path / Path(program).name).symlink_to(Path(program).absolute())
        variables = {name: value for name, value in os.environ.items() if "OPENAI" not in name} | variables
        variables["PATH"] = os.pathsep.join([str(tmp_path), os.environ["PATH"]])
        variables["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(WORKLOADS.parent / "support"), os.environ.get("PYTHONPATH")])
        )
        inside = [*PRIVATE, sys.executable, WORKLOADS / "with_real_program.py", backend, str(budget_s)]
        command = project.program("scale(torch.randn(700))")
        subprocess.run([*inside, *command], cwd=project.root, env=variables, check=True)
        [folder] = (each.parent for each in project.root.glob("runs/kernel_opt/2*/run.json"))
        [kernel] = json.loads((folder / "run.json").read_text())["kernels"]
        [log] = folder.glob(f"*/{backend}/output.log")
        print(
            f"{backend}: {kernel['decision']} after {kernel['search_s']} s of {budget_s} s", kernel["remarks"]
        )
        return kernel, (folder / kernel["patch"]).read_text() if kernel["patch"] else "", log.read_text()

    return run


def test_forge_takes_a_run_to_a_patch_and_ends_by_itself_in_time(run):
    kernel, patch, log = run("forge", "HYPERLOOM_TEST_FORGE", FORGE_BUDGET_S)
    assert (kernel["decision"], kernel["backend"]) == ("keep", "forge") and "BLOCK = 512" in patch, log
    assert "FORCE STOP" in log and "__FORGE_RESULT__" in log and kernel["search_s"] < FORGE_BUDGET_S
    assert not any(word in each for each in kernel["remarks"] for word in ("stopped", "Dropped", "Could not"))


def test_mini_takes_a_run_to_a_patch(run):
    kernel, patch, log = run("geak", "HYPERLOOM_TEST_MINI", 600)
    assert (kernel["decision"], kernel["backend"]) == ("keep", "geak") and "BLOCK = 512" in patch, log
    assert "Selected best patch: patch_0" in log
    assert not any(word in each for each in kernel["remarks"] for word in ("stopped", "Dropped", "Could not"))


def test_a_key_that_is_refused_to_mini_is_a_failure(run):
    kernel, _, log = run("geak", "HYPERLOOM_TEST_MINI", 600, OPENAI_API_KEY="sk-another-0123456789")
    assert kernel["decision"] == "failed" and any("it failed" in each for each in kernel["remarks"]), log
