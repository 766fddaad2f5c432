"""A tile is a knob whatever value it ships with."""

import contextlib

import pytest

from hyperloom.agents.kernel.backends.tune.search.moves import neighbours
from hyperloom.agents.kernel.backends.tune.space.knobs import shipped_config

LIBRARY = """
import torch
import triton
import triton.language as tl

LARGEST = 1 << 17


@triton.jit
def sums_kernel(x_ptr, out_ptr, width, BLOCK: tl.constexpr):
    row, total = tl.program_id(0), 0.0
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        total += tl.sum(tl.load(x_ptr + row * width + columns, columns < width, other=0.0))
    tl.store(out_ptr + row, total)


def sums(x):
    out = x.new_empty(len(x))
    BLOCK = min(LARGEST, triton.next_power_of_2(x.shape[1]))
    sums_kernel[(len(x),)](x, out, x.shape[1], BLOCK=BLOCK)
    return out, BLOCK


@triton.jit
def grouped_kernel(x_ptr, out_ptr, rows, GROUP_M: tl.constexpr):
    first = tl.program_id(0) // (2 * GROUP_M) * GROUP_M
    height = min(rows - first, GROUP_M)
    place = tl.program_id(0) % (2 * GROUP_M)
    offset = (first + place % height) * 2 + place // height
    tl.store(out_ptr + offset, tl.load(x_ptr + offset) + 1)


def grouped(x):
    out = torch.empty_like(x)
    grouped_kernel[(x.numel(),)](x, out, len(x), GROUP_M=6)
    return out
"""
PROGRAM = """
    import torch
    from library import *
    sums(torch.randn(2, 100)), sums(torch.randn(2, 140_000)), grouped(torch.randn(14, 2))
"""


@pytest.fixture(scope="module")
def recorded(new_project):
    project = new_project()
    (project.root / "library.py").write_text(LIBRARY)
    with contextlib.closing(project.record(PROGRAM, "sums_kernel", "grouped_kernel")) as recorded:
        yield recorded


def next_values(recorded, kernel, name):
    """By the shipped value."""
    knobs, found = recorded.form(kernel).knobs, {}
    for case in recorded.cases(kernel):
        shipped = shipped_config(knobs, case.launch, recorded.conditions.target)
        found[dict(shipped)[name]] = {dict(each)[name] for each in neighbours(shipped, knobs)}
    return {shipped: values - {shipped} for shipped, values in found.items()}


def test_a_tile_above_the_usual_largest_comes_down_in_halves(recorded):
    assert next_values(recorded, "sums_kernel", "BLOCK") == {128: {64, 256}, 1 << 17: {1 << 16}}


def test_an_order_that_is_no_power_of_two_moves_to_those_beside_it(recorded):
    assert next_values(recorded, "grouped_kernel", "GROUP_M") == {6: {4, 8}}
    assert recorded.judge("grouped_kernel").confirm(recorded.tuned("grouped_kernel", GROUP_M=4)).checked
