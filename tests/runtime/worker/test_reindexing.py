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
