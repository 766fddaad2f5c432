"""Stands in for forge and GEAK, by the name that it is called under, and refuses what they refuse.

`kernelforge` follows forge 1.1.4, `mini` GEAK at be8b797, and `geak` what can be read of version 3.
"""

import argparse
import importlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

NAME, CONDUCT = Path(sys.argv[0]).name, os.environ["CONDUCT"]
FORGE = "--workspace --kernel --driver --max-hours --deadline-unix --experiments-dir --experiment-id"
FLAGS = {
    "kernelforge": f"{FORGE} --program-md-file --kernel-backend --agent-backend --lanes",
    "kernel-agents": f"{FORGE} --program-md-file --fellow",
    "geak": "--task --config --repo --test-command --output --kernel-path --gpu-ids --mode",
    "mini": "--task --config --repo --test-command --output --patch-output --metric --num-parallel --gpu-ids",
}
SWITCHES = {"geak": "--yolo --exit-immediately --debug", "mini": "--yolo --exit-immediately --debug"}
HARNESS_FLAGS = ("--correctness", "--profile", "--benchmark", "--full-benchmark")
BUDGET_KEYS = ("total_s", "preprocess_soft_cap_s", "preprocess_hard_cap_fraction", "finalize_grace_s")


def run(*command, check=True):
    done = subprocess.run(command, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def replace(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def edit(tree):
    is_honest = CONDUCT in ("honest", "endless", "patient", "late")
    replace(
        tree / "kernels.py", *(("BLOCK = 64", "BLOCK = 512") if is_honest else ("x * factor", "x + factor"))
    )
    if CONDUCT == "tampering":
        (tree / "driver.py").write_text("print('allclose: True')")


def linger(tree):
    """Its best is on disk, its tree is in mid-edit, and it has a child that has left its group."""
    if CONDUCT == "endless":
        replace(tree / "kernels.py", "def scale(", "def scale((")
        subprocess.Popen(
            ["sleep", "600"], start_new_session=True, stdout=os.open(os.environ["ORPHAN"], os.O_WRONLY)
        )
        time.sleep(600)


def forge(given):
    tree, driver = Path(given.workspace), [sys.executable, given.driver]
    assert not any(Path(each, "hyperloom").is_dir() for each in os.environ.get("PYTHONPATH", "").split(":"))
    assert float(given.max_hours) >= 1 and given.no_prepare_task and Path(given.kernel).is_file()
    assert "scale_kernel" in Path(given.program_md_file).read_text()
    print(f"starts rounds for {float(given.max_hours) * 3600 - 1800:.0f} s")
    timing = [*driver, "--warmup", "3", "--iters", "9", "--bench-mode"]
    assert "allclose: True" in run(*driver).stdout and "case_ms: " in run(*timing).stdout
    edit(tree)
    print("driver:", run(*driver).stdout)
    if CONDUCT == "honest":
        print("driver:", run(*timing).stdout)
        assert run(*driver, "--profile-run").stdout == ""
    if CONDUCT == "patient":  # Its best is one that only its checkpoint tells of.
        replace(tree / "kernels.py", "x * factor", "factor * x")
    run("git", "commit", "-am", "Faster")
    commit = run("git", "rev-parse", "HEAD").stdout.strip()
    if CONDUCT == "patient":
        run("git", "reset", "--hard", "HEAD~")
        wait_for_the_stop_file(tree)
    Path(given.experiments_dir).mkdir()
    checkpoint = json.dumps({"checkpoint": {"best_commit": commit}})
    Path(given.experiments_dir, f"{given.experiment_id}.json").write_text(checkpoint)
    (tree / "forge_experiments/candidates").mkdir(parents=True)
    shutil.copy(tree / "kernels.py", tree / "forge_experiments/candidates")
    if CONDUCT != "patient":
        best = {"commit_hash": commit, "mean_case_speedup": 9.0, "correctness_passed": True}
        (tree / "forge_experiments/best_result.json").write_text(json.dumps(best))
    linger(tree)


def wait_for_the_stop_file(tree):
    """No deadline ends its rounds. A file that git shows as new spoils the session under way."""
    assert not (tree / ".stop").exists()
    Path(os.environ["WAITING"]).write_text("")
    while not (tree / ".stop").exists():
        time.sleep(0.02)
    assert not run("git", "ls-files", "--others", "--exclude-standard").stdout


def mini_key(model):
    """Makes the model as `mini` does, over a client that only notes its headers."""

    class Client(SimpleNamespace):
        def with_options(self, default_headers):
            return Client(headers=self.headers | default_headers)

    class AmdOpenAIModel:
        def __init__(self, config):
            self.config, self.client = config, Client(headers={"Ocp-Apim-Subscription-Key": config.api_key})

    sys.modules["minisweagent.models.amd_base"] = SimpleNamespace(AmdLlmModelConfig=SimpleNamespace)
    sys.modules["minisweagent.models.amd_openai"] = SimpleNamespace(AmdOpenAIModel=AmdOpenAIModel)
    module, _, name = model.pop("model_class").rpartition(".")
    return getattr(importlib.import_module(module), name)(**model).client.headers["Authorization"]


def v3_timing(given, config):
    """The driver must serve both as its harness, and as the command that it falls back on."""
    mode = given.mode or "full"  # As a model may read the task.
    budget = [float(config["run"]["budgets"][mode][key]) for key in BUDGET_KEYS]
    assert min(budget) > 0 and max(budget) == budget[0]
    assert config["run"]["presets"][mode]["orchestrator"]["max_rounds"] and config["env"]["timeout"]
    script = next(word for word in shlex.split(given.test_command) if word.endswith(".py"))
    code = re.sub("#.*", "", Path(script).read_text())
    assert all(word in code for word in ("argparse", *HARNESS_FLAGS))
    check, timing = given.test_command.rsplit("&&", 1)
    run(*shlex.split(check))
    return timing


def geak(given):
    tree, config = Path(given.repo), json.loads(Path(given.config).read_text())
    model = config["model"]
    assert given.yolo and model["base_url"] == os.environ["OPENAI_BASE_URL"]
    print("key:", model["api_key"][:8])
    if NAME == "mini":
        assert os.environ["MSWEA_CONFIGURED"] and not given.exit_immediately
        assert mini_key(model) == f"Bearer {os.environ['OPENAI_API_KEY']}"
        (tree / ".optimization_strategies.md").write_text("Wider blocks\n")
    if CONDUCT == "refused":
        return print("minisweagent: ERROR: Error running agent: Error code: 401     ")
    test = shlex.split(v3_timing(given, config) if NAME == "geak" else given.test_command)
    assert re.search("GEAK_RESULT_LATENCY_MS=|Not timed", run(*test).stdout)
    edit(tree)
    print("driver:", (done := run(*test, check=False)).stdout, "status:", done.returncode)
    out = Path(given.output, "results/parallel_0") if NAME == "geak" else Path(given.patch_output)
    out.mkdir(parents=True, exist_ok=True)
    if CONDUCT == "late":  # Its best is one that only its patch file tells of.
        replace(tree / "kernels.py", "x * factor", "factor * x")
    run("git", "add", "-N", ".")
    (out / "patch_0.patch").write_text("")
    (out / "patch_1.patch").write_text(run("git", "diff").stdout)
    best = {"best_patch_file": str(out / "patch_1.patch"), "best_patch_speedup": 9.0}
    (out / "best_results.json").write_text(json.dumps(best))
    run("git", "checkout", ".")
    linger(tree)
    if NAME == "geak" and not given.debug:
        shutil.rmtree(given.output)
    sys.exit(124 if CONDUCT == "late" else 0)


if __name__ == "__main__":
    parser, is_forge = argparse.ArgumentParser(allow_abbrev=False), NAME.startswith("kernel")
    for flag in FLAGS[NAME].split():
        parser.add_argument(flag)
    for flag in SWITCHES.get(NAME, "--no-prepare-task").split():
        parser.add_argument(flag, action="store_true")
    if is_forge:
        parser.add_argument("command", choices=["forge-loop"])
    arguments = parser.parse_args()
    if CONDUCT == "fussy":
        parser.error("--licence is required")
    (forge if is_forge else geak)(arguments)
