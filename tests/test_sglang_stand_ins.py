"""What stands in for SGLang's compiled operators in its benchmark must do their work."""

import runpy
from types import SimpleNamespace

import pytest
import torch
from places import CHECKOUT

FOLDER = CHECKOUT / "benchmarks/sglang_stand_ins"


@pytest.fixture
def operators(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    torch.manual_seed(0)
    built, jit = (runpy.run_path(str(FOLDER / file)) for file in ("sgl_kernel/__init__.py", "tvm_ffi/cpp.py"))
    return SimpleNamespace(**built | jit)


@pytest.mark.parametrize(("tokens", "block"), [(1, 16), (37, 4), (200, 64)])
def test_each_token_is_sorted_once_into_a_block_of_its_expert(operators, tokens, block):
    chosen = torch.randint(-1, 8, (tokens, 2), dtype=torch.int32)
    slots = torch.empty(chosen.numel() + 9 * block, dtype=torch.int32)
    experts, count = torch.empty(len(slots) // block, dtype=torch.int32), torch.empty(1, dtype=torch.int32)
    operators.moe_align_block_size(chosen, 9, block, slots, experts, count)
    filled = enumerate(slots[:count].tolist())
    found = [(pair, int(experts[place // block])) for place, pair in filled if pair < chosen.numel()]
    assert sorted(found) == list(enumerate(chosen.flatten().tolist()))
    assert count == sum(-(-each // block) * block for each in chosen.unique(return_counts=True)[1])


def test_rope_turns_the_halves_of_each_head_and_fills_the_cache(operators):
    queries, keys, values, angles = *torch.randn(3, 5, 2, 8), torch.rand(9, 4)
    positions, slots = torch.tensor([0, 8, 3, 3, 1]), torch.tensor([6, 2, 0, 5, 1])
    turned = torch.complex(*torch.stack([queries, keys]).chunk(2, -1)) * (1j * angles[positions, None]).exp()
    caches, table = torch.zeros(2, 7, 16), torch.cat([angles.cos(), angles.sin()], -1)
    operators.run_rope_store(queries, keys, values, *caches, table, positions, slots)
    torch.testing.assert_close(torch.stack([queries, keys]), torch.cat([turned.real, turned.imag], -1))
    assert torch.equal(caches[:, slots], torch.stack([keys, values]).flatten(2))


def test_an_operator_without_a_stand_in_says_so(operators):
    with pytest.raises(NotImplementedError, match="gelu_and_mul has no stand-in"):
        operators.__getattr__("gelu_and_mul")()
