"""Builders of small source trees, traces and reports."""

import gzip
import json
import os
import textwrap

import pytest

from hyperloom.agents.kernel.sources import triage
from hyperloom.records.triage import HotKernel, Profile
from hyperloom.settings import Settings


@pytest.fixture(autouse=True)
def private_environment(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
    for name in list(os.environ):
        if name.startswith("OPENAI_") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def write(tmp_path):
    """Writes text, bytes or JSON to a path under the test's folder."""

    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, bytes):
            content = (textwrap.dedent(content) if isinstance(content, str) else json.dumps(content)).encode()
            content = gzip.compress(content) if name.endswith(".gz") else content
        path.write_bytes(content)
        return path

    return write


@pytest.fixture
def root(tmp_path):
    (tmp_path / "src").mkdir(exist_ok=True)
    return tmp_path / "src"


@pytest.fixture
def define(write):
    """Writes a file of Triton kernels under the source root. The first is on line 4."""

    def define(path, *names):
        kernels = "".join(f"@triton.jit\ndef {name}(x, BLOCK_M: tl.constexpr):\n    pass\n" for name in names)
        return write(f"src/{path}", f"import triton\nimport triton.language as tl\n{kernels}")

    return define


@pytest.fixture
def judge(root):
    """Triages one kernel against the source root."""

    def judge(name, vendor="amd", **fields):
        profile = Profile(kernels=[HotKernel(name=name, calls=1, time_us=1, **fields)], vendor=vendor)
        return triage(profile, Settings(source_roots=[root])).kernels[0]

    return judge


@pytest.fixture
def report(write):
    """Writes a report in the current dialect. A row is (operation, kernel path, kernel name, ms)."""

    def report(*rows, name="analysis.md"):
        lines = [
            "# Toy - MI355X Standalone Analysis",
            "## Detailed Analysis",
            "### Compute Kernel Insights",
            "<!-- reasoning-candidate tier=compute rank=1 -->",
            "#### P1: Slow kernels",
            "**Data:**",
            "",
            "| Operation | Args | Kernel Path | Kernel Name | Time (ms) | %E2E | Count "
            "| Efficiency | Bound |",
            "|---|---|---|---|---|---|---|---|---|",
            *(
                f"| {op} | (8,64) bf16<br>(64,) fp32 | {path} | {kernel} | {ms} | 12.5 | 4 "
                "| 40.0% of 8.0 TB/s | memory-bound |"
                for op, path, kernel, ms in rows
            ),
            "",
            "**Resolution:** Use wider loads.",
            "",
            "## Appendix",
        ]
        return write(name, "\n".join(lines) + "\n")

    return report


class Trace:
    """A torch.profiler trace, built launch by launch."""

    TRITON = ("triton/runtime/jit.py(300): <lambda>", "triton/runtime/jit.py(700): run")

    def __init__(self, cuda=False, rank=0):
        self.events, self.cuda, self.rank = [], cuda, rank
        self.host = self.device = self.link = 0

    def span(self, cat, name, start, duration, tid=1, **args):
        event = {"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": tid, "ts": start, "dur": duration}
        self.events.append({**event, "args": args})

    def call(self, api, stack=(), op=None, dims=(), inputs=None, outer=None, **args):
        """`stack` runs from the outermost frame inward. `outer` is (operator, inputs), around `op`."""
        self.link += 1
        self.host += 100
        for depth, frame in enumerate(stack):
            self.span("python_function", frame, self.host + depth, 90 - 2 * depth)
        if op:
            inputs = inputs or {
                "Input Dims": [*dims, []],
                "Input type": ["c10::BFloat16"] * len(dims) + ["Scalar"],
            }
            self.span("cpu_op", op, self.host + 30, 30, **inputs)
        if outer:
            self.span("cpu_op", outer[0], self.host + 29, 32, **outer[1])
        category = "cuda_driver" if self.cuda else "cuda_runtime"
        self.span(category, api, self.host + 40, 5, correlation=self.link, **args)
        return self

    def run(self, name, duration=10, gap=0, stream=7):
        self.device += gap
        self.span("kernel", name, self.device, duration, stream, correlation=self.link, stream=stream)
        self.device += duration
        return self

    def record(self, name, **site):
        if self.cuda:
            return self.call("cuLaunchKernelEx", **site)
        return self.call("hipModuleLaunchKernel", kernel=name, **site)

    def launch(self, name, duration=10, gap=0, **site):
        return self.record(name, **site).run(name, duration, gap)

    def replay(self, *names):
        self.call("cudaGraphLaunch" if self.cuda else "hipGraphLaunch", ["engine/runner.py(9): replay"])
        for name in names:
            self.run(name)
        return self

    def capture(self, *launches):
        """Each launch is (name, keywords of `call`)."""
        self.call("hipStreamBeginCapture")
        for name, site in launches:
            self.record(name, **site)
        return self.call("hipStreamEndCapture")

    @property
    def document(self):
        version = "cuda_runtime_version" if self.cuda else "hip_runtime_version"
        return {"deviceProperties": [{"id": 0}], "traceEvents": self.events, version: 7} | {
            "distributedInfo": {"rank": self.rank}
        }


@pytest.fixture(scope="session")
def new_trace():
    return Trace
