"""Loops in which a program waits for another, and their harmless neighbours."""

import inspect

import pytest
import triton.language as tl

from hyperloom.runtime.worker.waiting import waits


def polled(flag):
    return tl.load(flag, volatile=True)


def barrier(flag):
    while polled(flag) < 8:
        pass


def barrier_in_a_loop_that_works(flag, out):
    while tl.atomic_add(out, 1) < 8:
        barrier(flag)
        tl.store(out, 1)


def lock(flag):
    while tl.atomic_cas(flag, 0, 1) == 1:
        pass


def uncached(flag):
    while not tl.load(flag, cache_modifier=".cv"):
        pass


def assembly():
    tl.inline_asm_elementwise("SPIN:\nld.acquire.gpu.global.b32 v, [$1];\n@p bra.uni SPIN;")


def assembly_with_unique_labels():
    tl.inline_asm_elementwise("W${:uid}:\n\tld.volatile.global.b32 v, [$1];\n\t@p bra W${:uid};")


def assembly_in_a_while():
    while tl.inline_asm_elementwise("{\n\tld.acquire.gpu.global.b32 $0, [$1];\n}") < 8:
        pass


def given_assembly(text):
    while tl.inline_asm_elementwise(text) < 8:
        pass


def sum_by_strides(x, out, at):
    while at < 8:
        tl.atomic_add(out, tl.load(x + at))
        at += tl.num_programs(0)


def assembly_that_works():
    tl.inline_asm_elementwise("L: atom.global.add.u32 v, [$1], 1; st.global.b32 [$2], v; @p bra L;")


def one_label_twice(out):
    tl.inline_asm_elementwise("{ @p bra DONE; DONE: }")
    old = tl.atomic_add(out, 1)
    tl.inline_asm_elementwise("{ @p bra DONE; DONE: }", old)


def tiles_from_a_counter(counter, out):
    while (tile := tl.atomic_add(counter, 1)) < 8:
        tl.store(out + tile, 1)


def search_before_an_atomic(table, out):
    while tl.load(table) < 8:
        table += 1
    tl.atomic_add(out, 1)


def assembly_within_a_program():
    tl.inline_asm_elementwise("SPIN: ld.acquire.cta.shared.b32 v, [$1]; @p bra SPIN;")


def assembly_that_skips_an_atomic():
    tl.inline_asm_elementwise("@p bra DONE; atom.global.add.u32 v, [$1], 1; DONE:")


def is_waiting(*functions, constants=()):
    return waits(tuple(map(inspect.getsource, functions)), constants)


@pytest.mark.parametrize(
    "kernel",
    [
        barrier,
        barrier_in_a_loop_that_works,
        lock,
        uncached,
        assembly,
        assembly_with_unique_labels,
        assembly_in_a_while,
    ],
)
def test_a_loop_that_polls_global_memory_waits(kernel):
    helpers = (barrier, polled) if kernel is barrier_in_a_loop_that_works else (polled,)
    assert is_waiting(kernel, *helpers)


def test_assembly_counts_also_where_it_is_a_constant():
    assert is_waiting(given_assembly, constants=("ld.acquire.gpu.global.b32 $0, [$1];",))
    assert is_waiting(polled, constants=("L: ld.acquire.gpu.global.b32 v, [$1]; @p bra L;",))
    assert not is_waiting(given_assembly, constants=("ld.global.b32 $0, [$1];",))


@pytest.mark.parametrize(
    "kernel",
    [
        *(polled, tiles_from_a_counter, search_before_an_atomic, sum_by_strides, one_label_twice),
        *(assembly_within_a_program, assembly_that_skips_an_atomic, assembly_that_works),
    ],
)
def test_other_loops_and_atomics_do_not(kernel):
    assert not is_waiting(kernel)
