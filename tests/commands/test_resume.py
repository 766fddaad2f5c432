"""A run is stopped at many points, and goes on each time."""

import json
import shutil
import signal
import subprocess
import threading
import time

import pytest

PROGRAM = (
    "scale(torch.randn(700).cuda())\naccumulate(torch.randn(9, 40), torch.randn(3, 40), torch.arange(3))"
)
# No one number is sure to come: an attempt that is cut short keeps its number, and has no result.
RESULT = "*/attempts/[0-9]*.json"


def stop_at(project, pattern, *arguments, number=signal.SIGKILL, count=1):
    """Once the run has this many files of the pattern."""
    # A shell's background job ignores SIGINT, and the run would inherit that.
    process = project.start("run", *arguments, inside=["env", "--default-signal=INT"])
    while len(list(project.root.glob(f"runs/kernel_opt/*/{pattern}"))) < count:
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)
    process.send_signal(number)
    stderr = process.communicate()[1]
    [folder] = project.root.glob("runs/kernel_opt/*")
    assert not (folder / "run.json").exists()
    return folder, stderr


def results(folder):
    return {file: file.read_bytes() for file in folder.glob(RESULT)}


def outcome(kernels):
    return {
        name: (each["decision"], each["checked"], sorted(attempt["summary"] for attempt in each["attempts"]))
        for name, each in kernels.items()
    }


def test_a_run_that_is_killed_again_and_again_decides_the_same_and_repeats_no_attempt(project):
    program = ["--", *project.program(PROGRAM)]
    folder, _ = stop_at(project, "request.json", *program)
    resume, kept = ["--resume", folder.name], {}
    stop_at(project, "logs/capture.log", *resume)
    stop_at(project, RESULT, *resume)
    kept |= results(folder)

    shipped = (project.root / "kernels.py").read_text()
    project.write("kernels.py", shipped + "# Edited.\n")
    refused = project.hyperloom("run", *resume)
    assert refused.returncode == 2 and "kernels.py has changed" in refused.stderr
    project.write("kernels.py", shipped)
    assert "not finished" in project.hyperloom("report").stdout

    # After the kill, since more attempts may finish while an interrupted run closes.
    _, stderr = stop_at(project, RESULT, *resume, number=signal.SIGINT, count=len(kept) + 1)
    assert f"--resume {folder}" in stderr and "Traceback" not in stderr
    kept = results(folder) | kept
    stop_at(project, "logs/validate-*", *resume)
    kept = results(folder) | kept
    kernels, _ = project.run(*resume)
    questions = [json.loads(each)["question"] for each in results(folder).values()]
    assert kept.items() <= results(folder).items()
    assert len(set(questions)) == len(questions) == sum(len(each["attempts"]) for each in kernels.values())
    assert outcome(kernels) == outcome(project.run("--validate", "0", *program)[0])


def test_no_reply_is_paid_for_twice_and_a_live_run_is_not_resumed(project, server):
    asked_again, released = threading.Event(), threading.Event()
    edit = {"old": "x.numel()\n    BLOCK = 64", "new": "x.numel()\n    BLOCK = 256"}

    def answer(request):
        if len(request["messages"]) > 2:
            asked_again.set()
            released.wait()
            return {"edits": [edit]}
        is_edit = "Make this change" in request["messages"][-1]["content"]
        return {"edits": [{**edit, "new": "("}]} if is_edit else {"directions": [{"title": "wider"}]}

    server.answer = answer
    program = project.program("scale(torch.randn(700).cuda())")
    process = project.start("run", "--backend", "agent", "--validate", "0", "--", *program)
    try:
        assert asked_again.wait(120)
        [folder] = project.root.glob("runs/kernel_opt/*")
        assert "still going on" in project.hyperloom("run", "--resume", folder).stderr
    finally:
        process.kill()
        process.communicate()
        released.set()
    server.requests.clear()
    kernel = project.run("--resume", folder)[0]["scale_kernel"]
    assert [len(each["messages"]) for each in server.requests] == [1, 4]  # The greeting, and the lost repair.
    assert (kernel["decision"], kernel["tokens"], len(kernel["attempts"])) == ("unmeasured", 3000, 2)


def test_a_full_disk_stops_the_run_with_one_line_and_it_goes_on_with_more_room(project):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace, for a small disk of its own")
    script = """
        mkdir runs && mount -t tmpfs -o size=8m tmpfs runs
        fill() { until ls runs/kernel_opt/*/*/attempts/0001.json; do sleep 0.02; done; cat /dev/zero; }
        fill > runs/full 2>/dev/null &
        "$@" 2> first.log; echo $? >> first.log
        kill $! 2>/dev/null; rm runs/full
        "$1" -m hyperloom run --json --resume runs/kernel_opt/*
    """
    program = project.program("scale(torch.randn(700).cuda())")
    process = project.start(
        "run", "--validate", "0", "--", *program, inside=[*private, "sh", "-c", script, "sh"]
    )
    stdout, stderr = process.communicate()
    *_, complaint, status = (first := (project.root / "first.log").read_text()).splitlines()
    assert status == "1" and "the run stopped" in complaint and "Traceback" not in first
    [kernel] = json.loads(stdout or pytest.fail(stderr))["kernels"]
    assert (kernel["decision"], kernel["checked"]) == ("unmeasured", True)
    assert "failed" not in {each["outcome"] for each in kernel["attempts"]}


def test_a_disk_that_fills_with_tensors_stops_the_run_and_it_goes_on_with_more_room(project):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace, for a small disk of its own")
    script = """
        mkdir runs && mount -t tmpfs -o size=1m tmpfs runs
        "$@" 2> first.log; echo $? >> first.log
        mount -o remount,size=32m runs
        "$1" -m hyperloom run --json --resume runs/kernel_opt/*
    """
    program = project.program("accumulate(torch.randn(9000, 40), torch.randn(3, 40), torch.arange(3))")
    patch = project.write("mine.patch", project.variant("+ x, columns", "+ x + 0, columns").diff)
    process = project.start(
        "verify", patch, "--validate", "0", "--", *program, inside=[*private, "sh", "-c", script, "sh"]
    )
    stdout, stderr = process.communicate()
    *_, complaint, status = (project.root / "first.log").read_text().splitlines()
    assert status == "1" and "No space left on device" in complaint and "--resume" in complaint
    assert json.loads(stdout or pytest.fail(stderr))["decision"] == "unmeasured"
