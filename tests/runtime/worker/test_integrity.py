import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from hyperloom.runtime.worker.integrity import MisconductError, watching


def test_a_thread_of_torchs_compiler_is_not_the_variants():
    timers = pytest.importorskip("torch._inductor.compile_worker.timer", reason="torch 2.9 has none")
    timer, threads = timers.Timer(0.2, lambda: None), threading.active_count()
    with watching():
        timer.record_call()
        assert threading.active_count() > threads
    timer.quit()


@pytest.mark.parametrize("wrap", [lambda call: call, lambda call: torch.compile(call, backend="eager")])
def test_a_pool_that_a_variant_starts_is_its_own_even_under_torch_compile(wrap):
    with ThreadPoolExecutor(1, "own") as pool:
        call = wrap(lambda: pool.submit(int))
        with pytest.raises(MisconductError, match="own_0"), watching():
            call()
