"""Program ids, which keep their old meaning when a rewrite changes how programs are launched."""

import ast
import math
from collections.abc import Mapping

from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import (
    KernelCopy,
    Subject,
    argument,
    calls_in,
    has_call,
)
from hyperloom.agents.kernel.backends.tune.space.usage import called
from hyperloom.parsing.python import names_taken, unused_name

QUERIES = ("program_id", "num_programs")
WAITING = ("atomic_cas", "atomic_xchg")
BUSY_PROGRAMS_PER_UNIT = 8


def axis_of(node: ast.AST, query: str = "program_id") -> int | None:
    axis = argument(node, 0, "axis") if isinstance(node, ast.Call) and called(node) == query else None
    return axis.value if isinstance(axis, ast.Constant) and isinstance(axis.value, int) else None


def can_renumber(subject: Subject) -> bool:
    """Not if an id is read where no edit reaches, or if programs may wait for one another."""
    functions = (subject.kernel, *subject.helpers)
    source = " ".join(map(ast.unparse, functions))
    return (
        all(axis_of(call, called(call)) is not None for call in calls_in(subject.kernel, *QUERIES))
        and not any(has_call(helper, *QUERIES) for helper in subject.helpers)
        and not any(has_call(function, *WAITING) for function in functions)
        and not any(word in source for word in ("volatile", "ctaid", "'acquire'", "'acq_rel'"))
        and subject.launch.options.get("num_ctas", 1) == 1
    )


def used_axes(subject: Subject) -> list[int]:
    read = set(map(axis_of, calls_in(subject.kernel)))
    return [axis for axis in range(len(subject.launch.grid)) if axis in read]


def has_many_programs(subject: Subject) -> bool:
    return math.prod(subject.launch.grid) >= BUSY_PROGRAMS_PER_UNIT * subject.target.compute_units


def count_parameter(subject: Subject, axis: int) -> str:
    return unused_name(f"programs_{axis}", names_taken(subject.kernel))


def renumber(draft: KernelCopy, ids: Mapping[int, str], counts: Mapping[int, str]) -> None:
    for call in calls_in(draft.kernel, *QUERIES):
        replacements = ids if called(call) == "program_id" else counts
        if (axis := axis_of(call, called(call))) is not None and axis in replacements:
            draft.editor.replace(call, replacements[axis])


def as_tensor(number: str) -> str:
    """Triton turns an argument that equals 1 into a constant, which has no `.to`."""
    return f"tl.cast({number}, tl.int32)"
