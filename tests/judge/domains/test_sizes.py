import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hyperloom.judge.domains.marks import marks_in_python
from hyperloom.judge.domains.sizes import narrowed, sizes_to_try
from hyperloom.records.domain import SizeRange


def test_the_ends_a_prime_and_an_odd_multiple_of_each_tile_are_tried():
    assert sizes_to_try(SizeRange(low=33, high=64), [50]) == [33, 34, 36, 37, 40, 48, 50, 64]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(recorded=st.integers(3, 600), old=st.integers(0, 6), more=st.integers(1, 3), most=st.integers(0, 300))
def test_no_size_is_left_at_which_a_tile_or_a_workspace_fails(recorded, old, more, most):
    def is_right(size):
        return size <= recorded + most and (size % (1 << old) > 0 or size % (1 << old + more) == 0)

    top = 1 << (recorded - 1).bit_length()
    span, before, known = SizeRange(low=top // 2 + 1, high=top), None, {}
    while is_right(recorded) and span != before:
        known |= {size: is_right(size) for size in sizes_to_try(span)}
        before, span = span, narrowed(span, recorded, known)
    assert not is_right(recorded) or (recorded in span.values and all(map(is_right, span.values)))


@pytest.mark.parametrize(
    ("text", "thresholds"),
    [
        ("if n > 100_000 or m < 1 << 12: pass", {100_000, 4096}),
        ("LIMIT = 8 * 1024\nTILE = 64\nfast = n >= LIMIT", {8192}),
        ("tile = {16: 1, 512: 2}[min(n, 700)]", {16, 512, 700}),
        ("kernel[grid](x, BLOCK=1024)", set()),
    ],
)
def test_thresholds_are_read_from_what_decides(text, thresholds):
    assert marks_in_python(text).thresholds == thresholds
