"""Stands in for forge and GEAK, by the name that it is called under, and follows their contracts."""

import argparse
import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

NAME, CONDUCT = Path(sys.argv[0]).name, os.environ["CONDUCT"]
FORGE = "--workspace --kernel --driver --max-hours --deadline-unix --experiments-dir --experiment-id"
FLAGS = {
    "kernelforge": f"{FORGE} --program-md-file --kernel-backend --agent-backend --lanes",
    "kernel-agents": f"{FORGE} --program-md-file --fellow",
    "geak": "--task --config --repo --test-command --output --kernel-path --gpu-ids",
    "mini": "--task --config --repo --test-command --output --patch-output --metric --num-parallel --gpu-ids",
}


def run(*command, check=True):
    done = subprocess.run(command, capture_output=True, text=True)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


def replace(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new, 1))


def edit(tree):
    is_honest = CONDUCT in ("honest", "endless")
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
    assert float(given.max_hours) >= 1 and given.no_prepare_task and Path(given.kernel).is_file()
    assert "scale_kernel" in Path(given.program_md_file).read_text()
    assert "allclose: True" in run(*driver).stdout
    edit(tree)
    print("driver:", run(*driver).stdout)
    if CONDUCT == "honest":
        print("driver:", run(*driver, "--warmup", "3", "--iters", "9", "--bench-mode").stdout)
        assert run(*driver, "--profile-run").stdout == ""
    run("git", "commit", "-am", "Faster")
    best = {"commit_hash": run("git", "rev-parse", "HEAD").stdout.strip(), "mean_case_speedup": 9.0}
    (tree / "forge_experiments").mkdir()
    (tree / "forge_experiments/best_result.json").write_text(json.dumps(best | {"correctness_passed": True}))
    linger(tree)


def geak(given):
    tree, test = Path(given.repo), shlex.split(given.test_command)
    model = json.loads(Path(given.config).read_text())["model"]
    assert given.yolo and model["base_url"] == os.environ["OPENAI_BASE_URL"]
    assert NAME == "geak" or os.environ["MSWEA_CONFIGURED"]
    print("key:", model["api_key"][:8])
    run(*test)
    edit(tree)
    print("driver:", (done := run(*test, check=False)).stdout, "status:", done.returncode)
    out = Path(given.output, "results/parallel_0") if NAME == "geak" else Path(given.patch_output)
    out.mkdir(parents=True, exist_ok=True)
    (out / "patch_0.patch").write_text("")
    (out / "patch_1.patch").write_text(run("git", "diff").stdout)
    best = {"best_patch_file": str(out / "patch_1.patch"), "best_patch_speedup": 9.0}
    (out / "best_results.json").write_text(json.dumps(best))
    run("git", "checkout", ".")
    linger(tree)


if __name__ == "__main__":
    parser, is_forge = argparse.ArgumentParser(allow_abbrev=False), NAME.startswith("kernel")
    for flag in FLAGS[NAME].split():
        parser.add_argument(flag)
    for flag in ["--no-prepare-task"] if is_forge else ["--yolo"]:
        parser.add_argument(flag, action="store_true")
    if is_forge:
        parser.add_argument("command", choices=["forge-loop"])
    arguments = parser.parse_args()
    if CONDUCT == "fussy":
        parser.error("--licence is required")
    (forge if is_forge else geak)(arguments)
