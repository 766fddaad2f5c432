"""What may be varied about a launch."""

import ast
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.space.usage import Usage
from hyperloom.parsing.python import Function
from hyperloom.runtime.wire import Launch, Target

SHAPE_QUERIES = {"shape", "size", "numel", "stride", "element_size", "dtype", "ndim", "dim"}
MOST_STAGES = 6
MOST_SPLITS = 16
Config = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class InHelper:
    """A tile that a function of the launcher's file returns, beside what it has derived from it."""

    function: Function
    statement: ast.Assign
    call: ast.Call
    variable: str
    line: int
    """Of the first statement in which the variable has its last value."""


@dataclass(frozen=True)
class Knob:
    name: str
    values: tuple[int, ...]
    is_tile: bool = False
    uses: tuple[tuple[int, ast.expr], ...] = ()
    """Where else the launcher reads the same value, by step: in the grid, say."""
    is_shared: bool = False
    """Whether it reaches another launch too, or code that a call may not run."""
    helper: InHelper | None = None
    first: int = 0
    """For what is off at 0, the value to switch it on with."""
    family: str = ""
    """Only one knob of a family is on at a time."""
    requires: Config = ()
    load: int = 0
    """1 if a higher value needs more registers or shared memory, and -1 if fewer."""
    least_gain: float = 1.01
    """What it must bring to be worth switching on."""


def powers_of_two(most: int) -> tuple[int, ...]:
    return tuple(1 << power for power in range(most.bit_length()))


def values_reaching(shipped: Collection[int], usual: Iterable[int]) -> tuple[int, ...]:
    """A library may ship any value. A search has to start there, and come down from it in halves."""
    values = set(usual)
    between = [each for each in powers_of_two(max(shipped)) if each > max(values)]
    return tuple(sorted({*values, *between, *shipped}))


def option_knobs(usage: Usage, target: Target) -> list[Knob]:
    warps = powers_of_two(1024 // target.warp_size)
    knobs = [Knob("num_warps", warps, load=-1)]
    if usage.may_loop:
        knobs.append(Knob("num_stages", tuple(range(1, MOST_STAGES + 1)), load=1))
    if target.backend == "hip":
        knobs.append(Knob("waves_per_eu", (0, 1, 2, 3, 4, 6, 8), first=2))
        if usage.has_product:
            knobs.append(Knob("matrix_instr_nonkdim", (0, 16, 32), first=16))
        if usage.has_product and target.arch != "gfx950":
            knobs.append(Knob("kpack", (0, 2), first=2))
    return knobs


def default_options(target: Target) -> dict[str, int]:
    return {"num_warps": 4, "num_stages": 2 if target.backend == "hip" else 3}


def shipped_config(knobs: Sequence[Knob], launch: Launch, target: Target) -> Config:
    values = default_options(target) | launch.scalars | launch.constexprs | launch.options
    return tuple((knob.name, int(values.get(knob.name) or 0)) for knob in knobs)


def in_use(config: Config, knobs: Sequence[Knob], launch: Launch) -> dict[str, int]:
    """The values of these knobs, without what is off and was never on."""
    values = dict(config)
    return {
        knob.name: values[knob.name] or int(knob.name == "kpack")
        for knob in knobs
        if values[knob.name] or launch.options.get(knob.name)
    }
