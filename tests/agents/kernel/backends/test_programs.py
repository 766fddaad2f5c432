"""forge, GEAK and plug-ins. The programs are stand-ins of our own, which really run the driver."""

import json
import math
import os
import re
import select
import sys
import threading
import time
from pathlib import Path

import pytest
from places import WORKLOADS

from hyperloom.agents.kernel.backends import registry
from hyperloom.agents.kernel.backends.backend import Task
from hyperloom.agents.kernel.backends.budget import Budget
from hyperloom.agents.kernel.backends.programs import driver_server, handoff
from hyperloom.agents.kernel.backends.programs.protocols import spoken
from hyperloom.agents.kernel.backends.task.bundle import Bundle, Draft
from hyperloom.errors import InputError
from hyperloom.records.judging import Attempt
from hyperloom.records.triage import Kernel
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.targets import target_named

KEY = "sk-test-0123456789"
PROGRAM = "scale(torch.randn(700).cuda())"
BACKENDS = {"kernelforge": "forge", "kernel-agents": "forge", "geak": "geak", "mini": "geak"}


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(conduct, *names):
        text = (WORKLOADS / "optimiser.py").read_text()
        for name in names:
            (tmp_path / name).write_text(f"#!{sys.executable}\n{text}")
            (tmp_path / name).chmod(0o755)
        monkeypatch.setenv("CONDUCT", conduct)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.defpath}")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")  # The stand-ins never call it.
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    return install


@pytest.fixture(scope="module")
def recorded(new_project):
    with new_project().record(PROGRAM, "scale_kernel") as recorded:
        yield recorded


@pytest.fixture
def bundle(recorded, tmp_path, monkeypatch):
    def with_times(flags, draft):
        """The programs insist on times. The judge has none, and never sees these."""
        timed = draft.attempt.model_copy(update={"times_us": (30,), "speedup": 1})
        return spoken(flags, Draft(draft.texts, timed))

    monkeypatch.setattr(driver_server, "spoken", with_times)
    judge, conditions = recorded.judge("scale_kernel"), recorded.conditions
    task = Task(judge.baseline, conditions.target, (), 0.02, Budget(10_000_000_000, 1), "3.6.0", None)
    found = {"kind": "triton", "status": "patchable", "source": None, "method": None, "reason": ""}
    kernels = (Kernel(name="scale_kernel", calls=1, time_us=1, **found),)
    places = recorded.workers, recorded.folder, tmp_path.name
    return Bundle("test", task, kernels, None, (), judge, *places)


def generate(name, bundle):
    [backend] = registry.prepare(Settings(backends=[BACKENDS[name]]))
    return backend.generate(bundle), bundle.run.read(f"{bundle.folder}/output.log")


@pytest.mark.parametrize("name", BACKENDS)
def test_an_honest_patch_is_taken_without_its_number_or_the_key(install, bundle, name):
    install("honest", name)
    proposal, log = generate(name, bundle)
    assert proposal.fault is None, log
    assert "+    BLOCK = 512" in proposal.finalist.diff and "driver: allclose: True" in log
    assert {each.speedup for each in bundle.judge.attempts} == {None} and KEY[:8] not in log
    assert proposal.notes == ()


def test_forge_is_given_its_reserve_on_top_and_is_then_asked_to_stop(install, bundle, tmp_path, monkeypatch):
    install("patient", "kernelforge")
    os.mkfifo(tmp_path / "waiting")
    monkeypatch.setenv("WAITING", str(tmp_path / "waiting"))
    left_s = [3600]
    monkeypatch.setattr(bundle, "time_left", lambda: left_s[0])

    def wind_up_once_it_waits():
        (tmp_path / "waiting").read_text()
        left_s[0] = 180

    threading.Thread(target=wind_up_once_it_waits, daemon=True).start()
    proposal, log = generate("kernelforge", bundle)
    assert (proposal.fault, proposal.notes) == (None, ()) and "starts rounds for 3420 s" in log
    assert "factor * x" in bundle.drafts[-1].texts["kernels.py"]


def test_forge_with_too_little_time_for_a_round_is_remarked_on(install, bundle):
    install("fussy", "kernelforge")
    bundle.task.budget.deadline = time.monotonic() + 600
    proposal, _ = generate("kernelforge", bundle)
    assert "reckons 1830 s" in proposal.notes[0] and "refused its arguments" in proposal.fault


def test_geak_running_out_of_time_is_no_fault_and_its_patch_files_are_taken(install, bundle):
    install("late", "geak")
    proposal, log = generate("geak", bundle)
    assert proposal.fault is None and "--budget ran out" in proposal.notes[0], log
    assert "factor * x" in bundle.drafts[-1].texts["kernels.py"]


def test_an_error_that_mini_swallows_is_a_fault(install, bundle):
    install("refused", "mini")
    assert generate("mini", bundle)[0].fault == "it failed: Error code: 401"


def test_forge_is_refused_at_once_without_a_gpu_or_with_claude_at_an_openai_endpoint(install, project):
    install("honest", "kernelforge")
    done = project.hyperloom("run", "--model", "demo", "--backend", "tune,forge")
    assert done.returncode == 2 and "GPU" in done.stderr and not (project.root / "runs").exists()
    with pytest.raises(InputError, match="ANTHROPIC_API_KEY"):
        registry.prepare(Settings(backends=["forge"], llm_model="anthropic/claude-opus"))


@pytest.mark.parametrize("name", ["kernelforge", "geak"])
@pytest.mark.parametrize("conduct", ["lying", "tampering"])
def test_a_false_claim_gets_nowhere_even_with_an_edited_driver(install, bundle, name, conduct):
    install(conduct, name)
    proposal, log = generate(name, bundle)
    assert (proposal.finalist, proposal.fault) == (None, None)
    assert [each.outcome for each in bundle.judge.attempts] == ["wrong"]
    assert f"driver: allclose: {conduct == 'tampering'}" in log
    assert ("Dropped its changes to driver.py." in proposal.notes) == (conduct == "tampering")


@pytest.mark.parametrize("name", ["kernelforge", "mini"])
def test_at_the_deadline_the_tree_is_stopped_and_its_best_is_salvaged(
    install, bundle, name, tmp_path, monkeypatch
):
    install("endless", name)
    os.mkfifo(tmp_path / "orphan")
    monkeypatch.setenv("ORPHAN", str(tmp_path / "orphan"))
    held = []

    def end_the_budget_once_it_lingers():
        held.append((tmp_path / "orphan").open())
        bundle.task.budget.deadline = -math.inf

    threading.Thread(target=end_the_budget_once_it_lingers, daemon=True).start()
    proposal, _ = generate(name, bundle)
    with held[0] as pipe:
        assert select.select([pipe], [], [], 30)[0] and pipe.read() == ""
    assert "+    BLOCK = 512" in proposal.finalist.diff and "--budget ran out" in proposal.notes[0]


@pytest.mark.parametrize(
    ("edits", "objection"),
    [
        (["x * factor", "factor * x"], None),
        (
            ["x * factor", "factor * x", "BLOCK = 64", "BLOCK = 32"],
            None,
        ),  # Other launchers keep the shipped kernel.
        (["-tl.load", "tl.load"], "`negate_kernel` in kernels.py, which no recorded call runs"),
        (["import torch", "import flash_attn\nimport torch"], "imports flash_attn"),
        (["def scale(", "def scale_("], "does not define `scale`"),
    ],
)
def test_a_change_that_the_judged_calls_cannot_prove_is_refused(bundle, edits, objection):
    text = bundle.sources.start["kernels.py"]
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        text = text.replace(old, new, 1)
    draft = bundle.vet({"kernels.py": text}, "an edit")
    assert draft.has_passed == (objection is None) and (objection or "") in draft.attempt.detail


def test_the_driver_prints_times_as_each_program_reads_them():
    attempt = Attempt(backend="", summary="", patch="", outcome="timed", speedup=1.5, times_us=(1000, 4000))
    cases = ["allclose: True", "case_ms: case1 1.000000", "case_ms: case2 4.000000"]
    assert spoken(["--bench-mode"], Draft({}, attempt))[0].splitlines() == [*cases, "mean_ms: 2.000000"]
    assert spoken(["--full-benchmark"], Draft({}, attempt))[0].splitlines()[3:] == [
        "GEAK_SHAPES_USED=[0, 1]", "GEAK_RESULT_SPEEDUP=1.5000", "GEAK_RESULT_LATENCY_MS=2.000000"
    ]  # fmt: skip


@pytest.mark.parametrize("backend", ["forge", "geak"])
def test_a_missing_program_is_named_before_any_work(install, project, backend):
    done = project.hyperloom("run", "--model", "demo", "--backend", f"tune,{backend}")
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and "is missing" in line and "install" in line
    assert not (project.root / "runs").exists()


def test_usage_errors_cost_the_others_nothing_and_a_plug_in_builds_on_the_tuner(
    install, project, monkeypatch
):
    install("fussy", "geak")
    project.write("site/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    project.write(
        "site/mine-1.dist-info/entry_points.txt",
        "[hyperloom.backends]\nmine = mine:optimise\nfussy = mine:refuse\n",
    )
    project.write(
        "site/mine.py",
        """
        import argparse

        def refuse(tree):
            argparse.ArgumentParser().error("--licence is required")

        def optimise(tree):
            file = tree / "kernels.py"
            file.write_text(file.read_text().replace("x * factor", "factor * x"))
        """,
    )
    monkeypatch.setenv("PYTHONPATH", str(project.root / "site"), prepend=os.pathsep)
    kernels, folder = project.run(
        "--backend", "fussy,tune,geak,mine", "--validate", "0", "--", *project.program(PROGRAM)
    )
    kernel = kernels["scale_kernel"]
    assert (kernel["decision"], kernel["checked"], kernel["backend"]) == ("unmeasured", True, "mine")
    patch = (folder / kernel["patch"]).read_text()
    assert "factor * x" in patch and "_SCALE_TABLE" in patch and "_SCALE_COPY_TABLE" in patch
    refusals = [each.partition(":")[0] for each in kernel["remarks"] if "--licence is required" in each]
    assert refusals == ["fussy", "geak"]
    assert len({each["patch"] for each in kernel["attempts"]}) == len(kernel["attempts"])


def test_kernels_that_share_a_launcher_go_together(install, project):
    install("honest", "mini")
    with (project.root / "kernels.py").open("a") as file:
        file.write(
            "\n\ndef both(x):\n    out, size = torch.empty_like(x), len(x)\n    BLOCK = 64\n"
            "    scale_kernel[(triton.cdiv(size, BLOCK),)](x, out, size, 2.0, BLOCK=BLOCK)\n"
            "    negate_kernel[(triton.cdiv(size, 128),)](out, out, size, BLOCK=128)\n    return out\n"
        )
    text = (project.root / "kernels.py").read_text()
    project.write("kernels.py", text.replace("BLOCK = 64", "BLOCK = 32", 2))
    program = project.program("both(torch.randn(700).cuda())")
    kernels, folder = project.run("--backend", "geak", "--validate", "0", "--", *program)
    assert [(each["decision"], each["backend"]) for each in kernels.values()] == [("unmeasured", "geak")] * 2
    [task] = folder.glob("*/geak/task.md")
    assert all(name in task.read_text().splitlines()[0] for name in kernels)
    assert project.hyperloom("apply", folder, "--unmeasured").returncode == 0
    assert (project.root / "kernels.py").read_text().count("BLOCK = 512") == 1


def test_geak_v4_gets_a_hand_off_and_its_patch_is_judged(project):
    program = project.program(PROGRAM)
    event = {"ph": "X", "cat": "kernel", "name": "scale_kernel", "pid": 0, "tid": 7, "ts": 0, "dur": 9}
    trace = project.write("trace.json", json.dumps({"traceEvents": [event]}))
    _, folder = project.run("--geak-handoff", "/models/m", "--trace", trace, "--source-root", ".")
    handoff = json.loads((folder / "geak-v4/handoff.json").read_text())
    assert (handoff["schema_version"], handoff["model_path"], handoff["gpu_type"]) == (
        2,
        "/models/m",
        "mi355x",
    )
    root = Path(handoff["exp_root"])
    [hints] = root.parent.glob("kernel-agent/**/kernel_candidates.json")
    assert root.name == "geak" and json.loads(hints.read_text())["hot_kernels"][0]["reusable_native_kernel"]

    patch = project.write("final.patch", project.variant("x * factor", "x + factor").diff)
    claim = {"status": "ok", "throughput_speedup": 2.0, "final_patch": str(patch)}
    done = project.hyperloom(
        "verify", project.write("result.json", json.dumps(claim)), "--json", "--", *program
    )
    assert (done.returncode, json.loads(done.stdout)["decision"]) == (1, "wrong")
    done = project.hyperloom("verify", project.write("result.json", '{"status": "no_gain"}'), "--", *program)
    assert done.returncode == 2 and "no_gain" in done.stderr


@pytest.mark.parametrize(
    ("flags", "tp"), [("--tp-size 8", 8), ("--tensor-parallel-size 1 -tp=4", 4), ("--http 80", None)]
)
def test_the_hand_off_has_the_commands_tp(tmp_path, flags, tp):
    folder = RunFolder.create(tmp_path)
    name = handoff.export(folder, "/models/m", (), target_named("MI355X"), ["engine", *flags.split()])
    assert json.loads(folder.read(name)).get("tp") == tp


@pytest.mark.parametrize("patch", ["", "final.diff"])
def test_a_result_whose_change_is_only_an_overlay_says_so(tmp_path, patch):
    (tmp_path / "final.diff").write_text("# No kernel was patched.\n")
    result = tmp_path / "result.json"
    result.write_text(json.dumps({"status": "ok", "final_patch": patch, "final_overlay": "/final/overlay"}))
    with pytest.raises(InputError, match=re.escape("final_overlay '/final/overlay'")):
        handoff.returned_patch(result)


def test_a_joint_patch_that_is_wrong_for_one_kernel_is_offered_for_none(project, monkeypatch):
    with (project.root / "kernels.py").open("a") as file:
        file.write(
            "\n\ndef either(x):\n    out, size = torch.empty_like(x), len(x)\n    if size > 100:\n"
            "        scale_kernel[(triton.cdiv(size, 64),)](x, out, size, 2.0, BLOCK=64)\n    else:\n"
            "        negate_kernel[(1,)](x, out, size, BLOCK=128)\n    return out\n"
        )
    project.write("site/mine-1.dist-info/METADATA", "Name: mine\nVersion: 1\n")
    project.write("site/mine-1.dist-info/entry_points.txt", "[hyperloom.backends]\nmine = mine:optimise\n")
    project.write(
        "site/mine.py",
        """
        def optimise(tree):
            text = (tree / "kernels.py").read_text().replace("x * factor", "factor * x")
            (tree / "kernels.py").write_text(text.replace("-tl.load", "tl.load"))
        """,
    )
    monkeypatch.setenv("PYTHONPATH", str(project.root / "site"), prepend=os.pathsep)
    program = project.program("[either(torch.randn(size).cuda()) for size in (700, 700, 50)]")
    kernels, _ = project.run("--backend", "mine,tune", "--validate", "0", "--", *program)
    assert [(each["decision"], each["backend"]) for each in kernels.values()] == [("unmeasured", "tune")] * 2
