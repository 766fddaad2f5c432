"""Hints to the compiler: how loads use the cache, and how loops are pipelined and unrolled.

Stores get none. Their effect falls on the next kernel, which the judge does not time.
"""

import ast
import functools
from collections.abc import Iterator

from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import (
    KernelCopy,
    Rewrite,
    Subject,
    calls_in,
    has_call,
    loop_range,
    switch,
)
from hyperloom.agents.kernel.backends.tune.space.knobs import Knob
from hyperloom.parsing.python import Function

CACHING = "caching"


def offer(subject: Subject) -> Iterator[Rewrite]:
    if _plain_loads(subject.kernel):
        yield Rewrite(switch("BYPASS_L1", CACHING), functools.partial(_hinted, 'cache_modifier=".cg"'))
        if subject.target.backend == "cuda":
            hint = 'eviction_policy="evict_first"'
            yield Rewrite(switch("EVICT_FIRST", CACHING), functools.partial(_hinted, hint))
    for knob, option in (
        (Knob("LOOP_STAGES", (0, 2, 3, 4, 5), first=3, load=1), "num_stages"),
        (Knob("UNROLL", (0, 2, 4, 8), first=2, load=1), "loop_unroll_factor"),
    ):
        if _inner_loops(subject.kernel, option):
            yield Rewrite(knob, functools.partial(_with_loop_option, option, knob.name))


def _plain_loads(kernel: Function) -> list[ast.Call]:
    return [
        call
        for call in calls_in(kernel, "load")
        if ast.unparse(call.func) == "tl.load"
        and len(call.args) <= 3
        and not {each.arg for each in call.keywords} & {"cache_modifier", "eviction_policy", "volatile"}
    ]


def _hinted(hint: str, draft: KernelCopy) -> KernelCopy:
    for call in _plain_loads(draft.kernel):
        draft.editor.add_argument(call, hint)
    return draft.edited()


def _inner_loops(kernel: Function, option: str) -> list[ast.Call]:
    """Loops that read memory, and write none: a load moved ahead could otherwise pass a store."""
    return [
        loop.iter
        for loop in ast.walk(kernel)
        if isinstance(loop, ast.For) and isinstance(loop.iter, ast.Call) and loop_range(loop)
        if sum(isinstance(each, ast.For) for each in ast.walk(loop)) == 1
        if has_call(loop, "load") and not (option == "num_stages" and has_call(loop, "store"))
        if option not in (each.arg for each in loop.iter.keywords)
    ]


def _with_loop_option(option: str, knob: str, draft: KernelCopy) -> KernelCopy:
    for call in _inner_loops(draft.kernel, option):
        draft.editor.replace(call.func, "tl.range")
        draft.editor.add_argument(call, f"{option}={knob}")
    return draft.edited()
