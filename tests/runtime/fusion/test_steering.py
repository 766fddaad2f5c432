"""A chain's sizes are free only as far as its Python takes the recorded way."""

import pytest
import torch

from hyperloom.judge.domains.chains import bounded
from hyperloom.records.domain import Domain, SizeRange
from hyperloom.runtime.fusion.forms import form_of
from hyperloom.runtime.requests import Bound
from hyperloom.runtime.wire import Chain

WIDE = SizeRange(low=1, high=1000)
CHAIN = Chain("_chain", "", "", 1, 1, "", ("x", "length"), "")


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("x.view(x.shape[0] * length, -1).shape[-1] == 8", {}),
        ("x.shape == x.size() and length == x.size(1) and x.numel() % 4 == 0", {}),
        ("x.shape[1] > 100", {"tokens": (1, 100)}),
        ("length >= 1e2", {"tokens": (1, 99)}),
        ("length == 1", {"tokens": (2, 1000)}),
        ("x.shape[1] == x.shape[2]", {"tokens": (9, 1000)}),
        ("12 < length < 300", {"tokens": (13, 299)}),
        ("4096 < x.numel() // 2", {"batch tokens": (1, 1024)}),
        ("len(x) == 512 or len(x.shape) > 3", {"batch": (1, 511)}),
        ("x.size(1) - 7 > 100", {"tokens": (20, 20)}),
        ("x.size(1) * 7 > 100", {"tokens": (20, 20)}),
        ("length + length > 100 or -length < -70", {"tokens": (1, 50)}),
        ("abs(-x.size(1)) > 100", {"tokens": (20, 20)}),
        ("round(x.size(1)) > 100", {"tokens": (20, 20)}),
        ("~x.size(1) < -100", {"tokens": (20, 20)}),
        ("+x.size(1) > 100", {"tokens": (20, 20)}),
        ("x.size(1).bit_length() == 7", {"tokens": (20, 20)}),
        ("x.shape[1:].numel() == 800", {"tokens": (20, 20)}),
        ("x.nbytes > 3200 or torch.numel(x) > 1600", {"batch tokens": (1, 100)}),
        ("x.stride()[0] > 800 or x.stride(0) > 1600", {"tokens": (1, 100)}),
        ("x.size(1) % 16", {"tokens": (20, 20)}),
        ("x.size(1) in {64, 128}", {"tokens": (20, 20)}),
        ("x.size(1) * 0.5 > 70", {"tokens": (20, 20)}),
        ("x.size(0) < length", {"batch": (2, 2), "tokens": (3, 1000)}),
    ],
)
def test_a_question_about_a_size_bounds_it(question, expected):
    chain = eval(f"lambda x, length: (({question}) and None, x * 2)[1]", {"torch": torch})
    form = form_of(CHAIN, (torch.ones(2, 20, 8), 20), lambda arguments: chain(*arguments), False)
    sizes = {
        name: WIDE if size.variables else SizeRange(low=size.factor, high=size.factor)
        for name, size in zip(("batch", "tokens"), form.graph.nodes[0].shape, strict=False)
    }
    domain = bounded(Domain(arguments={}, sizes=sizes), form.bounds)
    spans = domain.sizes | {" ".join(each.variables): each.within for each in domain.products}
    assert {name: (span.low, span.high) for name, span in spans.items() if span != WIDE} == expected


def test_an_integer_that_no_bound_can_follow_stays_as_recorded():
    def chain(x, length):
        return x * 2 if length % 16 else x * 3

    form = form_of(CHAIN, (torch.ones(2, 20, 8), 20), lambda arguments: chain(*arguments), False)
    assert {each.leaf for each in form.sizes} == {0}


def test_a_question_costs_no_freedom_where_a_helper_names_the_result():
    def doubled(x):
        twice = x * 2
        return twice

    form = form_of(
        CHAIN, (torch.ones(2, 20, 8), 20), lambda given: given[1] < 99 and doubled(given[0]), False
    )
    assert Bound(("tokens",), 1, 98) in form.bounds
