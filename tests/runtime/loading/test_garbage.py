import gc
import weakref

import torch

from hyperloom.runtime.loading.garbage import FullCollections


def test_old_garbage_is_collected_once_it_holds_much_memory(request):
    before = gc.get_threshold()
    request.addfinalizer(lambda: gc.set_threshold(*before))
    alive = weakref.WeakValueDictionary()
    collections = FullCollections(lambda: sum(each.nbytes for each in alive.values()))
    cycle = [alive.setdefault(0, torch.empty(100, dtype=torch.uint8))]
    cycle.append(cycle)
    gc.collect()  # It is old now.
    del cycle
    collections.if_grown_by(100)
    assert alive
    collections.if_grown_by(99)
    assert not alive
