"""Other index values still make a call that an engine could make."""

import itertools

import pytest
import torch

from hyperloom.runtime.requests import Reindex
from hyperloom.runtime.worker.reindexing import reindexed

OFFSETS, WHOLE_LENGTHS = 2, 3


def step(new, whole):
    """Some sequences decode, while others have a chunk of their prompt."""
    offsets = torch.tensor([0, *itertools.accumulate(new)])
    pages = torch.arange(len(new) * 32).view(-1, 32)
    return [torch.ones(sum(new), 8), torch.ones(999, 16, 8), offsets, torch.tensor(whole), pages]


@pytest.mark.parametrize("how", ["shuffled", "shorter", "longer", "regrouped"])
@pytest.mark.parametrize("unit", [1, 16])
def test_no_sequence_becomes_shorter_than_its_new_tokens(how, unit):
    before = step(new=[1, 1, 500, 10], whole=[257, 300, 500, 10])
    for seed in range(8):
        after = reindexed(before, Reindex(how, WHOLE_LENGTHS, unit), seed)
        assert (after[WHOLE_LENGTHS] >= after[OFFSETS].diff()).all()
        assert not torch.equal(after[WHOLE_LENGTHS], before[WHOLE_LENGTHS])


def test_a_single_token_is_tried_with_a_longer_prefix():
    after = reindexed(step(new=[1], whole=[70]), Reindex("longer", WHOLE_LENGTHS), 0)
    assert after[WHOLE_LENGTHS] > 70 and after[OFFSETS].tolist() == [0, 1]


def with_slots(new, listed, *others):
    """The list has room to spare, as one for a graph has."""
    offsets = (torch.tensor([0, *itertools.accumulate(each)]) for each in (new, listed))
    return [torch.ones(sum(new), 8), torch.ones(999, 8), *offsets, torch.arange(4000) % 900, *others]


@pytest.mark.parametrize(
    ("listed", "before", "after"),
    [
        pytest.param([30, 40], [30, 40], [30, 552], id="the lengths"),
        pytest.param([30, 40], [35, 47], [35, 559], id="with the new tokens"),
        pytest.param([30, 40], [25, 33], [25, 545], id="without them"),
        pytest.param([30, 40], [700, 800], [700, 800], id="other slots"),
        pytest.param([30, 40], 40, 552, id="the longest context"),
        pytest.param([7, 7], 7, 7, id="the most new tokens"),
    ],
)
def test_what_tells_a_contexts_length_grows_with_it(listed, before, after):
    call = with_slots([5, 7], listed, torch.tensor(before) if isinstance(before, list) else before)
    _, pool, new, offsets, slots, other = reindexed(call, Reindex("longer", 4), 0)
    assert new.tolist() == [0, 5, 12] and offsets.diff().tolist() == [listed[0], listed[1] + 512]
    assert len(slots) == 4000 and slots.max() < len(pool) and torch.as_tensor(other).tolist() == after


def test_the_offsets_of_new_tokens_are_not_taken_for_those_of_contexts():
    with pytest.raises(ValueError, match="changes nothing"):
        reindexed(with_slots([5, 7], [0, 0]), Reindex("longer", 4), 0)


def test_new_slots_stay_in_a_pool_that_is_smaller_than_the_new_tokens():
    call = with_slots([900, 900], [30, 40])
    *_, offsets, slots = reindexed(call, Reindex("longer", 4), 0)
    assert offsets[-1] > 70 and slots.max() < 999


@pytest.mark.parametrize(
    ("value", "limiting", "highest"),
    [
        pytest.param(1, (20, 1, 8), 7, id="splits, beside a single head"),
        pytest.param(0, (3, 32), 2, id="adapters"),
        pytest.param(8, (20, 1, 8), None, id="a count at its limit"),
        pytest.param(0, (1, 32), None, id="the only adapter"),
    ],
)
def test_a_value_that_all_rows_share_rises_only_below_what_may_limit_it(value, limiting, highest):
    call = [torch.ones(20, 128), torch.ones(limiting), torch.full((20,), value)]
    if highest is None:
        with pytest.raises(ValueError, match="changes nothing"):
            reindexed(call, Reindex("higher", 2), 0)
    else:
        assert set(reindexed(call, Reindex("higher", 2), 0)[2].tolist()) == set(range(value + 1, highest + 1))
