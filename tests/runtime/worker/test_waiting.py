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


def is_waiting(*functions):
    return waits("".join(map(inspect.getsource, functions)), functions)


@pytest.mark.parametrize(
    "functions",
    [(barrier, polled), (barrier_in_a_loop_that_works, barrier, polled), (lock,), (uncached,), (assembly,)],
)
def test_a_loop_that_polls_global_memory_waits(functions):
    assert is_waiting(*functions)


@pytest.mark.parametrize(
    "kernel",
    [
        polled,
        tiles_from_a_counter,
        search_before_an_atomic,
        assembly_within_a_program,
        assembly_that_skips_an_atomic,
    ],
)
def test_other_loops_and_atomics_do_not(kernel):
    assert not is_waiting(kernel)
