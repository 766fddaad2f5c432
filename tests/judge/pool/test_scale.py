import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import pytest
from places import WORKLOADS

from hyperloom.judge.pool.host import Turns, WorkerHost
from hyperloom.judge.pool.pool import free_gpus
from hyperloom.judge.pool.process import LocalWorker, Worker
from hyperloom.runtime.requests import Setup
from hyperloom.runtime.wire import Gpu, Host
from hyperloom.targets import target_named
from hyperloom.workload.gpu_lock import gpu_lock
from hyperloom.workload.python import only_gpu


@pytest.mark.parametrize(
    ("target", "variables", "expected"),
    [
        ("H100", {}, {"CUDA": "1"}),
        ("H100", {"CUDA_VISIBLE_DEVICES": "5, GPU-ab12", "HIP_VISIBLE_DEVICES": "7,8"}, {"CUDA": "GPU-ab12"}),
        ("MI355X", {"ROCR_VISIBLE_DEVICES": "4,6"}, {"HIP": "1", "CUDA": "1"}),
        ("MI355X", {"HIP_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "0,1"}, {"HIP": "3", "CUDA": "3"}),
        ("MI355X", {"CUDA_VISIBLE_DEVICES": "6,7"}, {"HIP": "7", "CUDA": "7"}),
    ],
)
def test_a_runner_sees_one_of_the_gpus_that_the_user_left_visible(target, variables, expected):
    found = only_gpu(1, target_named(target), variables)
    assert found == {f"{name}_VISIBLE_DEVICES": value for name, value in expected.items()}


def test_every_gpu_is_used_and_none_by_two_at_once():
    turns, together, busy = Turns(3), threading.Barrier(3), [threading.Lock() for _ in range(3)]

    def measure(only):
        with turns.taken(only) as gpu:
            assert busy[gpu].acquire(blocking=False)
            together.wait(60) if only is None else None
            busy[gpu].release()
            return gpu

    with ThreadPoolExecutor(12) as pool:
        assert sorted(pool.map(measure, [None] * 12)) == [0] * 4 + [1] * 4 + [2] * 4
        assert list(pool.map(measure, [2, 0, 2, 1] * 50)) == [2, 0, 2, 1] * 50


def test_closing_does_not_wait_for_a_worker_that_will_not_die(project):
    # With its supervisor stopped, nothing kills it, as if it were stuck in a driver.
    python = project.write("python", "#!/bin/sh\nkill -STOP $PPID\necho $PPID > stopped\nexec sleep 600\n")
    python.chmod(0o755)
    os.mkfifo(project.root / "stopped")
    setup = Setup(
        "compile", target_named("H100"), Host(str(python), "", (), ()), "", str(project.root), "", False
    )
    worker = LocalWorker(setup, project.root / "log", 0)
    with ThreadPoolExecutor(2) as pool:
        started = pool.submit(worker.start)
        supervisor = int((project.root / "stopped").read_text())
        try:
            pool.submit(worker.close).result(60)
            assert isinstance(started.exception(60), KeyboardInterrupt)
        finally:
            os.kill(supervisor, signal.SIGCONT)


def test_a_fresh_worker_imports_the_kernel_while_another_has_the_gpu(project):
    with project.record("scale(torch.ones(9).cuda())", "scale_kernel") as recorded:
        cases, imported = recorded.cases("scale_kernel"), project.root / "imported"
        os.mkfifo(imported)
        text = (project.root / "kernels.py").read_text()
        project.write(
            "kernels.py", text.replace("factor=2.0", f"factor=open({str(imported)!r}, 'w').close()")
        )
        host = WorkerHost(
            "", lambda *_: LocalWorker(recorded.workers.setup, project.root / "log", 0), 1, "gpu", [None]
        )

        def fresh():
            with host.fresh_runner(cases) as worker:
                return worker

        with contextlib.closing(host), ThreadPoolExecutor(2) as pool:
            with host.runner() as usual:
                taken = pool.submit(fresh)
                pool.submit(imported.read_text).result(120)
                assert not taken.done()
            assert taken.result() is not usual


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_run_waits_for_anothers_gpu_unless_it_is_interrupted(is_interrupted, tmp_path, monkeypatch):
    monkeypatch.setenv("HYPERLOOM_LOCK_DIR", str(tmp_path))
    gpu = uuid.uuid4().hex
    host = WorkerHost("", lambda *_: LocalWorker(None, None, 0), 1, "interpret", [gpu])

    def take():
        with host.runner():
            return "taken"

    with ThreadPoolExecutor(1) as pool:
        with gpu_lock(gpu):
            taken = pool.submit(take)
            assert not wait([taken], 0.3).done
            if is_interrupted:
                host.close()
                assert isinstance(taken.exception(60), KeyboardInterrupt)
        assert is_interrupted or taken.result(60) == "taken"
    with gpu_lock(gpu):  # A wait that was given up does not keep it.
        Path(tmp_path, f"hyperloom-gpu-{gpu}.lock").unlink()


def test_warming_up_reaches_every_compiler_at_once_and_hands_them_back():
    together = threading.Barrier(3)

    class Importing(Worker):
        imported = None

        def preload(self, case):
            together.wait(60)
            self.imported = case

        exchange = spawn = start = stop = close = lambda self: None

    host = WorkerHost("here", lambda mode, gpu: Importing(), 3, "interpret", [None])
    host.warm_up("the case")
    with host.compiler() as one, host.compiler() as two, host.compiler() as three:
        assert [each.imported for each in (one, two, three)] == ["the case"] * 3


def test_a_gpu_that_is_full_or_broken_is_left_out():
    class Reporting(Worker):
        def __init__(self, gpu):
            self.share = float(gpu.uuid)

        def exchange(self, request, limit_s):
            fault = {"error": "no device", "failure": "raised"} if self.share < 0 else {}
            return json.dumps({"answer": self.share, "duration_s": 0} | fault)

        spawn = start = stop = close = lambda self: None

    def chosen(*shares):
        gpus, warnings = [Gpu(index, str(share)) for index, share in enumerate(shares)], []
        return [gpu.index for gpu in free_gpus(gpus, Reporting, warnings)], len(warnings)

    assert chosen(0.99, 0.05, -1, 0.9) == ([0, 3], 2)
    assert chosen(0.1, 0.3) == ([1], 1)


def test_a_run_through_ray_needs_no_shared_files_and_survives_losing_a_worker(project):
    # The process namespace ends Ray's daemons with the test.
    private = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not importlib.util.find_spec("ray") or not all(map(shutil.which, ["unshare", "ip"])):
        pytest.skip("needs Ray, unshare and ip")
    if subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace of its own")
    inside = [*private, sys.executable, WORKLOADS / "on_ray.py"]
    options = ["--json", "--ray", "127.0.0.1:6379", "--validate", "0"]
    program = project.program("scale(torch.randn(700).cuda())")
    stdout, stderr = project.start("run", *options, "--", *program, inside=inside).communicate()
    run = json.loads(stdout or pytest.fail(stderr))
    [kernel], [warning] = run["kernels"], run["warnings"]
    assert (kernel["decision"], kernel["checked"]) == ("unmeasured", True) and "was lost" in warning
    assert "failed" not in {each["outcome"] for each in kernel["attempts"]}
    assert not list(project.root.glob("runs/kernel_opt/*/logs/worker-*"))
