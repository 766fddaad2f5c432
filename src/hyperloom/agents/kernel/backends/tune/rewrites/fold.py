"""One program does the work of several, in a loop: neighbours, or a persistent share of the grid."""

import ast
import dataclasses
import functools
from collections.abc import Iterator

from hyperloom.agents.kernel.backends.tune.rewrites import programs
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import GRID, KernelCopy, Regrid, Rewrite, Subject
from hyperloom.agents.kernel.backends.tune.space.knobs import Knob


def offer(subject: Subject) -> Iterator[Rewrite]:
    if not programs.can_renumber(subject):
        return
    grid, is_busy = subject.launch.grid, programs.has_many_programs(subject)
    for axis in programs.used_axes(subject):
        name, count = f"FOLD_{axis}", programs.count_parameter(subject, axis)
        first = f"tl.program_id({axis}) * {name}"
        bounds = f"{first}, tl.minimum({first} + {name}, {count})"
        yield Rewrite(
            Knob(name, (0, 2, 4, 8, 16, 32), first=4, family=GRID),
            functools.partial(_in_loop, axis=axis, count=count, bounds=bounds),
            Regrid(axis, "triton.cdiv({programs}, {knob})", count),
            is_busy and grid[axis] >= 4,
        )
        if len(grid) == 1:
            yield Rewrite(
                Knob("PER_UNIT", (0, 1, 2, 4, 8, 16, 32), first=8, family=GRID),
                functools.partial(
                    _in_loop, axis=0, count=count, bounds=f"tl.program_id(0), {count}, tl.num_programs(0)"
                ),
                Regrid(0, f"min({{programs}}, {subject.target.compute_units} * {{knob}})", count),
                is_busy,
            )


def _in_loop(draft: KernelCopy, axis: int, count: str, bounds: str) -> KernelCopy:
    """The body becomes a device function, so it may still return early and assign to its parameters."""
    kernel, program, step = draft.kernel, draft.fresh("program"), draft.editor.step
    decorator = draft.editor.text_of(kernel.decorator_list[0])
    programs.renumber(draft, {axis: program}, {axis: programs.as_tensor(count)})
    draft.editor.replace(kernel.decorator_list[0], "triton.jit")
    body = draft.edited().with_parameters([f"{program}=0"]).renamed(f"{kernel.name}_program")
    parameters = kernel.args.args
    defaults = [None] * (len(parameters) - len(kernel.args.defaults)) + list(kernel.args.defaults)
    lines = [
        f"@{decorator}",
        f"def {kernel.name}(",
        *(f"{step}{_declared(each, default)}," for each, default in zip(parameters, defaults, strict=True)),
        "):",
        f"{step}for {program} in range({bounds}):",
        f"{step * 2}{body.kernel.name}(",
        *(f"{step * 3}{each}," for each in [*(each.arg for each in parameters), programs.as_tensor(program)]),
        f"{step * 2})",
    ]
    return dataclasses.replace(draft, text="\n".join(lines) + "\n", helpers=(*draft.helpers, body.text))


def _declared(parameter: ast.arg, default: ast.expr | None) -> str:
    equals = " = " if parameter.annotation else "="
    return ast.unparse(parameter) + (equals + ast.unparse(default) if default else "")
