"""A long row is shared among several programs."""

import ast
import functools
from collections.abc import Iterator

from hyperloom.agents.kernel.backends.tune.rewrites import elementwise, programs
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import (
    GRID,
    KernelCopy,
    Regrid,
    Rewrite,
    Subject,
    calls_in,
    has_call,
)
from hyperloom.agents.kernel.backends.tune.space.epilogue import epilogue_of
from hyperloom.agents.kernel.backends.tune.space.knobs import Knob
from hyperloom.agents.kernel.backends.tune.space.usage import called, dependence

PARTS = "ROW_PARTS"
LONG_ROW = 2048


def offer(subject: Subject) -> Iterator[Rewrite]:
    kernel, launch = subject.kernel, subject.launch
    lanes = {", ".join(map(ast.unparse, call.args)) for call in calls_in(kernel, "arange")}
    block = lanes.pop().removeprefix("0, ") if len(lanes) == 1 else ""
    length = launch.constexprs.get(block)
    if not isinstance(length, int) or length < 4 or block in subject.tiles:
        return
    if not programs.can_renumber(subject) or not elementwise.has_only_vectors(subject):
        return
    if any(map(elementwise.is_reduction, calls_in(kernel))) or has_call(kernel, "zeros", "full"):
        return
    # A part must not write what all parts write, nor what all parts read.
    is_by_lane = dependence(kernel, lambda node: called(node) == "arange")
    epilogue = epilogue_of(kernel, launch)
    accesses = list(calls_in(kernel, *elementwise.WRITES))
    if epilogue.outputs & epilogue.inputs:
        accesses += calls_in(kernel, "load")
    if all(call.args and is_by_lane(call.args[0]) for call in accesses):
        values = tuple(each for each in (0, 2, 4, 8, 16, 32) if each <= length)
        yield Rewrite(
            Knob(PARTS, values, first=4, family=GRID),
            functools.partial(_in_parts, block=block),
            Regrid(0, "{programs} * {knob}"),
            length >= LONG_ROW,
        )


def _in_parts(draft: KernelCopy, block: str) -> KernelCopy:
    lanes, part = draft.fresh("lanes"), f"({block} // {PARTS})"
    for call in calls_in(draft.kernel, "arange"):
        draft.editor.replace(call, lanes)
    programs.renumber(draft, {0: f"(tl.program_id(0) // {PARTS})"}, {0: f"(tl.num_programs(0) // {PARTS})"})
    draft.prepend(f"{lanes} = tl.program_id(0) % {PARTS} * {part} + tl.arange(0, {part[1:-1]})")
    return draft.edited()
