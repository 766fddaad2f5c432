"""An exported folder, used by a Python that has no Hyperloom."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from places import STORED

from hyperloom.errors import InputError
from hyperloom.patches.apply import apply_run
from hyperloom.patches.diff import diff_of, digest
from hyperloom.patches.export import export_run
from hyperloom.store.run_folder import RunFolder

SHIPPED = {
    "engine/__init__.py": "",
    "engine/layer.py": "def value():\n    return 'shipped'\n",
    "engine/kernel.py": "BLOCK = 1\n",
    "engine/other.py": "value = 'shipped'\n",
    "engine/tables.py": "",
    "engine/native.cu": "// shipped\n",
}
PATCHES = [
    {
        "engine/layer.py": "def value():\n    from ._fused import fused\n    return fused()\n",
        "engine/_fused.py": "def fused():\n    return 'größer'\n",
    },
    {"engine/other.py": "value = 'patched'\n", "engine/configs/E=8.json": '{"1": 64}\n'},
    {"engine/native.cu": "// patched\n"},
]
SERVER = """
    import inspect, json, multiprocessing, os, pathlib

    def state():
        from engine import layer, other
        table = pathlib.Path(layer.__file__).parent / "configs/E=8.json"
        assert open(layer.__file__).read() == inspect.getsource(layer)
        return [layer.value(), other.value, os.path.exists(table) and json.loads(table.read_text())]

    if __name__ == "__main__":
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            print(json.dumps(pool.apply(state)))
"""
PATCHED = ["größer", "patched", {"1": 64}]


@pytest.fixture
def run(project):
    tree = project.root / "tree"
    for name, text in SHIPPED.items():
        project.write(f"tree/{name}", text)
    project.write("server.py", SERVER)
    stored = json.loads((STORED / "run-1.json").read_text())
    for kernel, texts in zip(stored["kernels"], PATCHES, strict=False):
        kernel.update(decision="keep", patch=f"{kernel['name']}.patch", patch_root=str(tree))
        kernel["patch_base"] = {name: digest(tree / name) for name in texts}
        diff = diff_of(tree, {tree / name: text for name, text in texts.items()})
        project.write(f"runs/kernel_opt/r/{kernel['patch']}", diff)
    stored["kernels"][0]["sources"] = {"engine/kernel.py": digest(tree / "engine/kernel.py")}
    project.write("runs/kernel_opt/r/run.json", json.dumps(stored))
    return RunFolder.open("r", project.root / "runs")


def python(project, *arguments, path=("out", "tree"), **variables):
    variables |= {"PYTHONPATH": os.pathsep.join(str(project.root / name) for name in path)}
    command = [os.path.realpath(sys.executable), "-B", *arguments]
    done = subprocess.run(command, cwd=project.root, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_spawned_worker_runs_the_patches_wherever_the_tree_lies(project, run):
    done = project.hyperloom("export", "r", "out")
    assert done.returncode == 0 and "native.cu has to be built" in done.stdout
    (project.root / "tree").rename(project.root / "image")
    log = project.root / "loaded"
    done = python(project, "server.py", path=("out", "image"), HYPERLOOM_PATCH_LOG=str(log))
    assert (json.loads(done.stdout), done.stderr) == (PATCHED, "")
    assert len(log.read_text().splitlines()) == 4
    assert (project.root / "image/engine/layer.py").read_text() == SHIPPED["engine/layer.py"]


@pytest.mark.parametrize(
    ("changed", "state"),
    [
        ("layer.py", ["shipped", *PATCHED[1:]]),
        ("kernel.py", ["shipped", *PATCHED[1:]]),
        ("other.py", ["größer", "shipped", False]),
    ],
)
def test_only_the_patch_of_a_changed_file_steps_aside_and_all_of_it(project, run, changed, state):
    export_run(run, project.root / "out")
    project.write(f"tree/engine/{changed}", SHIPPED[f"engine/{changed}"] + "# Upgraded.\n")
    done = python(project, "server.py")
    [line] = done.stderr.splitlines()
    assert json.loads(done.stdout) == state and changed in line and "steps aside" in line
    with pytest.raises(InputError, match=f"{changed} has changed"):
        export_run(run, project.root / "out")


def test_a_vendored_namesake_and_a_tool_that_reads_the_source_get_the_shipped_text(project, run):
    export_run(run, project.root / "out")
    project.write("tree/vendor/__init__.py", "")
    shutil.copytree(project.root / "tree/engine", project.root / "tree/vendor/engine")
    done = python(
        project, "-c", "from vendor.engine.other import *; print(value, open('tree/engine/other.py').read())"
    )
    assert (done.stdout.split(), done.stderr) == (["shipped", "value", "=", "'shipped'"], "")


def test_another_sitecustomize_runs_once_even_if_it_chains_back(project, run):
    export_run(run, project.root / "out")
    project.write(
        "own/sitecustomize.py", "print('own'); import runpy; runpy.run_path('out/sitecustomize.py')"
    )
    code = "from engine.other import *; print(value)"
    assert python(project, "-c", code, path=("out", "own", "tree")).stdout == "own\npatched\n"


def test_compile_caches_move_once_and_differ_between_exports(project, run):
    show = "import os; print(os.environ['VLLM_CACHE_ROOT'], flush=True)"
    code = f"{show}; import subprocess, sys; subprocess.run([sys.executable, '-c', {show!r}])"
    caches = []
    for only in ((), [run.load().kernels[0].name]):
        export_run(run, project.root / "out", only=only)
        parent, child = python(project, "-c", code, VLLM_CACHE_ROOT="/cache").stdout.split()
        assert parent == child and parent.startswith("/cache/") and parent not in caches
        caches.append(parent)


def test_two_exports_of_one_file_do_not_mix(project, run):
    export_run(run, project.root / "out")
    export_run(run, project.root / "first", only=[run.load().kernels[0].name])
    done = python(project, "server.py", path=("first", "out", "tree"))
    assert json.loads(done.stdout) == PATCHED


def test_a_run_under_an_earlier_export_says_that_its_patches_are_on(project, run, monkeypatch):
    export_run(run, project.root / "out")
    paths = [project.root / "out", project.root / "tree", *filter(None, [os.environ.get("PYTHONPATH")])]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))
    [warning] = project.record("import engine.other\nscale(torch.randn(9))", "scale_kernel").capture.warnings
    assert "engine/other.py under an exported folder's patch" in warning


def test_pip_installs_it_offline(project, run):
    export_run(run, project.root / "out")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-cache-dir", "--target", "site"]
    subprocess.run([*pip, "--disable-pip-version-check", "./out"], cwd=project.root, check=True)
    shutil.rmtree(project.root / "out")
    code = "import site; site.addsitedir('site'); import json, server; print(json.dumps(server.state()))"
    assert json.loads(python(project, "-c", code, path=("tree",)).stdout) == PATCHED


def test_refusals_name_the_cause_and_write_nothing(project, run):
    for destination, cause in [("tree", "holds other files"), ("server.py", "Not a dir"), ("a:b", "colon")]:
        with pytest.raises(InputError, match=cause):
            export_run(run, project.root / destination)
    with pytest.raises(InputError, match="has to be built"):
        export_run(run, project.root / "out", only=[run.load().kernels[2].name])
    apply_run(run, (), dry_run=False)
    with pytest.raises(InputError, match="it is applied"):
        export_run(run, project.root / "out")
    assert not (project.root / "out").exists() and not (project.root / "tree/env").exists()


def test_a_workload_that_loads_single_definitions_as_the_presets_do_gets_the_patches(project, run):
    export_run(run, project.root / "out", ())
    code = "from hyperloom.runtime import load; print(load('tree/engine/other.py', 'value'))"
    variables = os.environ | {"PYTHONPATH": os.pathsep.join([str(project.root / "out"), *sys.path])}
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=project.root, env=variables, text=True
    )
    assert printed == "patched\n"
