import pytest
import torch

from hyperloom.runtime.fusion.graph import ONE, Size, UnfusableError
from hyperloom.runtime.fusion.tracing import trace

PRIMES = {"batch": 5, "tokens": 7}
OUTSIDE = torch.ones(8)


def traced(chain, batch=5, tokens=7):
    x = torch.ones(batch, tokens, 8, dtype=torch.bfloat16)
    return trace(lambda: chain(x), {"x": x}, {"batch": batch, "tokens": tokens}, {})


def gated(x):
    gate, up = x.chunk(2, dim=-1)
    product = gate.sigmoid() * up
    return product.float().transpose(0, 1)


def test_a_graph_has_free_sizes_and_the_sources_names():
    graph = traced(gated)
    assert [(node.operator, node.name, node.dtype) for node in graph.nodes] == [
        ("input", "x", "bfloat16"),
        ("sigmoid", "", "bfloat16"),
        ("mul", "product", "bfloat16"),
        ("copy", "", "float32"),
    ]
    assert {label.name: label.view.offset for label in graph.labels} == {"gate": (), "up": (Size(4),)}
    assert graph.result.view.shape == (Size(1, ("tokens",)), Size(1, ("batch",)), Size(4))
    assert graph.result.view.strides == (Size(4), Size(4, ("tokens",)), ONE)


def test_other_primes_give_the_same_graph_unless_a_size_became_a_constant():
    def scaled(x):
        return x * x.shape[1] ** -0.5

    assert traced(gated) == traced(gated, 11, 13)
    assert traced(scaled) != traced(scaled, 11, 13)


def test_inference_mode_gives_the_same_graph():
    def normed(x):
        return torch.nn.functional.layer_norm(x.float(), [8]).reshape(-1, 8).type_as(x)

    with torch.inference_mode():
        graph = traced(normed)
    assert graph == traced(normed)


def paired(x):
    return torch.view_as_complex(x.float().unflatten(-1, (4, 2)))


@pytest.mark.parametrize(
    ("chain", "reason"),
    [
        (lambda x: x.cumsum(-1), "aten::cumsum"),
        (lambda x: x.sum(0), "over another axis than the last"),
        (lambda x: x.transpose(1, 2).sum(-1), "reduces an axis whose length is free"),
        (lambda x: x[:, 1:] + 1, "aten::slice depends on the length of a free axis"),
        (lambda x: x[:, -1] + 1, "aten::select depends on the length of a free axis"),
        (lambda x: x.squeeze() + 1, "aten::squeeze depends on the length of a free axis"),
        (lambda x: x.double(), "on float64"),
        (lambda x: x * OUTSIDE, "not among its inputs"),
        (lambda x: x * len(x.tolist()), "on the host"),
        (lambda x: x * torch.ones(8, requires_grad=True), "needs a gradient"),
        (lambda x: (-x).requires_grad_(), "needs a gradient"),
        (lambda x: x.to("meta"), "to another device"),
        (lambda x: (-x, torch.ones(3, device="meta")), "on both cpu and meta"),
        (lambda x: x.transpose(0, 1).contiguous().neg_(), "a copy at some sizes, and a view at others"),
        (lambda x: paired(x) * paired(x), "returns a complex tensor"),
        (lambda x: paired(x) + paired(x), "aten::add on complex64"),
        (lambda x: {"out": -x}, "returns a dict"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused_with_its_reason(chain, reason):
    with pytest.raises(UnfusableError, match=reason):
        traced(chain)


def test_a_write_to_an_input_is_refused_before_it_happens():
    x = torch.ones(7, 8)
    with pytest.raises(UnfusableError, match="writes to its input x"):
        trace(lambda: x[:, :4].zero_(), {"x": x}, PRIMES, {})
    assert x.all()
