import numpy as np
import pytest
import torch
from triton.backends.amd.compiler import HIPBackend

from hyperloom.runtime import blobs, values
from hyperloom.runtime.wire import Case
from hyperloom.runtime.worker import offsets
from hyperloom.runtime.worker.buffers import Arena

CAP = 4 << 20


def test_a_table_of_2_gib_that_changes_is_recorded_within_the_cap():
    table = torch.from_numpy(np.zeros((2049, 1 << 18), np.int32))  # Its pages take no memory until written.
    keeper, held = blobs.Keeper(CAP, with_payloads=True), []
    for step in (1, 2):
        table[:32, : 1024 + step] = step
        held.append(keeper.keep(values.flatten(table)[1][0]))
    assert held[0].size > 2**31 and held[0] is not held[1]
    assert sum(len(contents.data) for contents in held) < CAP


@pytest.mark.parametrize("fill", [0, -1, 7])
def test_an_index_table_comes_back_whole(tmp_path, fill):
    table = torch.full((301, 1001), fill, dtype=torch.int32)
    table[5, :700], table[-1, -9] = torch.arange(700), 3
    keeper, (tree, [span]) = blobs.Keeper(0, with_payloads=True), values.flatten(table)
    contents = keeper.keep(span)
    storage = blobs.read(contents.write(tmp_path), tmp_path, "cpu", True)
    assert torch.equal(values.rebuild(tree, [storage], "cpu"), table) and keeper.keep(span) is contents


@pytest.mark.parametrize(("pool_bytes", "is_small"), [(3 << 30, False), (1 << 30, True)])
def test_a_replayed_view_of_a_pool_is_compiled_for_amd_as_in_the_workload(tmp_path, pool_bytes, is_small):
    view = torch.empty(pool_bytes // 2, dtype=torch.bfloat16)[1024:2048]
    assert HIPBackend.is_within_2gb(view) == is_small
    tree, [span] = values.flatten([view])
    stored = blobs.Keeper(CAP, with_payloads=False).keep(span).write(tmp_path)
    storages = [Arena().allocate(stored.size, "cpu", 1 << 16)]
    offsets.follow(offsets.sizes_of(Case("", None, None, None, tree, (stored,), 1), tree, storages))
    [replayed] = values.rebuild(tree, storages, "cpu")
    assert HIPBackend.is_within_2gb(replayed.view(2, -1)) == is_small
    offsets.follow({})
