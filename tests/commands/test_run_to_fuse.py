"""Whole runs on eager code, from the profile to patches that are applied and used."""

import json
import shutil
import textwrap
from types import SimpleNamespace

import pytest
from places import WORKLOADS
from scripted_gpu import ScriptedGpu

from hyperloom.agents.kernel.backends.fuse import rows
from hyperloom.commands.run import optimise
from hyperloom.orchestrator.progress import Silent
from hyperloom.orchestrator.request import Request
from hyperloom.records.domain import Domain
from hyperloom.settings import Settings

PROGRAM = """
from eager.layers import Block, Cache, clipped, counted

block = Block(512).to("cuda", torch.bfloat16)
with torch.no_grad():
    for _ in range(3):
        block(torch.randn(1, 12, 512).bfloat16(), torch.randn(1, 512).bfloat16())
        clipped(torch.randn(20, 256))
        counted(torch.randn(20, 256))
        Cache().update(torch.randn(2, 9, 4, 32).transpose(1, 2))
"""
USER = """
import contextlib, functools, json, os

os.environ["TRITON_INTERPRET"] = "1"
import torch
from hyperloom.runtime.cpu.pretend import pretend_torch, pretend_triton
from hyperloom.targets import target_named

from eager import _fused_block, layers, options

launches, seen = [], {}
launcher = _fused_block.run_block
_fused_block.run_block = lambda *arguments: launches.append(1) or launcher(*arguments)


def call(name, batch=3, tokens=7, around=torch.no_grad, change=lambda block: None, dtype=torch.bfloat16):
    torch.manual_seed(0)
    block, x, gate = layers.Block(512).to(dtype), torch.randn(batch, tokens, 512), torch.randn(batch, 512)
    x, gate = x.to(dtype), gate.to(dtype)
    change(block)
    launches.clear()
    with around():
        found = block(x, gate)
        wanted = x + gate[:, None] * block.linear(x)
        torch.testing.assert_close(found, (wanted, block.norm(wanted)))
    seen[name] = len(launches)


call("on the CPU")
pretend_torch(target_named("MI355X"))
pretend_triton(target_named("MI355X"))
call("other sizes")
call("one token", tokens=1)
call("past the range", tokens=50)
call("empty", tokens=0)
call("another dtype", dtype=torch.float32)
call("autograd", around=contextlib.nullcontext)
call("another attribute", change=lambda block: setattr(block.norm, "eps", 1.0))
call("another class", change=lambda block: setattr(block, "norm", torch.nn.Tanh()))
call("a hook", change=lambda block: block.norm.register_forward_hook(lambda *given: -given[-1]))
call("its own forward", change=lambda block: setattr(block.norm, "forward", torch.tanh))
with torch.device("cpu"):
    call("a default device")
with torch.overrides.BaseTorchFunctionMode():
    call("a mode")
block, x = layers.Block(512).bfloat16().requires_grad_(False), torch.ones(3, 7, 512).bfloat16()
launches.clear()
block(x, torch._neg_view(x[:, 0].clone()))
seen["negated lazily"] = len(launches)
shipped = layers.Norm.forward
layers.Norm.forward = functools.wraps(shipped)(lambda self, x: -shipped(self, x))
call("a method replaced")
layers.Norm.forward = shipped
call("the method put back")
call("another global", change=lambda block: setattr(options, "OFFSET", True))
print(json.dumps(seen))
"""


def with_layers(project):
    shutil.copytree(WORKLOADS / "eager", project.root / "eager")
    return project.program(PROGRAM)


def named(kernels, function):
    return next(each for name, each in kernels.items() if name.startswith(f"{function}:"))


@pytest.fixture(scope="module")
def untimed(new_project):
    project = new_project()
    kernels, folder = project.run("--validate", 2, "--", *with_layers(project))
    return SimpleNamespace(project=project, kernels=kernels, folder=folder)


def test_a_chain_is_fused_across_a_submodule(untimed):
    block = named(untimed.kernels, "Block.forward")
    assert (block["kind"], block["decision"], block["checked"]) == ("chain", "unmeasured", True)
    assert "aten::rsqrt" in block["fusable"]["operators"] and "aten::addmm" in block["reason"]
    assert "another chain holds its calls" in named(untimed.kernels, "Norm.forward")["skipped"]
    validation = json.loads((untimed.folder / "run.json").read_text())["validation"]
    assert (validation["original_launches"], validation["patched_launches"]) == (0, 9)


def test_a_range_ends_before_the_size_at_which_the_shipped_code_branches(untimed):
    [domain] = named(untimed.kernels, "clipped")["domain"]
    assert (domain["sizes"]["tokens"]["low"], domain["sizes"]["tokens"]["high"]) == (1, 100)


def test_an_empty_cache_is_filled_by_a_copy_that_serves_no_other_cache(untimed):
    update = named(untimed.kernels, "Cache.update")
    assert (update["decision"], update["checked"]) == ("unmeasured", True)
    assert "_fits(self.keys, device, torch.float32, (0,))" in (untimed.folder / update["patch"]).read_text()


def test_code_with_an_effect_is_left_alone(untimed):
    assert "`noted` uses `CALLS`" in named(untimed.kernels, "counted")["skipped"]


def test_the_patches_are_verified(untimed):
    done = untimed.project.hyperloom("verify", untimed.folder, "--validate", 0, "--json")
    judged = [each for each in json.loads(done.stdout)["kernels"] if "decision" in each]
    assert [(each["decision"], each["checked"]) for each in judged] == [("unmeasured", True)] * 3, done.stdout


def test_an_edited_patch_is_not_passed(untimed, tmp_path):
    copy = shutil.copytree(untimed.folder, untimed.folder.with_name("edited"))
    patch = copy / named(untimed.kernels, "clipped")["patch"]
    patch.write_text(patch.read_text().replace("+    x = x * 3 + 1", "+    x = x * 4 + 1"))
    done = untimed.project.hyperloom("verify", copy, "--validate", 0, "--json")
    assert json.loads(done.stdout)["decision"] == "inconclusive"


def test_the_applied_patch_serves_its_domain_and_nothing_else(untimed):
    project, shipped = untimed.project, (WORKLOADS / "eager/layers.py").read_text()
    assert project.hyperloom("apply", "--unmeasured", untimed.folder).returncode == 0
    launches = json.loads(project.python(project.write("user.py", USER)))
    assert {name for name, count in launches.items() if count} == {
        "other sizes",
        "one token",
        "a default device",
        "the method put back",
    }
    assert project.hyperloom("revert", untimed.folder).returncode == 0
    assert (project.root / "eager/layers.py").read_text() == shipped
    assert not list(project.root.glob("eager/_fused*"))


def test_small_calls_stay_with_the_shipped_operators_if_those_launch_sooner(project, monkeypatch):
    shutil.copytree(WORKLOADS / "eager", project.root / "eager")
    program = project.program("""
        from eager.layers import clipped
        for tokens in (80, 2) * 3:
            clipped(torch.randn(tokens, 64))
    """)

    def time_us(launch):
        tokens = max(each.shape[0] for each in launch.tensors.values())
        return max(host_us(launch), tokens * (0.5 if launch.grid else 2))

    def host_us(launch):
        return 30 if launch.grid else 15

    ScriptedGpu(time_us, host_us=host_us).install(monkeypatch)
    monkeypatch.setitem(rows.MOST_ELEMENTS, True, 1 << 12)
    monkeypatch.chdir(project.root)
    settings = Settings(cache_dir=None, patience_s=120, validation_pairs=0)
    [kernel] = optimise(Request(command=program), settings, Silent())[0].dispatched
    assert kernel.decision == "keep" and 3 < kernel.speedup < 3.4, kernel.detail
    assert kernel.domain[0].sizes["tokens"].low in (15, 16)


JOINING = """
import torch


def joined(text, image, positions):
    both = torch.cat([text.relu(), image * 2], dim=1)
    return both * positions[:, None] + 1


def past_the_first(first, others, table):
    return torch.cat([first, others * table + 1], dim=-2)


def cut(both, text, table):
    image = both[:, : -text.shape[1]] * table[:, None] + 1
    return torch.cat([image, both[:, both.shape[1] - text.shape[1] :]], dim=1)


def partly(turned, rest, table):
    return torch.cat([turned * table + 1, rest], dim=-1)


def results(batch, words, patches):
    torch.manual_seed(0)
    text, image = torch.randn(batch, words, 2, 32), torch.randn(batch, patches, 2, 32)
    by_head, table = torch.randn(batch, 1 + patches, 2, 32).transpose(1, 2), torch.randn(patches, 32)
    turned = image.transpose(1, 2)
    calls = {
        joined: (text, image, torch.randn(words + patches, 32)),
        past_the_first: (by_head[:, :, :1], by_head[:, :, 1:], table),
        cut: (torch.cat([image, text], dim=1), text, table),
        partly: (turned, turned[..., 32:], table),
    }
    return [function(*arguments) for function, arguments in calls.items()]
"""


def test_sequences_are_joined_at_lengths_that_were_never_recorded(project):
    project.write("joining.py", JOINING)
    program = project.program("import joining\nfor _ in range(3):\n    joining.results(3, 12, 20)")
    _, folder = project.run("--validate", 0, "--", *program)
    project.write("shipped.py", JOINING)
    assert project.hyperloom("apply", "--unmeasured", folder).returncode == 0
    user = USER.partition("from eager")[0] + textwrap.dedent("""
        pretend_torch(target_named("MI355X"))
        pretend_triton(target_named("MI355X"))
        import joining, shipped

        served = []
        for name in [each for each in vars(joining) if each.startswith("_fused")]:
            def noting(*arguments, fused=getattr(joining, name)):
                served.append(fused(*arguments))
                return served[-1]
            setattr(joining, name, noting)
        for sizes in [(2, 5, 37), (1, 9, 9), (5, 1, 2)]:
            torch.testing.assert_close(joining.results(*sizes), shipped.results(*sizes), rtol=0, atol=0)
        print(sum(each is not None for each in served))
    """)
    assert int(project.python(project.write("user.py", user))) == 12


def test_a_joined_length_decides_which_calls_are_too_small(project, monkeypatch):
    project.write("joining.py", JOINING)
    program = project.program("""
        import joining
        for _ in range(3):
            joining.joined(torch.randn(2, 12, 2, 8), torch.randn(2, 20, 2, 8), torch.randn(32, 8))
    """)
    gpu = ScriptedGpu(
        lambda launch: 30 if launch.grid else 120, host_us=lambda launch: 30 if launch.grid else 15
    )
    gpu.install(monkeypatch)
    monkeypatch.setitem(rows.MOST_ELEMENTS, True, 1 << 12)
    monkeypatch.chdir(project.root)
    settings = Settings(cache_dir=None, patience_s=120, validation_pairs=0)
    [kernel] = optimise(Request(command=program), settings, Silent())[0].dispatched
    assert kernel.decision == "keep", kernel.detail
    served = [
        kernel.domain[0].holds({"batch": 1, "rows": words, "tokens": patches})
        for words, patches in [(7, 7), (1, 16), (16, 1), (128, 128), (128, 129)]
    ]
    assert served == [False, True, True, True, False]


TABLES = """
import torch


def apart(q, cos, sin):
    return (q * cos[:, None] + sin[:, None]).relu()


def paired(q, cos, sin):
    return (q * torch.stack([cos, sin], dim=-1)[:, None, :, :, 0] + 1).relu()


def filled(q, cos, sin):
    return (q * cos[:, None] + sin[:, None]).relu(), torch.ones_like(cos)
"""


def test_a_table_may_be_broadcast_only_if_the_shipped_code_agrees(project):
    project.write("tables.py", TABLES)
    program = project.program("""
        import tables
        for function, batch in [(tables.apart, 1), (tables.paired, 1), (tables.filled, 2)] * 3:
            function(torch.randn(2, 4, 12, 64), torch.randn(batch, 12, 64), torch.randn(batch, 12, 64))
    """)
    kernels, _ = project.run("--validate", 0, "--", *program)
    batches = {"apart": ("batch", True), "paired": ("1", False), "filled": ("batch", False)}
    for function, expected in batches.items():
        domain = Domain.model_validate(*named(kernels, function)["domain"])
        first = domain.arguments["cos"].shape[0]
        assert (str(first), first.or_one) == expected
        assert domain.sizes["batch"].high > 2 and domain.sizes["tokens"].high > 12


def test_an_axis_that_only_an_empty_tensor_has_is_no_obstacle(project):
    project.write("padding.py", "def padded(x, extra):\n    return (x * 2 + 1).relu() + extra.shape[2]\n")
    program = project.program("""
        import padding
        for _ in range(3):
            padding.padded(torch.randn(2, 12, 8), torch.randn(2, 20, 0))
    """)
    [kernel] = project.run("--validate", 0, "--", *program)[0].values()
    assert kernel["decision"] == "unmeasured", kernel["detail"]


def test_a_workload_with_nothing_to_do_is_told_what_would_help(project):
    program = project.program("""
        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh())
        for _ in range(3):
            (model(torch.randn(4, 8)) * 2).sum().backward()
    """)
    done = project.hyperloom("run", "--", *program)
    assert done.returncode == 2 and "under `torch.no_grad()`" in done.stderr


def test_a_workload_that_refuses_the_watch_is_still_tuned(project):
    program = project.program("""
        assert not torch._C._len_torch_dispatch_stack(), "this does not work under a TorchDispatchMode"
        scale(torch.randn(200))
    """)
    kernels, folder = project.run("--validate", 0, "--budget", "1s", "--", *program)
    assert "decision" in kernels["scale_kernel"]
    assert "No chain is sought" in (folder / "report.md").read_text()
