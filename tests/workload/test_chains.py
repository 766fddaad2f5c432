"""Chains are found in real code as it runs, and moving them changes nothing that the code does."""

import random
import runpy
import textwrap
from pathlib import Path

import pytest
import torch

from hyperloom.patches.diff import compose
from hyperloom.patches.outlining import fused_diff, with_calls
from hyperloom.runtime.findings import Findings
from hyperloom.runtime.probe.operator_log import OperatorLog
from hyperloom.runtime.wire import Host
from hyperloom.targets import target_named
from hyperloom.workload.chains.finding import find_chains
from hyperloom.workload.chains.uses import Costs, uses_of

HEAD = """\
from contextlib import suppress

import torch
from torch import nn

SCALE, RATE = 0.5, 1


class Mixer(nn.Module):
    def forward(self, x, **options):
        return x.cumsum(0)


class Stateful(nn.Module):
    steps = 1

    def forward(self, x, past):
        past.append(0)
        self.steps += 1
        return x.cumsum(0) * torch.rand(8)


def rescaled(x):
    global RATE
    RATE += 1
    return x.cumsum(0)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.other, self.mixer = nn.Linear(8, 8), nn.Linear(8, 8), Mixer()
        self.norm, self.count, self.log = nn.LayerNorm(8), 1, []
        self.stateful, self.drop = Stateful(), nn.Dropout(0.5).eval()

    def paced(self, x):
        return x * self.stateful.steps

    def step(self, x):
        self.count += 1
        self.log.append(float(x.sum()))
        return x.cumsum(0)

    def spoil(self, x):
        return x.cumsum_(0)

    def forward(self, x, y, flag):
"""


def write(folder, body, newline="\n"):
    path = folder.resolve() / "model.py"
    text = HEAD + textwrap.indent(textwrap.dedent(body).strip(), " " * 8) + "\n"
    path.write_bytes(text.replace("\n", newline).encode())
    return path


def outcome(names, flag):
    torch.manual_seed(0)
    layer, x, y = names["Layer"](), torch.randn(64, 8), torch.randn(64, 8)
    layer.train(not flag)
    layer.forward.__globals__["RATE"] = 1
    try:
        with torch.no_grad():
            results = [layer(x, y, flag) for _ in range(2)]
    except (AssertionError, NameError) as error:
        return type(error)
    return repr([each.tolist() for each in (*results, x, y)]), layer.log


def chains_in(path):
    names = runpy.run_path(str(path))
    with OperatorLog(False, lambda: None) as log:
        outcome(names, True)
    uses = uses_of(Findings(Host("", "", (), ()), operators=log.operators()))
    costs = Costs(target_named("MI355X"), False)
    found = find_chains(uses, costs, costs.of(uses), [str(path.parent)])
    return [each.fusable for each in found if each.name.startswith("Layer.")]


def require_same_behaviour(path, chains):
    """As the recording run has the file, and as the patches leave it where their kernels are not found."""
    expected = [outcome(runpy.run_path(str(path)), flag) for flag in (True, False)]
    recorded = with_calls(chains)[str(path)]
    assert recorded.count("\n") == path.read_text().count("\n")
    patched = compose((fused_diff(each, path.parent, "\n"), path.parent) for each in chains)[0].text
    for text in (patched, "\n".join([recorded, *(each.definition for each in chains)])):
        names = {"__name__": "model"}
        exec(text, names)
        assert [outcome(names, flag) for flag in (True, False)] == expected, text


FOUND = {
    "between two calls": (
        """
        x = self.linear(x)
        x = x * 2 + y  # A comment.
        x = self.norm(x)
        return self.other(x)
        """,
        "x = x * 2 + y  # A comment.\nx = self.norm(x)\nreturn x",
    ),
    "around calls in one expression": (
        "return self.mixer(self.linear(x).sigmoid() * self.other(x) * SCALE)",
        "return linear_out.sigmoid() * other_out * SCALE",
    ),
    "past a call that does not need it": (
        """
        gate = self.linear(x).tanh()
        options = {}
        mixed = self.mixer(x, **options)
        x = gate * mixed + y
        return self.other(x)
        """,
        "gate = linear_out.tanh()\nx = gate * mixed + y\nreturn x",
    ),
    "with a branch that did not run": (
        """
        x = x.exp()
        if flag:
            z = x + y
        else:
            z = x - y
        return z * 2
        """,
        "x = x.exp()\nif flag:\n    z = x + y\nelse:\n    z = x - y\nreturn z * 2",
    ),
    "in a loop": (
        """
        for _ in range(2):
            doubled = x * 2
            x = doubled.tanh() + y
            x = self.linear(x)
        return x
        """,
        "doubled = x * 2\nx = doubled.tanh() + y\nreturn x",
    ),
    "from the views before a tensor that it fills": (
        """
        x = self.linear(x)
        even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)
        out = torch.empty_like(x)
        out[..., 0::2] = even * 2 - odd
        out[..., 1::2] = even + odd * 2
        return self.other(out)
        """,
        "even, odd = x.unflatten(-1, (-1, 2)).unbind(-1)\nout = torch.empty_like(x)\n"
        "out[..., 0::2] = even * 2 - odd\nout[..., 1::2] = even + odd * 2\nreturn out",
    ),
    "without a tensor that it does not fill": (
        """
        out = torch.empty_like(x)
        x = (x * 2 + y).tanh()
        return torch.cumsum(x, 0, out=out)
        """,
        "x = (x * 2 + y).tanh()\nreturn x",
    ),
    "without a tensor whose rest is filled later": (
        """
        out = torch.empty_like(x)
        out[:, :4] = (x[:, :4] * 2 + y[:, 4:]).tanh()
        torch.manual_seed(0)
        out[:, 4:] = self.linear(x)[:, 4:]
        return out
        """,
        "return (x[:, :4] * 2 + y[:, 4:]).tanh()",
    ),
    "with a cat of which one part is empty": (
        """
        turned, rest = x[:, :8], x[:, 8:]
        x = torch.cat([turned * y + 1, rest], -1)
        return self.other(x)
        """,
        "x = torch.cat([turned * y + 1, rest], -1)\nreturn x",
    ),
    "over several lines": (
        """
        return self.linear(
            (x * 2)
            .tanh()
            .add(y)
        )
        """,
        "return ((x * 2)\n    .tanh()\n    .add(y))",
    ),
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(("body", "expected"), FOUND.values(), ids=FOUND)
def test_a_chain_is_found(tmp_path, body, expected, newline):
    path = write(tmp_path, body, newline)
    [found] = chains_in(path)
    assert textwrap.dedent(found.chain.body).strip() == expected
    require_same_behaviour(path, [found.chain])


def test_the_operator_that_ends_a_chain_is_named(tmp_path):
    [found] = chains_in(write(tmp_path, "x = (x * 2 + y).tanh()\nreturn x.sum(0)"))
    assert found.ended_by == ("aten::sum over another axis than the last",)


TRAPS = [
    "a = x * self.count + 1\nb = self.step(y)\nreturn (a * b + 1).tanh()",
    "return (x * self.count + 1) * self.step(y) + 1",
    "a = x * 2 + 1\nb = self.spoil(x)\nreturn (a * b + 1).tanh()",
    "x += y\nx *= 2\nreturn x.tanh() * 2 + 1",
    "if flag:\n    z = self.step(y)\nx = x * 2 + 1\nif flag:\n    x = x + z\nreturn x.tanh()",
    "x = x * 2 + 1\nif flag:\n    z = x + 1\nx = x.tanh() * 2\nx = self.step(x)\nreturn x + z if flag else x",
    "return (x * 2 + 1).tanh() * (self.step(y) if flag else y)",
    "later = lambda: a\na = x * 2\nb = a.tanh() + 1\nreturn self.step(b) + later()",
    "a = x * 2; b = self.step(y)\nreturn (a + b).tanh() * 2",
    "a = self.linear(x).tanh()\nx = self.other(y)\nb = a * x + 1\nreturn self.step(b) + x",
    *(
        f"past = []\na = (x * 2 + 1).tanh() * {read}\nb = self.stateful(y, past)\nreturn (a * b + 1).tanh()"
        for read in ("len(past)", "self.stateful.steps", "self.paced(y)", "self.drop(y)")
    ),
    "x = (x * 2 + 1).tanh()\nx = self.step(x)\nreturn (rescaled(x) * RATE + 1).tanh()",
    "a = x * 2 + 1\nif not flag:\n    y.mul_(2)\nb = self.other(y)\nreturn (a * b + 1).tanh()",
    "a = x * 2 + 1\nassert flag\nb = self.other(y[:, : 8 * flag])\nreturn (a * b + 1).tanh()",
    "z = y\na = x * 2 + 1\nif not flag:\n    match x:\n        case z:\n            pass\n"
    "a = a.tanh()\nreturn self.step(a) + z",
    "with suppress(RuntimeError):\n    x = x.exp() + 1\n    x = x * y[:, : 2 + 6 * flag] + 1\n"
    "with torch.no_grad():\n    return (x * 2 + 1).tanh()",
    "a = (x * y).tanh()\ny = self.other(y)\nb = a * y + 1\nreturn self.step(b)",
]


@pytest.mark.parametrize("body", TRAPS)
def test_moving_a_chain_reorders_no_effect(tmp_path, body):
    path = write(tmp_path, body)
    chains = [each.chain for each in chains_in(path)]
    assert chains
    require_same_behaviour(path, chains)


def test_a_patch_stays_out_of_a_string_and_of_a_file_that_is_there(tmp_path):
    path = write(tmp_path, "return (x * 2 + y).tanh()")
    path.write_text(path.read_text().replace("class Layer", 'PROMPT = """\n# Title"""\nclass Layer'))
    path.with_name("_fused_layer.py").touch()
    [found] = chains_in(path)
    assert found.chain.name == "_layer_2"
    require_same_behaviour(path, [found.chain])


def random_body(draw):
    names = ["x", "y"]

    def value(depth):
        if not depth or draw.random() < 0.2:
            return draw.choice(names)
        forms = [
            "({} + {})",
            "({} * {}).tanh()",
            "({} * self.count)",
            "self.norm({})",
            "({} if flag else {})",
        ]
        forms = [*forms, *forms, "self.linear({})", "self.mixer({})", "self.step({})", "self.spoil({})"]
        return draw.choice(forms).format(value(depth - 1), value(depth - 1))

    def block(count, depth):
        for _ in range(count):
            kind = draw.random()
            if kind < 0.2 and depth < 2:
                yield draw.choice(["if flag:", "if not flag:", "for _ in range(2):"])
                yield from ("    " + line for line in block(2, depth + 1))
            elif kind < 0.3:
                yield f"{draw.choice(names)} += {value(1)}"
            else:
                text, name = value(2), draw.choice("xyabc")
                names.append(name)
                yield f"{name} = {text}"

    return "\n".join([*block(6, 0), f"return {value(2)}"])


def test_random_functions_behave_as_before(tmp_path):
    moved = 0
    for seed in range(60):
        (folder := Path(tmp_path, str(seed))).mkdir()
        path = write(folder, random_body(random.Random(seed)))
        if chains := [each.chain for each in chains_in(path)]:
            moved += len(chains)
            require_same_behaviour(path, chains)
    assert moved >= 40
