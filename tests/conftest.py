import functools
import gc
import itertools
import json
import os
import shutil
import subprocess
import sys
import textwrap
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from places import WORKLOADS
from programs import workload_of

from hyperloom.agents.kernel.backends.tune.emit.forms import GuardedConfig, form_for
from hyperloom.agents.kernel.backends.tune.space.kernel_source import KernelSource
from hyperloom.agents.kernel.backends.tune.space.knobs import shipped_config
from hyperloom.judge.baseline import establish
from hyperloom.judge.journal import Journal
from hyperloom.judge.pool.pool import Workers
from hyperloom.judge.session import Session
from hyperloom.patches.diff import make_diff
from hyperloom.records.judging import Variant
from hyperloom.records.tuning import ShapeClass, TritonProblem
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.store.tuning_database import TuningDatabase
from hyperloom.workload.capture import Wanted, capture
from hyperloom.workload.python import describe
from hyperloom.workload.workload import command_workload

JUDGES = itertools.count()


@functools.cache
def has_gpu():
    return describe(sys.executable, None).gpu is not None


def pytest_configure():
    gc.set_threshold(100_000)  # As the command line does.


def pytest_collection_finish():
    gc.freeze()  # Each full collection would search torch and every test module again.


def pytest_sessionfinish():
    gc.unfreeze()  # Or Triton's bindings report leaks.


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs a GPU")


@dataclass
class Project:
    """A user's folder, with `kernels.py` in it."""

    root: Path

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def program(self, text):
        script = self.write("main.py", "import torch\nfrom kernels import *\n" + textwrap.dedent(text))
        return [sys.executable, str(script)]

    def python(self, script):
        """Returns what it prints."""
        done = subprocess.run([sys.executable, script], cwd=self.root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout

    def hyperloom(self, *arguments, gpu=False):
        process = self.start(*arguments, gpu=gpu)
        stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def start(self, *arguments, gpu=False, inside=()):
        variables = {**os.environ, "XDG_CACHE_HOME": str(self.root / "cache")}
        variables |= {} if gpu else {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}
        command = [*inside, sys.executable, "-m", "hyperloom", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.root, env=variables, **pipes)

    def run(self, *arguments, gpu=False):
        """Returns the kernels of a successful run by name, and its folder."""
        done = self.hyperloom("run", "--json", *arguments, gpu=gpu)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr
        run = json.loads(done.stdout)
        return {kernel["name"]: kernel for kernel in run["kernels"]}, self.root / "runs/kernel_opt" / run[
            "id"
        ]

    def record(self, text, *functions, gpu=False, target="MI355X", **settings):
        settings, command = Settings(**settings), self.program(text)
        workload = command_workload(command, settings) if gpu else workload_of(command, target=target)
        wanted = [
            Wanted(function=each, path=None, calls=0, is_profiled=False)
            if isinstance(each, str)
            else Wanted(function=each.function, path=each.path, calls=0, is_profiled=False, native=each)
            for each in functions
        ]
        folder = RunFolder.create(self.root / "runs")
        return Recorded(self, workload, settings, folder, capture(workload, wanted, settings, folder))

    def variant(self, *replacements, file="kernels.py"):
        before = after = (self.root / file).read_text()
        for old, new in zip(replacements[::2], replacements[1::2], strict=True):
            assert old in after
            after = after.replace(old, new, 1)
        diff = make_diff(self.root, self.root / file, before, after)
        return Variant(backend="test", summary="planted", diff=diff, root=self.root)


class Recorded:
    def __init__(self, project, workload, settings, folder, captured):
        self.project, self.settings, self.folder, self.capture = project, settings, folder, captured
        self.conditions = workload.conditions

    def cases(self, function):
        return self.capture.recordings[function].cases

    def form(self, function, target=None):
        return self.form_of(self.cases(function), target)

    def form_of(self, cases, target=None):
        def read(case, expressions):
            return self.judge(case.launch.kernel.function).settings_of(case, expressions)

        return form_for(cases, KernelSource.of(cases[0].launch), target or self.conditions.target, read)

    def tuned(self, function, target=None, **changes):
        """The tuner's patch for the shipped config with these changes."""
        [case] = self.cases(function)
        return self.tuned_on(case, self.form(function, target), target, **changes)

    def tuned_on(self, case, form, target=None, **changes):
        return self.tuned_on_each([(case, changes)], form, target)

    def tuned_on_each(self, changes_by_case, form, target=None):
        root, choices = self.project.root, []
        for case, changes in changes_by_case:
            knobs = [*form.knobs, *(each.knob for each in form.rewrites(case))]
            config = dict(shipped_config(knobs, case.launch, target or self.conditions.target))
            assert changes.keys() <= config.keys()
            choices.append(GuardedConfig(tuple((config | changes).items()), (case,)))
        diff, guard = form.write(choices, root, self.conditions.measured)
        return Variant(backend="tune", summary="", diff=diff, root=root, guard=guard, is_mechanical=True)

    def arguments(self, case):
        from hyperloom.runtime import blobs, values

        storages = [blobs.read(each, self.folder.blobs, "cpu", True) for each in case.storages]
        return values.rebuild(case.arguments, storages, "cpu")[0]

    @functools.cached_property
    def workers(self):
        conditions = self.conditions
        return Workers(self.capture.host, conditions, self.settings, self.folder, self.folder.logs)

    def again(self, **settings):
        """The same recording, with workers of its own."""
        return Recorded(self.project, self, Settings(**settings), self.folder, self.capture)

    def baseline(self, function):
        return establish(self.capture.recordings[function], self.workers)

    def judge(self, function):
        return self.judge_of(self.capture.recordings[function], self.baseline(function))

    def judge_of(self, recording, baseline):
        journal = Journal(self.folder, f"judge-{next(JUDGES)}")
        return Session(recording, baseline, self.workers, self.settings, journal)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        if "workers" in vars(self):
            self.workers.close()


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    def create():
        root = tmp_path_factory.mktemp("project").resolve()
        shutil.copy(WORKLOADS / "kernels.py", root)
        return Project(root)

    return create


@pytest.fixture
def project(new_project):
    return new_project()


class Model(BaseHTTPRequestHandler):
    """`server.answer` gives an HTTP status, a text, JSON, a text and why it ended, or the body's bytes.

    With None, the server says nothing until the test ends.
    """

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        answer = self.server.answer(request)
        if answer is None:
            self.server.finished.wait(30)
            return
        text, reason = answer if isinstance(answer, tuple) else (answer, "stop")
        message = {
            "role": "assistant",
            "content": text if isinstance(text, str) else json.dumps(text, default=repr),
        }
        body = {
            "choices": [{"index": 0, "finish_reason": reason, "message": message}],
            "usage": {"prompt_tokens": 900, "completion_tokens": 100},
            "error": {"code": self.server.code},
        }
        self.send_response(answer if isinstance(answer, int) else 200)
        self.send_header("Content-Type", "application/json")
        for name, value in self.server.sent_headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as server:
        server.requests, server.finished = [], threading.Event()
        server.sent_headers, server.code = {"Retry-After": "0"}, "rate_limit_exceeded"
        # Unless a test gives another `answer`. The last step repeats.
        server.answer = lambda _: server.script[min(len(server.requests), len(server.script)) - 1]
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.fixture
def hyperloom():
    def run(*arguments, cwd=None):
        command = [sys.executable, "-m", "hyperloom", *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)

    return run


@pytest.fixture
def database(tmp_path):
    return TuningDatabase.under(tmp_path / "runs")


@pytest.fixture
def tunings(hyperloom, tmp_path):
    """Runs `hyperloom tunings` in the folder whose runs/ holds `database`."""
    return functools.partial(hyperloom, "tunings", cwd=tmp_path)


@pytest.fixture
def problem():
    return TritonProblem(
        kernel="matmul",
        source_hash="0" * 64,
        arch="gfx950",
        compute_units=256,
        triton="3.6.0",
        dtypes={"a": "bfloat16", "c": "bfloat16"},
        shape=ShapeClass(sizes={"a": (64, 512)}, constants={}, widths=(512,)),
        output_dtypes=("bfloat16",),
        has_linear_epilogue=True,
    )
