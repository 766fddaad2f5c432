"""Offered patches are right on calls that the run never saw, by a check that is not the judge's."""

import dataclasses
import enum
import json
import re
import runpy
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from places import CHECKOUT, WORKLOADS

from hyperloom.records.domain import Domain, Pattern, Size, SizeRange
from hyperloom.runtime import load
from hyperloom.targets import target_named

SEED = 1
GENERATED = WORKLOADS / "generated"


@pytest.fixture
def sources(project):
    for launcher in runpy.run_path(str(GENERATED / "kinds.py"))["generate"](SEED):
        project.write(f"sources/{launcher.name}.py", launcher.text)
    return project.root / "sources"


def audit(sources, run, *options):
    command = [sys.executable, GENERATED / "audit.py", sources, str(SEED), run, *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout)


def found(tallies, kind):
    return {name: tally[kind] for name, tally in tallies.items() if tally[kind]}


def test_patches_of_generated_launchers_are_right_wherever_they_run(project, sources):
    project.write("hyperloom.toml", "max_kernels = 16\nmin_share = 0\n")
    options = ["--target", "MI355X", "--validate", "0", "--source-root", sources]
    kernels, run = project.run(*options, "--", sys.executable, GENERATED / "workload.py", sources, SEED)
    assert [name for name, kernel in kernels.items() if "skipped" in kernel] == []
    tallies = audit(sources, run)
    assert found(tallies, "wrong") == {}
    assert found(tallies, "patched_outside") == {}
    assert found(tallies, "patched").keys() == tallies.keys()
    assert "masked" in found(tallies, "patched_at_new_sizes")


def vectors_of(low, high):
    x = Pattern(kind="tensor", value="float32", shape=(Size(variables=("n",)),))
    domain = Domain(arguments={"x": x}, sizes={"n": SizeRange(low=low, high=high)})
    return [domain.model_dump(mode="json")]


def test_the_audit_finds_planted_faults(project, sources):
    patched = shutil.copytree(sources, project.root / "patched")

    def plant(name, before, lines):
        text = (patched / f"{name}.py").read_text()
        [line] = re.findall(rf"^    {re.escape(before)}.*\n", text, re.MULTILINE)
        planted = "".join(f"    {planted_line}\n" for planted_line in lines)
        (patched / f"{name}.py").write_text(text.replace(line, planted + line))

    # Right, but it serves one size more than its domain, and every dtype.
    plant(
        "masked",
        "masked_kernel[",
        [
            "if 129 <= n <= 257:",
            "    masked_kernel[(triton.cdiv(n, 128),)](x, y, n, BLOCK=128)",
            "    return y",
        ],
    )
    # Its values are right, and it writes past the end of the launcher's own buffer.
    plant(
        "even",
        "even_kernel[",
        ["if n == 129:", "    even_kernel[(2,)](x, y, n, EVEN=True, BLOCK=128)", "    return y"],
    )
    plant("pair", "return z", ["if n == 512:", "    z[-1] *= 1.001"])
    plant("workspace", "sums =", ["assert n != 128, 'planted'"])
    domains = {"masked": (129, 256), "even": (129, 512), "pair": (257, 512), "workspace": (129, 384)}
    kernels = [
        {"name": f"{name}_kernel", "decision": "keep", "patch": "planted", "domain": vectors_of(*ends)}
        for name, ends in domains.items()
    ]
    run = {"conditions": {"target": dataclasses.asdict(target_named("MI355X"))}, "kernels": kernels}
    project.write("run/run.json", json.dumps(run))

    tallies = audit(sources, project.root / "run", "--patched", patched)
    wrong = {name: {call.split(";")[0] for call in calls} for name, calls in found(tallies, "wrong").items()}
    assert wrong == {
        "even": {"n=129: wrote outside a new buffer of (129,)"},
        "pair": {"n=512: 1 of 512 values of call['result'] differ"},
        "workspace": {"n=128: raised AssertionError: planted"},
    }
    masked = tallies["masked"]
    assert {re.sub(r"n=\d+, ", "", call) for call in masked["patched_outside"]} == {"n=257", "in float16"}
    assert (masked["calls"], masked["inside"], masked["shipped_inside"]) == (40, 30, [])
    assert "n=512" in tallies["even"]["shipped_inside"]


def test_the_audit_watches_a_launcher_in_another_file(project, monkeypatch):
    monkeypatch.syspath_prepend(CHECKOUT / "benchmarks")
    from auditing.callees import Callees

    project.write("library/far/__init__.py", "")
    project.write("library/far/inner.py", "def launch(x):\n    return x\n")
    project.write(
        "library/far/outer.py", "from far.inner import launch\n\ndef call(a, b):\n    launch(a + b)\n"
    )
    root = project.root / "library"
    callees = Callees(load(root / "far/outer.py", "call"), root, vectors_of(3, 4))
    monkeypatch.setattr(torch.Tensor, "is_cuda", True)
    for length in range(2, 6):
        callees.forget()
        callees.launcher(torch.zeros(length), 1)
        assert callees.is_inside() == (length in (3, 4))


def test_the_audit_reads_a_domain_that_looks_into_an_object():
    domain = runpy.run_path(str(CHECKOUT / "benchmarks/auditing/domain.py"))
    longest = Pattern(kind="size", size=Size(within=SizeRange(low=3, high=8)))
    row = Domain(arguments={'getattr(batch, "longest", None)': longest}).model_dump(mode="json")
    assert domain["parameters_of"](row) == {"batch"}
    batches = [SimpleNamespace(longest=8), SimpleNamespace(longest=9), SimpleNamespace()]
    assert [domain["contains"](row, {"batch": batch}) for batch in batches] == [True, False, False]


def test_the_audit_knows_enums_and_whole_objects_by_their_names():
    contains = runpy.run_path(str(CHECKOUT / "benchmarks/auditing/domain.py"))["contains"]
    Rounding = enum.Enum("Rounding", ["UP", "DOWN"])

    def pair(key, pattern):
        return Pattern(kind="sequence", items=(Pattern(kind="plain", value=key), pattern))

    kind = pair("__object__", Pattern(kind="definition", value="SimpleNamespace"))
    options = Pattern(kind="dict", items=(kind, pair("rounding", Pattern(kind="text", value="UP"))))
    row = Domain(arguments={"options": options}).model_dump(mode="json")
    given = [SimpleNamespace(rounding=Rounding.UP), SimpleNamespace(rounding=Rounding.DOWN), None]
    assert [contains(row, {"options": each}) for each in given] == [True, False, False]


def test_the_audit_allows_for_rounding_and_no_more():
    difference = runpy.run_path(str(CHECKOUT / "benchmarks/auditing/compare.py"))["difference"]
    a, b = torch.randn(2, 256, 256, generator=torch.Generator().manual_seed(0))
    whole = (a @ b).bfloat16()
    parts = [(a[:, part] @ b[part]).bfloat16().float() for part in torch.arange(256).chunk(4)]
    assert difference(whole, sum(parts).bfloat16(), "c") is None
    assert "values of c differ" in difference(whole, (a[:, 1:] @ b[1:]).bfloat16(), "c")
    assert "strides [1, 256]" in difference(whole, whole.T.contiguous().T, "c")
    for dtype in (torch.int8, torch.float8_e4m3fn):
        levels = torch.arange(100, dtype=torch.int8)
        first = (levels == 0).to(torch.int8)
        faults = [
            difference(levels.view(dtype), (levels + steps).view(dtype), "q")
            for steps in (first, 2 * first, 1)
        ]
        assert [fault and fault.split(" values")[0] for fault in faults] == [None, "1 of 100", "100 of 100"]


def test_the_audit_takes_only_the_loader_from_hyperloom():
    files = [CHECKOUT / "benchmarks/audit.py", *CHECKOUT.glob("benchmarks/auditing/*.py")]
    files += [*CHECKOUT.glob("benchmarks/shipping/cases/*.py"), *GENERATED.glob("*.py")]
    files += [CHECKOUT / f"benchmarks/shipping/{name}.py" for name in ("case", "data", "sizes")]
    text = "".join(file.read_text() for file in files)
    assert re.findall(r"(?:from|import) hyperloom.*", text) == ["from hyperloom.runtime import load"]
