"""Which sizes of a recorded call are found to be free."""

import pytest
import torch

from hyperloom.runtime.fusion.forms import form_of
from hyperloom.runtime.fusion.graph import Size
from hyperloom.runtime.wire import Chain

CHAIN = Chain("_chain", "", "", 1, 1, "", ("x", "y"), "")
TOKENS = Size(1, ("tokens",))


def form(chain, *arguments):
    return form_of(CHAIN, arguments, lambda given: chain(*given), False)


@pytest.mark.parametrize("first", [1, 5, 77, 333])
@pytest.mark.parametrize("others", [196, 256, 1001, 1369, 4096])
def test_the_rest_of_a_sequence_has_a_free_length_whatever_its_factors(first, others):
    whole = torch.ones(2, first + others, 4)
    found = form(lambda x, y: x * y, whole[:, first:], torch.ones(others, 4))
    assert found.graph.sums == {"total": (Size(first), TOKENS)}
    assert found.graph.nodes[0].strides == (Size(4, ("total",)), Size(4), Size(1))


@pytest.mark.parametrize(
    ("cut", "is_free"),
    [("x[:, 10:]", True), ("x[:, :-10]", True), ("x.split((10, len(y)), 1)[1]", True), ("x[:, 4:-6]", False)],
)
def test_a_sequence_may_be_cut_only_where_its_parts_meet(cut, is_free):
    found = form(eval(f"lambda x, y: {cut} * y"), torch.ones(2, 46, 4), torch.ones(36, 4))
    assert (found.graph.result.view.shape[1] == TOKENS) == is_free
    assert not found.bounds


@pytest.mark.parametrize(
    "cut",
    [
        "torch.cat([x, y], 1)[:, x.shape[1] : 900]",
        "torch.cat([x, y], 1)[:, -900 : x.shape[1]]",
        "torch.cat([x, y], 1)[:, x.shape[1] : 8 * y.shape[1]]",
        "torch.cat([x[:, :1], y], 1)[:, ::900]",
        "torch.cat([y.new_ones(2, 150, 4), y], 1).split(150, 1)[1]",
    ],
)
def test_a_cut_that_is_at_the_seam_only_for_short_parts_frees_no_sum(cut):
    chain = eval(f"lambda x, y: {cut} * 2")
    assert not form(chain, torch.ones(2, 10, 4), torch.ones(2, 36, 4)).graph.sums


def test_a_mask_grows_with_its_tokens_and_may_be_padded():
    def chain(x, y):
        return -x, torch.cat([y, torch.ones(len(y), 4, dtype=torch.bool)], dim=1)[:, None, None, :]

    found = form(chain, torch.ones(2, 10, 8), torch.ones(2, 10, dtype=torch.bool))
    assert found.graph.sums == {"total": (Size(4), TOKENS)}


@pytest.mark.parametrize(
    ("results", "is_free"),
    [
        ("x[:, 1:].flatten(0, 1), -y", False),
        ("(z := -x), z[:, 1:].contiguous()", False),
        ("(-x)[:, 1:].contiguous()", True),
    ],
)
def test_a_batch_of_one_stays_if_a_larger_one_would_copy_what_its_caller_shares(results, is_free):
    found = form(eval(f"lambda x, y: ({results})"), torch.ones(1, 10, 4), torch.ones(4))
    assert bool(found.graph.nodes[0].shape[0].variables) == is_free


@pytest.mark.parametrize(
    "result",
    [
        "(x if x.shape[1] > 20 else y) * 2",
        "torch.cat([x, y] if x.shape[1] % 2 == 0 else [y, x], 1)",
        "[-x, -y][x.shape[1] % 2]",
        "(x[..., :2] if x.shape[1] > 20 else x[..., 2:]) * 2",
        "x.chunk(2, -1)[x.shape[1] % 2] * 2",
    ],
)
def test_a_length_stays_if_the_primes_choose_other_elements(result):
    found = form(eval(f"lambda x, y: {result}"), torch.ones(2, 24, 4), torch.ones(2, 24, 4))
    assert found.graph.nodes[0].shape == (Size(1, ("batch",)), Size(24), Size(4))
