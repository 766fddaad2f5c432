"""What stock ROCm images and clusters do differently."""

import json
import sys
import tempfile
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from programs import workload_of

from hyperloom.runtime import machine, self_checks
from hyperloom.runtime.activity import Event, in_traffic
from hyperloom.runtime.findings import Plan
from hyperloom.runtime.probe import marks
from hyperloom.settings import Settings
from hyperloom.targets import PEAKS, choose_target, peaks_of, target_named
from hyperloom.workload import gpu_lock
from hyperloom.workload.process import observe


@pytest.mark.parametrize(
    ("name", "option", "peaks"),
    [
        ("AMD Instinct MI350X", "MI355X", "MI350X"),
        ("AMD Radeon Graphics", "MI355X", "MI355X"),
        ("", "MI350X", "MI350X"),
        ("", None, "MI355X"),
        ("AMD Radeon Graphics", None, "MI355X"),
    ],
)
def test_torch_2_9_tells_no_shared_memory_and_the_driver_perhaps_no_name(monkeypatch, name, option, peaks):
    device = SimpleNamespace(name=name, uuid="u", gcnArchName="gfx950:sramecc+", warp_size=64)
    vars(device).update(multi_processor_count=256, L2_cache_size=4 << 20)
    monkeypatch.setattr(torch.version, "hip", "7.0")
    for query, answer in {"is_available": True, "device_count": 1, "get_device_properties": device}.items():
        monkeypatch.setattr(torch.cuda, query, lambda *_, answer=answer: answer)
    target, is_measured = choose_target(option, machine.describe(None).gpu)
    assert is_measured and target.name and target.shared_memory == 160 << 10
    assert peaks_of(target) == PEAKS[peaks]


def test_a_child_inherits_no_profiler_registration_and_gets_room_for_its_events(project):
    child = "from os import getenv as v; print(v('ROCPROFILER_REGISTER_LIBRARY'), *open(v('KINETO_CONFIG')))"
    command = ["env", "ROCPROFILER_REGISTER_LIBRARY=parents.so", sys.executable, "-c", child]
    plan, log = Plan("profile", "gpu", target_named("MI355X")), project.root / "log"
    observe(workload_of(command, measured=True), command, plan, log, Settings())
    assert log.read_text().startswith("None ") and "ROCTRACER_MAX_EVENTS=" in log.read_text()


def test_ray_is_told_of_the_gpus_that_rocr_leaves(project, monkeypatch):
    project.write("ray.py", "import json, os; print(json.dumps(os.environ['HIP_VISIBLE_DEVICES']))")
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "4,6")
    for name in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    script = project.write("main.py", "import hyperloom.judge.pool.ray.cluster")
    assert json.loads(project.python(script)) == "0,1"


def test_runs_with_temporary_folders_of_their_own_share_a_gpus_lock(tmp_path, monkeypatch):
    folders = set()
    for name in ("one", "other"):
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / name))
        folders.add(gpu_lock._folder())
    assert len(folders) == 1


@pytest.mark.parametrize(("seen", "misses"), [(448, True), (512, False)])
def test_a_profiler_that_drops_the_kernels_of_a_graph_is_found_out(monkeypatch, seen, misses):
    events = [Event(0, 1, "add")] * seen + [Event(0, 1, "fill")] * 70
    monkeypatch.setattr(self_checks, "torch", mock.MagicMock())
    monkeypatch.setattr(self_checks, "start_profiler", lambda: None)
    monkeypatch.setattr(self_checks, "stop_profiler", lambda _: events)
    assert self_checks.misses_graph_kernels() == misses


def test_a_profile_holds_only_an_engines_traffic(tmp_path, monkeypatch):
    monkeypatch.setenv("HYPERLOOM_PROBE", str(tmp_path / "plan.json"))
    events = [
        Event(5, 1, "weights"),
        Event(25, 1, "warm-up", 9),
        Event(15, 1, "traffic"),
        Event(30, 1, "after"),
    ]
    assert in_traffic(events) == events
    for mark, moment in (("begun", "10"), ("ended", "28")):
        marks.file_of(mark, tmp_path).write_text(moment)
    assert [event.name for event in in_traffic(events)] == ["traffic"]
