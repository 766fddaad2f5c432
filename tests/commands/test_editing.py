"""A finished run, opened for the edits of a coding agent."""

import asyncio
import contextlib
import functools
import json
import math
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
from scripted_gpu import ScriptedGpu

from hyperloom.commands.editing import opened
from hyperloom.commands.run import optimise
from hyperloom.errors import InputError
from hyperloom.orchestrator.progress import Silent
from hyperloom.orchestrator.request import Request
from hyperloom.patches.diff import make_diff
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder

mcp = pytest.importorskip("mcp")
mcp_tools = pytest.importorskip("hyperloom.cli.mcp_tools")

PROGRAM = """
with open("starts", "a") as starts:
    print("started", file=starts)
for _ in range(3):
    scale(torch.randn(400))
"""
KEY = "sk-0123456789abcdefghij"
SETTINGS = {"cache_dir": None, "patience_s": 120}


def time_us(launch):
    """The tuner's one batch gets a doubling from the shipped 64, and the best is three away."""
    return 10 * (1 + abs(math.log2(launch.constexprs["BLOCK"] / 512)))


def edit(project, old, new):
    file = project.root / "kernels.py"
    return make_diff(project.root, file, file.read_text(), file.read_text().replace(old, new, 1))


@pytest.fixture(scope="module")
def session(new_project):
    """What a client is told, step by step."""
    project, told = new_project(), SimpleNamespace()

    async def converse(client):
        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            return result.content[0].text if result.is_error else result.structured_content

        async def on_edit(tool, diff, **arguments):
            return await call(tool, kernel="scale_kernel", diff=diff, **arguments)

        wrong, faster = edit(project, "x * factor", "x + factor"), edit(project, "BLOCK = 64", "BLOCK = 256")
        told.kernels = (await call("list_kernels"))["result"]
        told.task = (await call("read_task", kernel="scale_kernel"))["result"]
        told.unknown = await call("read_task", kernel="another")
        told.elsewhere = await on_edit(
            "check_edit", make_diff(project.root, project.root / "new.py", None, "x\n")
        )
        told.checked = [(await on_edit("check_edit", each))["result"] for each in (wrong, faster)]
        told.diagnosis = (await on_edit("diagnose_edit", faster))["result"]
        told.tuned = (await on_edit("tune_edit", faster, values={"BLOCK": [512, 1024]}))["result"]
        told.tuned_again = (await on_edit("tune_edit", faster, values={"BLOCK": [512]}))["result"]
        quoting = edit(project, "BLOCK = 64", f"BLOCK = int({KEY!r})")
        told.quoted = (await on_edit("check_edit", quoting))["result"]
        with told.folder.held(), pytest.raises(InputError) as told.second:  # `apply` waits for the first.
            opened(told.folder, Settings(), Silent()).__enter__()
        told.submitted = [await on_edit("submit_edit", each) for each in (wrong, told.tuned, faster)]

    async def connect(server):
        async with mcp.Client(server) as client:
            await converse(client)

    with pytest.MonkeyPatch.context() as monkeypatch, contextlib.ExitStack() as closing:
        monkeypatch.chdir(project.root)
        ScriptedGpu(time_us).install(monkeypatch)
        settings = Settings(**SETTINGS, budget_s=1e-3, validation_pairs=0)
        command = (*project.program(PROGRAM), "--api-key", KEY)
        told.before, told.folder = optimise(Request(command=command), settings, Silent())
        told.starts = (project.root / "starts").read_text()
        asyncio.run(connect(mcp_tools.server_of(mcp_tools.Tools(Settings(**SETTINGS), closing))))
    told.project = project
    return told


def test_an_agent_is_told_the_kernels_and_the_task(session):
    [kernel] = session.kernels
    assert (kernel["kernel"], kernel["speedup"]) == ("scale_kernel", pytest.approx(4 / 3, rel=0.02))
    assert "def scale_kernel(" in session.task and "The run has a patch that is 1.3" in session.task
    assert "it has scale_kernel" in session.unknown and "may change only kernels.py" in session.elsewhere


def test_an_edit_is_checked_timed_and_tuned_without_the_workload(session):
    wrong, faster = session.checked
    assert wrong.startswith("wrong: ") and float(faster.split()[1].rstrip("x")) == pytest.approx(2, rel=0.02)
    assert "scale_kernel" in session.diagnosis and "+    BLOCK = 512" in session.tuned
    assert "+    BLOCK = 512" in session.tuned_again
    assert (session.project.root / "starts").read_text() == session.starts


def test_only_an_edit_that_beats_the_best_becomes_the_patch(session):
    wrong, best, lesser = session.submitted
    assert (wrong["decision"], wrong["patch"], wrong["floor"]) == ("wrong", None, None)
    assert (lesser["decision"], lesser["patch"]) == ("keep", None) and "slower" in lesser["remarks"][0]
    assert 0.02 < best["floor"] < lesser["floor"]
    [kernel], [earlier] = session.folder.load().dispatched, session.before.dispatched
    assert (kernel.backend, kernel.decision, kernel.speedup) == (
        "submitted",
        "keep",
        pytest.approx(4, rel=0.02),
    )
    assert str(session.folder.file(kernel.patch)) == best["patch"] and kernel.domain
    assert len(kernel.attempts) > len(earlier.attempts)
    [replaced] = session.folder.path.glob("*/attempts/replaced-*.patch")
    assert '"BLOCK": 128' in replaced.read_text() and "BLOCK = 512" in session.folder.read(kernel.patch)
    assert "has not run with a patch that was submitted" in session.folder.read("report.md")


def test_a_key_that_an_error_repeats_is_neither_told_nor_stored(session):
    assert session.quoted.startswith("failed: ") and "'***'" in session.quoted
    assert "'***'" in session.folder.read("run.json")
    assert not any(KEY in session.folder.read(each) for each in ("run.json", "report.md", "report.html"))


def test_an_open_run_keeps_out_another_judge_and_not_apply(session):
    assert "is open in another" in str(session.second.value)


def test_an_applied_run_takes_no_edit(session):
    project, run = session.project, session.folder.id
    patch = project.write("edit.patch", edit(project, "BLOCK = 64", "BLOCK = 32"))
    assert project.hyperloom("apply", run).returncode == 0
    done = project.hyperloom("judge", run, "scale_kernel", patch)
    assert project.hyperloom("revert", run).returncode == 0
    assert done.returncode == 2 and f"`hyperloom revert {run}`" in done.stderr


def test_the_server_speaks_over_standard_input_and_output(session):
    command = {"command": sys.executable, "args": ["-m", "hyperloom", "mcp"], "cwd": session.project.root}

    async def ask():
        async with mcp.Client(mcp.StdioServerParameters(**command, env=dict(os.environ))) as client:
            return (await client.list_tools()).tools, await client.call_tool("list_kernels", {})

    tools, listed = asyncio.run(ask())
    assert len(tools) == 6 and all(tool.description for tool in tools)
    assert [each["kernel"] for each in listed.structured_content["result"]] == ["scale_kernel"]


def test_the_server_ends_on_an_interrupt_while_its_input_is_open(project):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    heed = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # A background job ignores it.
    command = [sys.executable, "-m", "hyperloom", "mcp"]
    with subprocess.Popen(command, cwd=project.root, preexec_fn=heed, **pipes) as server:
        server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        server.stdin.flush()
        assert server.stdout.readline()
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 130 and b"Traceback" not in server.stderr.read()


def test_the_command_judges_without_a_gpu_and_leaves_the_run_as_it_was(project):
    _, folder = project.run("--validate", 0, "--budget", "1s", "--", *project.program(PROGRAM))
    stored = (folder / "run.json").read_text()
    for new, decision, status in (("factor * x", "unmeasured", 0), ("x * factor * 2", "wrong", 1)):
        patch = project.write("edit.patch", edit(project, "x * factor", new))
        done = project.hyperloom("judge", folder, "scale_kernel", patch, "--json")
        assert (json.loads(done.stdout)["decision"], done.returncode) == (decision, status), done.stderr
    assert (folder / "run.json").read_text() == stored

    run, source = json.loads(stored), project.root / "kernels.py"
    run["kernels"][0] |= {"patch": None, "patch_root": None, "patch_base": {}, "sources": {}}
    (folder / "run.json").write_text(json.dumps(run))
    source.write_text(source.read_text() + "# Edited after a run that left no patch.\n")
    for refusal, change in (("has changed since the run", source.touch), ("is gone", source.unlink)):
        change()
        with (
            pytest.raises(InputError, match=refusal),
            opened(RunFolder(folder), Settings(), Silent()) as judge,
        ):
            judge.task("scale_kernel")
