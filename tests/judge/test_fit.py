import math

from hyperloom.judge.fit import compile_limit


def test_the_limit_on_a_compile_follows_the_real_compiles_and_not_the_cached_ones():
    assert compile_limit([0.1] * 9) == math.inf
    assert compile_limit([0.3] * 20) == 4
    assert compile_limit([0.05] * 80 + [5] * 20) == 15
