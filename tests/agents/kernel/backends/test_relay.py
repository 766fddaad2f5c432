"""The agent with its replies in files: one round for each run, on machines that share only that folder."""

import json
import math
import re
import shutil
from types import SimpleNamespace

import pytest
from places import WORKLOADS
from scripted_gpu import BYTES_PER_US, ScriptedGpu

from hyperloom.agents.kernel.backends.fuse import rows
from hyperloom.commands.editing import opened
from hyperloom.commands.run import optimise
from hyperloom.orchestrator.progress import Silent
from hyperloom.orchestrator.request import Request
from hyperloom.patches.diff import make_diff
from hyperloom.settings import Settings

PROGRAM = "scale(torch.randn(400))"
KERNEL = """
@triton.jit
def fresh_kernel(x_ptr, out_ptr, size, factor, TILE: tl.constexpr):
    offsets = tl.program_id(0) * TILE + tl.arange(0, TILE)
    tl.store(out_ptr + offsets, factor * tl.load(x_ptr + offsets, offsets < size), offsets < size)
"""
LAUNCH = """    TILE = 32
    fresh_kernel[(triton.cdiv(size, TILE),)](x, out, size, factor, TILE=TILE)
    return out
"""
WHOLE = {
    "summary": "a fresh kernel",
    "edits": [{"old": "", "new": KERNEL}, {"old": "    BLOCK = 64\n", "new": LAUNCH + "    BLOCK = 64\n"}],
    "knobs": [{"name": "TILE", "values": [64, 128]}],
}
REORDERED = {"summary": "reordered", "edits": [{"old": "x * factor", "new": "factor * x"}]}
WRONG = {"summary": "a sum", "edits": [{"old": "x * factor", "new": "x + factor"}]}
SQUARE = """
import torch
import triton
import triton.language as tl


@triton.jit
def square_kernel(x_ptr, out_ptr, size, SIDE: tl.constexpr):
    steps = tl.arange(0, SIDE)
    rows, columns = (tl.program_id(0) * SIDE + steps)[:, None], (tl.program_id(1) * SIDE + steps)[None, :]
    total = tl.zeros((SIDE, SIDE), tl.float32)
    for start in range(0, size, SIDE):
        left = tl.load(x_ptr + rows * size + start + steps[None, :])
        total += tl.dot(left, tl.load(x_ptr + (start + steps[:, None]) * size + columns))
    tl.store(out_ptr + rows * size + columns, total)


def square(x):
    assert x.shape == (128, 128)
    out = torch.empty_like(x)
    square_kernel[lambda meta: (128 // meta["SIDE"],) * 2](x, out, 128, SIDE=32)
    return out
"""


def time_us(launch):
    """As written the fresh kernel is the slowest. Its tile and its warps make it the fastest."""
    if launch.kernel.function.startswith("fresh"):
        return (
            10 * 3 ** abs(math.log2(launch.constexprs["TILE"] / 64)) * (launch.options.get("num_warps") != 2)
            + 20
        )
    return 30 if launch.constexprs.get("BLOCK") == 128 else 45


def reply(folder, number, *changes):
    directions = [{"title": f"direction {place}"} for place in range(len(changes))]
    (folder / f"{number}-plan.json").write_text(json.dumps({"directions": directions}))
    for place, change in enumerate(changes, 1):
        (folder / f"{number}-edit{place}.json").write_text(json.dumps(change))


def run_in(project, program, gpu, **settings):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(project.root)
        gpu.install(monkeypatch)
        settings = Settings(cache_dir=None, patience_s=120, validation_pairs=0, **settings)
        run, folder = optimise(Request(command=project.program(program)), settings, Silent())
    return run.dispatched[0], folder


@pytest.fixture(scope="module")
def relayed(new_project, tmp_path_factory):
    replies, seen = tmp_path_factory.mktemp("replies"), SimpleNamespace(roots=[])
    seen.folder = replies / "kernels-scale"

    def run(*backends, **settings):
        seen.roots.append((project := new_project()).root)
        options = {"backends": backends, "agent_replies": replies, "agent_rounds": 2, **settings}
        return run_in(project, PROGRAM, ScriptedGpu(time_us), **options)

    seen.asking, _ = run("tune", "agent", budget_s=1e-3)
    reply(seen.folder, 1, WHOLE, REORDERED, WRONG)
    seen.answered, _ = run("agent")
    renamed = [
        {"old": "", "new": KERNEL.replace("fresh", "other")},
        {"old": "fresh_kernel[", "new": "other_kernel["},
    ]
    reply(
        seen.folder, 2, {"edits": [{"old": "no such text", "new": ""}]}, {"summary": "2nd", "edits": renamed}
    )
    seen.last, seen.run = run("tune", "agent", budget_s=1e-3)
    return seen


def test_the_first_run_asks_about_the_tuned_code_and_keeps_that(relayed):
    assert (relayed.asking.decision, relayed.asking.backend) == ("keep", "tune")
    assert any("1-question.md" in each for each in relayed.asking.remarks)
    question = (relayed.folder / "1-question.md").read_text()
    assert all(part in question for part in ('"BLOCK": 128', "x=(torch.float32, 400)", "`1-edit2.json`"))


def test_each_excerpt_is_headed_by_its_first_line_which_profiles_count_from(project, tmp_path):
    lines = SQUARE.replace("def square(", "def unused():\n    pass\n\n\ndef square(").splitlines()
    project.write("square.py", "\n".join(lines))
    program = "from square import *\nsquare(torch.randn(128, 128).half())"
    run_in(project, program, ScriptedGpu(lambda launch: 50), backends=("agent",), agent_replies=tmp_path)
    question = (tmp_path / "square-square" / "1-question.md").read_text()
    heads = re.findall(r"square.py, from line (\d+):\n\n```\n(.*)", question)
    assert [(lines[int(number) - 1], text) for number, text in heads] == [
        ("import torch",) * 2,
        ("def square(x):",) * 2,
    ]
    assert "The shipped code's products would take" in question


def test_each_correct_edit_is_tuned_before_it_is_ranked(relayed):
    whole, reordered, wrong = json.loads((relayed.folder / "1-round.json").read_text())["tried"]
    assert whole["untuned"] < reordered["untuned"] < whole["attempt"]["speedup"]
    assert wrong["attempt"]["outcome"] == "wrong"


def test_the_next_question_starts_from_the_best_and_shows_what_was_refused(relayed):
    assert relayed.answered.decision == "no_variant" and "2-question.md" in relayed.answered.detail
    told, code = (relayed.folder / "2-question.md").read_text().split("## The code")
    assert "a sum: wrong" in told and "+    tl.store(out_ptr + offsets, x + factor" in told
    assert "def fresh_kernel(" in code and "num_warps=2" in code and "which added `fresh_kernel`" in code


def test_the_last_run_judges_no_earlier_round_again_and_confirms_the_best(relayed):
    last = relayed.last
    assert (last.decision, last.backend) == ("keep", "agent")
    assert (last.speedup, last.lead.estimate) == pytest.approx((45 / 20, 30 / 20), rel=0.02)
    assert all("2nd" in each.summary and each.speedup for each in last.attempts if each.backend == "agent")
    assert "fresh_kernel_for_scale[" in relayed.run.read(last.patch)


def test_the_files_name_no_path_of_a_machine(relayed):
    texts = [each.read_text() for each in relayed.folder.iterdir()]
    assert not any(str(root) in text for root in relayed.roots for text in texts)


def test_rounds_from_another_gpu_are_not_ranked_with_this_ones(relayed, project, tmp_path):
    (folder := tmp_path / "kernels-scale").mkdir()
    first = json.loads((relayed.folder / "1-round.json").read_text())
    (folder / "1-round.json").write_text(json.dumps({**first, "gpu": "H200", "tried": None}))
    kernel, _ = run_in(project, PROGRAM, ScriptedGpu(time_us), backends=("agent",), agent_replies=tmp_path)
    assert kernel.decision == "failed" and "are from H200, and this GPU is MI355X" in kernel.detail


def test_a_kernel_at_its_floor_costs_no_question(project, tmp_path):
    gpu = ScriptedGpu(lambda launch: 1.02 * (1 + 2 * 1600 / BYTES_PER_US))
    kernel, _ = run_in(project, PROGRAM, gpu, backends=("agent",), agent_replies=tmp_path)
    assert any("at its floor: 98%" in each for each in kernel.remarks) and not list(tmp_path.glob("*/*.md"))


def test_a_method_takes_an_edit_on_top_of_its_tuning(project, tmp_path):
    shutil.copy(WORKLOADS / "methods.py", project.root)
    (folder := tmp_path / "methods-Shift-forward").mkdir()
    old = "        out = torch.empty_like(x)\n"
    launch = "        shift_kernel[(1,)](x, self.bias, out, x.numel(), self.options.factor, BLOCK=512)\n"
    handed_on = "        assert getattr(self, 'bias', 1) is not None\n"
    reply(
        folder,
        1,
        *(
            {"edits": [{"old": old, "new": old + new}]}
            for new in (f"{launch}        return out\n", handed_on)
        ),
    )
    gpu = ScriptedGpu(lambda launch: {512: 10, 128: 20}.get(launch.constexprs["BLOCK"], 40))
    settings = {"backends": ("tune", "agent"), "agent_replies": tmp_path, "agent_rounds": 1, "budget_s": 1e-3}
    kernel, run = run_in(project, "from methods import *\nShift()(torch.randn(300))", gpu, **settings)
    assert (kernel.decision, kernel.backend) == ("keep", "agent") and kernel.lead.estimate > 1.9
    assert "+            return Shift_forward_optimised(self, x)" in run.read(kernel.patch)
    assert any("uses `self` as a whole" in each.detail for each in kernel.attempts)
    done = project.hyperloom("verify", run.path, "--validate", 0, "--json")
    assert json.loads(done.stdout)["decision"] == "unmeasured", done.stdout


def test_a_fused_kernel_takes_the_agents_edit_and_then_a_submitted_one(project, tmp_path, monkeypatch):
    shutil.copytree(WORKLOADS / "eager", project.root / "eager")
    monkeypatch.setitem(rows.MOST_ELEMENTS, True, 1 << 12)
    program = "from eager.layers import clipped\nfor _ in range(3):\n    clipped(torch.randn(20, 64))"

    def time_us(launch):
        return {"quick": 40, "quicker": 20}.get(launch.kernel.function, 80) if launch.grid else 160

    def renamed(text, name):
        return text.replace(text.split("def ")[1].partition("(")[0], name)

    gpu = ScriptedGpu(time_us, host_us=lambda launch: 5)
    settings = {"backends": ("fuse", "agent"), "agent_replies": tmp_path, "agent_rounds": 1, "budget_s": 1e-3}
    run_in(project, program, gpu, **settings)
    [folder] = tmp_path.iterdir()
    [(file, [code])] = json.loads((folder / "1-round.json").read_text())["shown"].items()
    assert "x = x * 3 + 1" in (folder / "1-question.md").read_text() and "_is_eager" not in code
    at_one_size = code.rstrip() + " if x.shape[0] != 53 else x\n"
    reply(
        folder,
        1,
        *(
            {"edits": [{"old": code, "new": new}]}
            for new in (renamed(code, "quick"), at_one_size, code + "len = abs\n")
        ),
    )
    kernel, run = run_in(project, program, gpu, **settings)
    assert (kernel.decision, kernel.backend) == ("keep", "agent") and kernel.lead.estimate > 1.9
    assert any(each.outcome == "wrong" and "grown to 53" in each.detail for each in kernel.attempts)
    assert any("defines `len`" in each.detail for each in kernel.attempts)

    gpu.install(monkeypatch)
    with opened(run, Settings(cache_dir=None, patience_s=120), Silent()) as judge:
        task = judge.task(kernel.name)
        text = task.partition(f"{file}, from line ")[2].split("```\n")[1]
        diff = make_diff(project.root, project.root / file, text, renamed(text, "quicker"))
        judged = judge.judge(kernel.name, judge.check(kernel.name, diff, "quicker"), submits=True)
        assert "def quicker(" in judge.task(kernel.name)
    assert judged.decision == "keep" and "def quicker(" in judged.patch.read_text()
    done = project.hyperloom("verify", run.path, "--validate", 0, "--json")
    assert json.loads(done.stdout)["decision"] == "unmeasured", done.stdout


def test_another_edit_is_judged_if_the_best_fails_as_a_guarded_copy(project, tmp_path):
    (folder := tmp_path / "kernels-scale").mkdir()
    named = "    assert fresh_kernel.__name__ == 'fresh_kernel'\n" + LAUNCH.replace("32", "64")
    edits = [{"old": "", "new": KERNEL}, {"old": "    BLOCK = 64\n", "new": named + "    BLOCK = 64\n"}]
    wider = {"old": "x.numel()\n    BLOCK = 64", "new": "x.numel()\n    BLOCK = 128"}
    reply(folder, 1, {**WHOLE, "edits": edits}, {"summary": "wider", "edits": [wider]})
    settings = {"backends": ("agent",), "agent_replies": tmp_path, "agent_rounds": 1}
    kernel, _ = run_in(project, PROGRAM, ScriptedGpu(time_us), **settings)
    assert (kernel.decision, kernel.speedup) == ("keep", pytest.approx(45 / 30, rel=0.02)), kernel.detail
    assert "Its first finalist was refused" in "".join(kernel.remarks)


def test_an_edit_that_burdens_the_host_is_refused_in_its_own_round(project, tmp_path):
    (folder := tmp_path / "kernels-scale").mkdir()
    reply(folder, 1, WHOLE)
    gpu = ScriptedGpu(time_us, host_us=lambda launch: 500 if "fresh" in launch.kernel.function else 20)
    run_in(project, PROGRAM, gpu, backends=("agent",), agent_replies=tmp_path)
    assert "dropped: it takes 500 us on the host" in (folder / "2-question.md").read_text()


def test_an_edit_that_is_too_large_for_the_gpu_gets_fewer_stages(project, tmp_path):
    project.write("square.py", SQUARE)
    (folder := tmp_path / "square-square").mkdir()
    reply(folder, 1, {"edits": [{"old": "SIDE=32", "new": "SIDE=128, num_warps=8, num_stages=4"}]})
    settings = {"backends": ("agent",), "agent_replies": tmp_path, "agent_rounds": 1, "budget_s": 1e-3}
    gpu = ScriptedGpu(lambda launch: 6400 / launch.constexprs["SIDE"])
    kernel, _ = run_in(project, "from square import *\nsquare(torch.randn(128, 128).half())", gpu, **settings)
    assert kernel.attempts[0].outcome == "dropped" and "LDS" in kernel.attempts[0].detail
    assert kernel.decision == "keep", kernel.detail
