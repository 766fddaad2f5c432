import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from places import CHECKOUT

sys.path.append(str(CHECKOUT / "benchmarks"))  # The tests and the benchmark share their chains.

import fused_checks


def in_a_process(is_interpreted):
    """Triton chooses between its interpreter and its compiler once, when it is imported."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, fused_checks.start, [is_interpreted]) as pool:
        yield lambda check, *arguments, **options: pool.submit(check, *arguments, **options).result()


@pytest.fixture(scope="module")
def interpreted():
    yield from in_a_process(True)


@pytest.fixture(scope="module")
def compiling():
    yield from in_a_process(False)
