import json
import shlex
import sys

import pytest

from hyperloom.errors import InputError
from hyperloom.judge.workload_runs import metric_in
from hyperloom.patches.diff import make_diff

BOTH = "scale(torch.randn(200)); accumulate(torch.randn(9, 70), torch.randn(3, 70), torch.tensor([4, 0, 7]))"


def verify(project, *arguments):
    done = project.hyperloom("verify", "--json", *arguments)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def test_a_wrong_patch_exits_with_1_and_is_offered_for_no_kernel(project):
    patch = project.write(
        "mine.patch", project.variant("BLOCK = 64", "BLOCK = 128", "+ x, columns", "- x, columns").diff
    )
    status, run = verify(project, patch, "--", *project.program(BOTH))
    assert (status, run["decision"]) == (1, "wrong")
    assert {kernel["name"]: (kernel["decision"], kernel["patch"]) for kernel in run["kernels"]} == {
        "scale_kernel": ("unmeasured", None),
        "accumulate_kernel": ("wrong", None),
    }


def test_a_patch_with_a_new_file_is_judged_and_run_in_the_whole_workload(project):
    before = project.write("main.py", (project.root / "kernels.py").read_text() + BOTH + "\n").read_text()
    after = before.replace("x * factor", "times(x, factor)").replace(
        "import torch\n", "import torch\nfrom extra import times\n"
    )
    helper = "import triton\nimport triton.language as tl\nprint('new file')\n"
    helper += "@triton.jit\ndef times(x, y):\n    return y * x\n"
    root = project.root
    diff = make_diff(root, root / "main.py", before, after) + make_diff(root, root / "extra.py", None, helper)
    status, run = verify(project, project.write("mine.patch", diff), "--", sys.executable, "-u", "main.py")
    assert (status, run["decision"], run["speedup"]) == (0, "unmeasured", None)
    assert [kernel.get("checked") for kernel in run["kernels"]] == [True, None]
    [log] = (root / "runs/kernel_opt" / run["id"] / "logs").glob("validate-*-1-patches.log")
    assert log.read_text() == "new file\n" and not (root / "extra.py").exists()


def test_patches_that_fail_together_are_dropped_and_the_rest_proved_again(project):
    project.write(
        "accuracy.py", "import inspect, kernels\nassert inspect.getsource(kernels).count('never timed') < 2"
    )
    accuracy = shlex.join([sys.executable, "accuracy.py"])
    kernels, folder = project.run("--accuracy", accuracy, "--", *project.program(BOTH))
    kept, dropped = sorted(kernels.values(), key=lambda kernel: kernel["decision"])
    assert (kept["decision"], dropped["decision"], dropped["patch"]) == ("unmeasured", "wrong", None)
    assert f"together with the patch for {kept['name']}: the accuracy command exited" in dropped["detail"]
    assert len(list(folder.glob("*/*.patch"))) == 1

    status, again = verify(project, folder.name)
    assert (status, again["decision"]) == (0, "unmeasured")
    assert [kernel["name"] for kernel in again["kernels"] if kernel.get("checked")] == [kept["name"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.patch", "--", "ls"], "neither a patch file nor a run"),
        (["kernels.py", "--", "ls"], "not a unified diff"),
        (["mine.patch"], "needs a workload"),
    ],
)
def test_bad_input_is_one_line(project, arguments, message):
    project.write("mine.patch", project.variant("BLOCK = 64", "BLOCK = 128").diff)
    done = project.hyperloom("verify", *arguments)
    assert done.returncode == 2 and done.stderr.count("\n") == 1 and message in done.stderr


def test_a_metric_is_the_last_match_and_never_a_guess(project):
    log = project.write("log", "warm-up: 3 tok/s\ntotal: 1,234.5 tok/s\nlatency: 1,5 ms\n")
    assert metric_in(log, r"([\d.,]+) tok/s") == 1234.5
    for pattern, message in [(r"([\d.,]+) ms", "no positive number"), (r"(\d+) fps", "matches nothing")]:
        with pytest.raises(InputError, match=message):
            metric_in(log, pattern)


def test_a_change_that_no_recorded_call_runs_leaves_the_patch_unproved(project):
    variant = project.variant("BLOCK = 64", "BLOCK = 128", "class Server:", "class Server:\n    slots = 2\n")
    program = project.program("scale(torch.randn(200)); Server(64).negate(torch.randn(64))")
    status, run = verify(project, project.write("mine.patch", variant.diff), "--", *program)
    assert (status, run["decision"]) == (0, "inconclusive")
    assert "changes `Server` in kernels.py, which no recorded call runs" in run["warnings"][0]
    assert not any(kernel.get("patch") for kernel in run["kernels"])
