import json
import os
import select
import shutil
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from places import CHECKOUT, real_sources

from hyperloom.orchestrator.checkpoints import checkpointer

REPORT = """
    # Analysis

    ## Detailed Analysis

    ### Compute Kernel Insights

    #### P1: Scaling is slow

    | Operation | Args | Kernel Path | Kernel Name | Time (ms) | %E2E | Count |
    |---|---|---|---|---|---|---|
    | scale | (4,50) bf16 | Not found | scale_kernel | 6.0 | 60.0 | 12 |
    | hipGraphLaunch | | AITER (vendor) | hipGraphLaunch | 3.0 | 30.0 | 2 |
    | accumulate | (9,70) fp32 | n/a, ask Ops | accumulate_kernel | 0.01 | 0.1 | 1 |
"""


def test_the_demo_leaves_checked_unmeasured_patches_that_apply(project, tmp_path):
    demo = (CHECKOUT / "configs/demo.py").read_bytes()
    kernels, folder = project.run("--model", "demo")
    assert {kernel["decision"] for kernel in kernels.values()} == {"unmeasured"}
    assert all(kernel["speedup"] is None and kernel["attempts"] for kernel in kernels.values())
    assert kernels["matmul_kernel"]["checked"] and kernels["swiglu_kernel"]["checked"]
    assert (CHECKOUT / "configs/demo.py").read_bytes() == demo
    assert "no speed-up is claimed" in (folder / "report.md").read_text()
    assert f"hyperloom apply --unmeasured {folder.name}" in (folder / "report.html").read_text()

    shutil.copytree(CHECKOUT / "configs", tmp_path / "configs")
    assert [each["checked"] for each in kernels.values() if each["kind"] == "chain"] == [True]
    for kernel in kernels.values():
        inside = tmp_path / Path(kernel["patch_root"]).relative_to(CHECKOUT)
        subprocess.run(["git", "apply", folder / kernel["patch"]], cwd=inside, check=True)
    assert (tmp_path / "configs/demo.py").read_text().count("gfx950") == 3

    saver = checkpointer(sqlite3.connect(folder / "checkpoints.sqlite", check_same_thread=False))
    saved = saver.get({"configurable": {"thread_id": folder.name}})["channel_values"]
    assert saved["run"].model_dump(mode="json") == json.loads((folder / "run.json").read_text())
    assert [bool(each.baseline.cases[0].case.launch.grid) for each in saved["branches"]] == [
        True,
        True,
        True,
        False,
    ]


def test_a_report_supplies_the_hot_list_and_the_workload_shows_the_source(project):
    report = project.write("analysis.md", REPORT)
    kernels, _ = project.run(
        "--analysis", report, "--validate", "0", "--", *project.program("scale(torch.randn(200).cuda())")
    )
    scale = kernels["scale_kernel"]
    assert (scale["decision"], scale["calls"], scale["method"]) == ("unmeasured", 12, "observed")
    assert kernels["hipGraphLaunch"]["kind"] == "runtime_api"
    assert all(kernels[name]["skipped"] for name in ("hipGraphLaunch", "accumulate_kernel"))


def test_a_report_alone_gives_starter_scripts_that_run(project):
    kernels, folder = project.run("--analysis", project.write("analysis.md", REPORT), "--source-root", ".")
    assert "decision" not in kernels["scale_kernel"]
    assert "under 0.5%" in kernels["accumulate_kernel"]["skipped"]
    assert "it takes 3 tensors, and the input has 1" in kernels["accumulate_kernel"]["skipped"]
    assert kernels["accumulate_kernel"]["starter"] is None
    assert "hyperloom run -- COMMAND" in (folder / "report.md").read_text()
    starter = folder / kernels["scale_kernel"]["starter"]
    [case] = project.record(f"exec(open({str(starter)!r}).read())", "scale_kernel").cases("scale_kernel")
    assert (case.launch.tensors["x_ptr"].shape, case.launch.tensors["x_ptr"].dtype) == ((4, 50), "bfloat16")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("print('loading weights'); 1 / 0", "exited with status 1"),
        ("print('loading weights'); import os; os.abort()", "killed by SIGABRT"),
        ("print('loading weights\\a')", "launched no Triton kernel"),
    ],
)
def test_a_bad_workload_gets_one_message_with_its_last_output(project, code, message):
    done = project.hyperloom("run", "--", sys.executable, "-c", code)
    [complaint] = [line for line in done.stderr.splitlines() if line.startswith("hyperloom: ")]
    assert done.returncode == 2 and message in complaint
    assert "  | loading weights" in done.stderr and "Traceback" not in done.stderr and "\a" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "nothing to run"),
        (["--", "no-such-program"], "does not exist"),
        (["--model", "gpt"], "choose from MiniMax-M3-MXFP8, demo"),
        (["--model", "demo", "--", "ls"], "not both"),
        (["--model", "demo", "--target", "TPU"], "unknown target"),
        (["--model", "demo", "--backend", "tune,oracle"], "unknown backend 'oracle'"),
        (["--model", "demo", "--budget", "soon"], "--budget takes"),
        (["--model", "demo", "--noise-floor", "2"], "--noise-floor takes"),
        (["--model", "demo", "--python", "nowhere/python"], "cannot run nowhere/python"),
        (["--model", "demo", "--source-root", "nowhere"], "not a folder"),
        (["--model", "demo", "--metric", "tok/s (.*)"], "which way is better"),
        (["--model", "demo", "--metric", "higher:tok/s"], "needs a group"),
        (["--model", "demo", "--accuracy", "no-such-test"], "cannot start the accuracy command"),
        (["--model", "demo", "--validate", "1"], "2 pairs or more"),
        (["--model", "demo", "--validate", "0", "--accuracy", "true"], "need --validate"),
        (["--", sys.executable, "caf\udce9.py"], "not UTF-8"),
        (["--analysis", "kernels.py"], "kernels.py"),
    ],
)
def test_bad_input_is_one_line_and_leaves_no_run(project, arguments, message):
    done = project.hyperloom("run", *arguments)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and message in line
    assert not (project.root / "runs").exists()


def test_a_run_in_which_every_attempt_errors_fails(project):
    project.write(
        "main.py",
        """
        import torch, triton, triton.language as tl

        @triton.jit
        def rigid_kernel(x_ptr, BLOCK: tl.constexpr):
            tl.static_assert(BLOCK == 64)
            tl.store(x_ptr + tl.arange(0, BLOCK), 1.0)

        def rigid(x):
            assert rigid.__code__.co_filename == __file__  # A variant runs from a copy.
            rigid_kernel[(1,)](x, BLOCK=64)

        rigid(torch.zeros(64))
        """,
    )
    done = project.hyperloom("run", "--", sys.executable, "main.py")
    assert done.returncode == 1 and "every dispatched kernel failed" in done.stderr
    assert "No attempt was usable (2 failed)" in done.stdout


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_the_workloads_whole_tree_ends_with_us(project, number, status):
    os.mkfifo(project.root / "alive")
    workload = ["sh", "-c", "setsid sleep 600 > alive & sleep 600"]
    command = [sys.executable, "-m", "hyperloom", "run", "--", *workload]
    process = subprocess.Popen(command, cwd=project.root, stderr=subprocess.PIPE, text=True)
    with (project.root / "alive").open() as held_by_the_daemon:
        process.send_signal(number)
        assert select.select([held_by_the_daemon], [], [], 60)[0]
    assert "Traceback" not in process.communicate()[1] and process.returncode == status


def test_minimax_without_sglang_says_how_to_get_it(project):
    done = project.hyperloom(
        "run", "--model", "MiniMax-M3-MXFP8", "--source-root", ".", "--python", sys.executable
    )
    if done.returncode == 0:
        pytest.skip("SGLang is installed")
    assert done.returncode == 2 and "pip install --no-deps --target" in done.stderr


def test_minimax_dispatches_its_three_kernels(project):
    root = real_sources("sglang-1.0.1")
    kernels, folder = project.run("--model", "MiniMax-M3-MXFP8", "--source-root", root)
    assert [kernel["decision"] for kernel in kernels.values()] == ["unmeasured"] * 3
    for kernel in kernels.values():
        subprocess.run(["git", "apply", "--check", folder / kernel["patch"]], cwd=root, check=True)
    assert "not the served model" in (folder / "report.md").read_text()
