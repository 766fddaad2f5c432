"""benchmarks/models.py finds what is wrong with a patched model, and never patches the original."""

import dataclasses
import importlib
import importlib.util
import json
import subprocess
import sys

import pytest
from places import CHECKOUT

BENCHMARKS = CHECKOUT / "benchmarks"
NETWORK = """
    import types, torch

    class Network(torch.nn.Module):
        config = types.SimpleNamespace(vocab_size=50)

        def __init__(self):
            super().__init__()
            self.table, self.linear = torch.nn.Embedding(50, 32), torch.nn.Linear(32, 32)

        def forward(self, input_ids):
            x = self.table(input_ids)
            return (self.linear(x),)
"""


@pytest.fixture
def modelling(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return lambda name: importlib.import_module(f"modelling.{name}")


@pytest.mark.parametrize(
    ("change", "faults"),
    [
        ("self.linear(x * 1)", []),
        ("self.linear(x.detach())", ["training gets other gradients"]),
        (
            "self.linear(x) * (1.05 if x.shape[1] in (6, 21) else 1)",
            [
                "the outputs at (1, 21) are further from fp32 than eager's",
                "the outputs on the CPU differ from eager's",
            ],
        ),
    ],
)
def test_a_patched_copy_is_checked_against_the_shipped_model(project, monkeypatch, modelling, change, faults):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(modelling("contest"), "DEVICE", "cpu")
    monkeypatch.syspath_prepend(project.write("shipped/network.py", NETWORK).parent)
    file = project.write("copy/network.py", NETWORK.replace("self.linear(x)", change))
    catalogue, result = modelling("catalogue"), modelling("contest").Result("network")
    model = catalogue.Model("network.Network", {}, {}, "Linear", catalogue.tokens, (2, 8), ((3, 9), (1, 21)))
    copy = modelling("patches").Copy((str(file.parent),), (str(file),))
    with modelling("contest").Contest(model, result) as contest:
        contest.prepare(copy, with_compile=False)
        contest.time()
        contest.check()
    assert result.faults == faults and result.rounds_ms.keys() == {"eager", "patched"}
    assert result.unseen[0].patched_error == result.unseen[0].eager_error > 0


def test_a_runs_patches_go_into_a_copy(project, modelling, tmp_path):
    before = (project.root / "kernels.py").read_text()
    patch = project.write("mine.patch", project.variant("x * factor", "factor * x").diff)
    done = project.hyperloom("verify", "--json", patch, "--", *project.program("scale(torch.randn(200))"))
    run = project.root / "runs/kernel_opt" / json.loads(done.stdout)["id"]
    copy = modelling("patches").patched_copy(run, tmp_path)
    [folder] = copy.folders
    assert copy.files == (f"{folder}/kernels.py",) and "scale_kernel" in copy.kernels()
    assert (project.root / "kernels.py").read_text() == before and not (run / "applies").exists()


@pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["transformers", "diffusers"])),
    reason="needs transformers and diffusers",
)
def test_every_public_model_builds_and_one_goes_all_the_way(modelling, tmp_path):
    for model in modelling("catalogue").MODELS.values():
        side = modelling("sides").Side(dataclasses.replace(model, is_small=True))
        assert len(side.outputs()) == 2 and side.gradients()
    options = ["flux", "--small", "--no-compile", "--json", tmp_path / "results.json"]
    done = subprocess.run(
        [sys.executable, BENCHMARKS / "models.py", *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr[-3000:]
    [result] = json.loads((tmp_path / "results.json").read_text())
    assert result["rounds_ms"]["eager"] and "| flux |" in done.stdout
