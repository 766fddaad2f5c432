"""A chain is recorded only if a guard can test all that it reads, and it changes nothing."""

import builtins
import importlib
import sys
import threading

import pytest
import torch

from hyperloom.runtime.findings import Findings, Plan
from hyperloom.runtime.probe.chain_calls import ChainRecorder
from hyperloom.runtime.wire import Chain, Host
from hyperloom.targets import target_named

SOURCE = """
import functools, math
import torch
from torch import nn
from torch.nn import functional as F

DTYPE, ACT, SCALE, LOG = torch.float16, torch.tanh, 2.0, []
note = functools.partial(list.append, LOG)


class Config:
    cap = 30.0

    def __getattribute__(self, name):
        return super().__getattribute__({"limit": "cap"}.get(name, name))

    def capped(self, x):
        return x / self.cap


class Layer(nn.Module):
    scale = 2.0

    def __init__(self):
        super().__init__()
        self.weight, self.norm, self.sizes = nn.Parameter(torch.ones(8)), nn.LayerNorm(8), {}
        self.config, self.act = Config(), functools.partial(F.gelu, approximate="tanh")
        self.report, self.torch, self.library = print, torch, __import__(__name__, fromlist="_")

    @classmethod
    def factor(cls):
        return cls.scale

    def halved(self, x):
        return x / 2

    def measured(self, x):
        self.sizes["rows"] = x.shape[0]
        return x


def imported():
    from . import layers
    return layers.SCALE


def remembered(x, seen=[]):
    seen.append(1)
    return x


def doubled(x):
    return x * 2


def tagged():
    pass


tagged.scale = 2.0


def call(layer, x, y):
    return _chain(layer, x, y)
"""


@pytest.fixture
def chain_of(tmp_path, monkeypatch):
    (tmp_path / "watched").mkdir()
    (path := tmp_path.resolve() / "watched/layers.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(builtins, "_chain", None, raising=False)
    module = importlib.import_module("watched.layers")
    layer = module.Layer()

    def make(value):
        chain = Chain("_chain", str(path), "watched", 1, 1, "", ("self", "x", "y"), f"    return {value}\n")
        plan = Plan("record", "interpret", target_named("MI355X"), cap_bytes=1 << 20, chains=(chain,))
        recorder = ChainRecorder(plan, lambda: None, tmp_path)
        empty = Findings(Host("", "", (), ()))
        return torch.no_grad()(lambda x: module.call(layer, x, x + 1)), lambda: recorder.add_to(empty)

    yield make
    del sys.modules["watched.layers"], sys.modules["watched"]


def recorded(chain_of, value):
    call, findings = chain_of(f"({value}, x * y)")
    for _ in range(4):
        call(torch.ones(4, 8))
    return findings()


REFUSED = {
    "self.register_buffer('last', x)": "Module.register_buffer",
    "list(self.children())": "Module.children",
    "self.measured(x)": "changes a list or a dict",
    "self.report(end='')": "`print`",
    "self.library.SCALE": "`watched.layers`",
    "self.__dict__.get('gain')": "`__dict__`",
    "vars(self).get('gain')": "`vars`",
    "type(self).scale": "`type`",
    "self.factor()": "the class `cls`",
    "imported()": "imports a module",
    "remembered(x)": "default argument",
    "note(1)": "`note`",
    "torch.is_grad_enabled()": "`torch.is_grad_enabled`",
    "torch.distributed.is_initialized()": "is_initialized",
    "torch.manual_seed(0) and 1": "manual_seed",
    "x.requires_grad": "`requires_grad`",
    "getattr(self.weight, 'gain', 1)": "`gain`",
    "x is y": "one object",
}


@pytest.mark.parametrize(("value", "reason"), REFUSED.items(), ids=list(REFUSED))
def test_what_a_guard_would_miss_is_refused(chain_of, value, reason):
    findings = recorded(chain_of, value)
    assert not findings.cases and reason in findings.tallies["_chain"].obstacle


PINNED = {
    "x.to(DTYPE)": {"DTYPE.__repr__()": "torch.float16"},
    "ACT(x)": {"ACT.__name__": "tanh"},
    "doubled(x)": {"doubled.__globals__['__name__']": "watched.layers"},
    "self.halved(x)": {"Layer.halved.__globals__['__name__']": "watched.layers"},
    "tagged.scale": {"tagged.scale": 2.0},
    "self.act(x) / self.config.limit": {},
    "torch.backends.cudnn.benchmark": {"torch.backends.cudnn.benchmark": False},
    "F.gelu(self.norm(x)), F.silu(x), F.normalize(x), nn.Sigmoid()(x), torch.zeros_like(x).to(x.device)": {},
    "math.pi, math.sqrt(2), torch.finfo(torch.half).max, torch.is_tensor(y)": {},
    "x.dtype is torch.half, y is None": {},
    "x + 1e-6, 1 - x, 2 / x, x * True, x**2, x > 0, torch.where(x > 0, x, 0.5)": {},
    "torch.linalg.vector_norm(x, dim=-1), torch.ops.aten.mul.Tensor(x, y), torch.split(x, 4, -1)": {},
}


@pytest.mark.parametrize(("value", "pins"), PINNED.items(), ids=list(PINNED))
def test_what_a_guard_can_test_is_pinned(chain_of, value, pins):
    findings = recorded(chain_of, value)
    assert findings.tallies["_chain"].obstacle is None
    assert findings.cases[0].launch.scalars == {f"watched.layers:{text}": each for text, each in pins.items()}


def test_a_method_is_not_taken_from_an_object_that_looks_its_attributes_up_itself(chain_of):
    assert "may be any method" in recorded(chain_of, "self.config.capped(x)").tallies["_chain"].obstacle


def test_the_call_that_shows_what_a_chain_reads_is_counted_too(chain_of):
    assert sum(case.calls for case in recorded(chain_of, "self.norm(x)").cases) == 4


def test_the_recorded_workload_may_transform_and_compile_its_chain(chain_of):
    call, findings = chain_of("(x * y).tanh()")
    x = torch.ones(2, 4, 8)
    for other in (torch.vmap(call), torch.compile(call, backend="eager", fullgraph=True)):
        assert all(torch.equal(other(x), (x * 2).tanh()) for _ in range(3))
    assert all(call(x.to("meta")).is_meta for _ in range(3))
    assert call(torch.nested.nested_tensor([x[0]]) * 1).is_nested
    assert not findings().cases


def test_another_thread_may_call_a_chain_that_is_being_recorded(chain_of, monkeypatch):
    call, findings = chain_of("ACT(self.norm(x)) * y")
    others = [threading.Thread(target=call, args=(torch.ones(3, 8),))]

    def tanh(x):
        while others:
            (thread := others.pop()).start()
            thread.join()
        return x

    monkeypatch.setattr("watched.layers.ACT", tanh)
    call(torch.ones(4, 8))
    assert "__getattribute__" not in {*vars(torch.Tensor), *vars(torch.nn.LayerNorm)}
    assert findings().tallies["_chain"].launches == 1
