"""Finds what may be varied about a launch."""

import ast
import enum
import re
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.usage import Usage, division
from hyperloom.agents.kernel.launch_site import LaunchSite, names_in, same
from hyperloom.runtime.wire import Launch, Target

TILE_NAME = re.compile(r"BLOCK|TILE|^GROUP_(SIZE_)?M$|^B[A-Z]$", re.IGNORECASE)
SHAPE_QUERIES = {"shape", "size", "numel", "stride", "element_size", "dtype", "ndim", "dim"}
LARGEST_TILE = 1 << 15
MOST_STAGES = 6
Config = tuple[tuple[str, int], ...]


class Origin(enum.IntEnum):
    CONSTANT = 0
    SHAPES = 1
    CALLER = 2
    """The caller chose it, and may have laid its data out to match."""


@dataclass(frozen=True)
class Knob:
    name: str
    values: tuple[int, ...]
    is_tile: bool = False
    uses: tuple[tuple[int, ast.expr], ...] = ()
    """Where else the launcher reads the same value, by step: in the grid, say."""


def option_knobs(usage: Usage, target: Target) -> list[Knob]:
    warps = tuple(1 << power for power in range(6) if target.warp_size << power <= 1024)
    stages = [Knob("num_stages", tuple(range(1, MOST_STAGES + 1)))] if usage.may_loop else []
    return [Knob("num_warps", warps), *stages]


def tile_knobs(site: LaunchSite, launch: Launch, usage: Usage) -> list[Knob]:
    knobs: list[Knob] = []
    for name, value in launch.constexprs.items():
        is_tile = name in usage.shaping or TILE_NAME.search(name)
        if not is_tile or type(value) is not int or value < 1 or value.bit_count() != 1:
            continue
        uses = _uses(site, name)
        in_grid = _is_in_grid(site, name)
        steps_through_data = in_grid or any(step == name for _, step in usage.tiling)
        origin = _origin(site, launch, name)
        if origin == Origin.CALLER or (origin == Origin.SHAPES and not steps_through_data):
            continue
        if name in usage.scaling_program and not in_grid:
            continue
        if any(node is taken for _, node in uses for knob in knobs for _, taken in knob.uses):
            continue  # One value feeds two parameters, and the first has claimed it.
        knobs.append(Knob(name, tuple(1 << power for power in range(LARGEST_TILE.bit_length())), True, uses))
    return knobs


def shipped_config(knobs: list[Knob], launch: Launch, target: Target) -> Config:
    defaults = {"num_warps": 4, "num_stages": 2 if target.backend == "hip" else 3}
    values = defaults | launch.scalars | launch.constexprs | launch.options
    return tuple((knob.name, int(values[knob.name] or 0)) for knob in knobs)


def _origin(site: LaunchSite, launch: Launch, name: str) -> Origin:
    for wrapper in reversed(launch.wrappers):
        if name in wrapper.supplies:
            return Origin.CONSTANT if wrapper.kind == "autotune" else Origin.SHAPES
    parameters = site.function.args
    origins = {each.arg: Origin.CALLER for each in ast.walk(parameters) if isinstance(each, ast.arg)}

    def of(node: ast.AST) -> Origin:
        if isinstance(node, ast.Attribute) and node.attr in SHAPE_QUERIES:
            return Origin.SHAPES
        if isinstance(node, ast.Name):
            return origins.get(node.id, Origin.CONSTANT)
        if isinstance(node, ast.IfExp):
            return max(of(node.body), of(node.orelse))
        return max(map(of, ast.iter_child_nodes(node)), default=Origin.CONSTANT)

    for node in (node for step in site.steps[:-1] for part in step.parts for node in ast.walk(part)):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            for target, value in _assigned(node, node.value):
                for stored in names_in(target, ast.Store):
                    origins[stored] = max(origins.get(stored, Origin.CONSTANT), of(value))
    if name in site.arguments:
        return of(site.arguments[name])
    if any(isinstance(argument, ast.Starred) for argument in site.call.args):
        return Origin.CALLER
    return max(map(of, site.splats), default=Origin.CONSTANT)


def _assigned(
    node: ast.Assign | ast.AnnAssign | ast.AugAssign, value: ast.expr
) -> list[tuple[ast.expr, ast.expr]]:
    pairs = []
    for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
        if (
            isinstance(target, ast.Tuple)
            and isinstance(value, ast.Tuple)
            and len(target.elts) == len(value.elts)
        ):
            pairs += list(zip(target.elts, value.elts, strict=True))
        else:
            pairs.append((target, value))
    return pairs


def _uses(site: LaunchSite, name: str) -> tuple[tuple[int, ast.expr], ...]:
    passed = site.arguments.get(name)
    grid = [node for part in site.feeding(site.grid) for node in ast.walk(part)]
    if passed is None:  # It comes through `**config`, and the grid may read `config[name]`.
        wanted = [ast.Subscript(splat, ast.Constant(name), ast.Load()) for splat in site.splats]
        matches = [node for node in grid if any(same(node, each) for each in wanted)]
    elif isinstance(passed, ast.Constant):
        matches = [pair[1] for node in grid if (pair := division(node)) and same(pair[1], passed)]
    else:
        settled = next(
            index
            for index in range(len(site.steps))
            if site.is_settled(passed, index) or index == len(site.steps) - 1
        )
        nodes = (node for step in site.steps[settled:] for part in step.parts for node in ast.walk(part))
        matches = [node for node in nodes if same(node, passed) and node is not passed]
    return tuple(
        (index, node)
        for index, step in enumerate(site.steps)
        for part in step.parts
        for node in ast.walk(part)
        if isinstance(node, ast.expr) and node in matches
    )


def _is_in_grid(site: LaunchSite, name: str) -> bool:
    used = [node for _, node in _uses(site, name)]
    nodes = (node for part in site.feeding(site.grid) for node in ast.walk(part))
    return any(node in used or (isinstance(node, ast.Constant) and node.value == name) for node in nodes)
