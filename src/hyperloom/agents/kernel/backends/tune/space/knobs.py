"""Finds what may be varied about a launch."""

import ast
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.space.usage import Usage, division
from hyperloom.parsing.launch_site import LaunchSite, names_in, same
from hyperloom.runtime.wire import Launch, Target
from hyperloom.store.tuning_key import SPLIT_K_KNOB

TILE_NAME = re.compile(r"BLOCK|TILE|^B[A-Z]$", re.IGNORECASE)
ORDER_NAME = re.compile(r"GROUP_(SIZE_)?M", re.IGNORECASE)
SHAPE_QUERIES = {"shape", "size", "numel", "stride", "element_size", "dtype", "ndim", "dim"}
LARGEST_TILE = 1 << 15
MOST_STAGES = 6
MOST_SPLITS = 16
Config = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class Knob:
    name: str
    values: tuple[int, ...]
    is_tile: bool = False
    uses: tuple[tuple[int, ast.expr], ...] = ()
    """Where else the launcher reads the same value, by step: in the grid, say."""
    first: int = 0
    """For what is off at 0, the value to switch it on with."""
    family: str = ""
    """Only one knob of a family is on at a time."""
    requires: Config = ()
    load: int = 0
    """1 if a higher value needs more registers or shared memory, and -1 if fewer."""
    least_gain: float = 1.01
    """What it must bring to be worth switching on."""


def option_knobs(usage: Usage, target: Target) -> list[Knob]:
    warps = tuple(1 << power for power in range(6) if target.warp_size << power <= 1024)
    knobs = [Knob("num_warps", warps, load=-1)]
    knobs += [Knob("num_stages", tuple(range(1, MOST_STAGES + 1)), load=1)] * usage.may_loop
    if target.backend == "hip":
        knobs += [Knob("waves_per_eu", (0, 1, 2, 3, 4, 6, 8), first=2)]
        knobs += [Knob("matrix_instr_nonkdim", (0, 16, 32), first=16)] * usage.has_product
        knobs += [Knob("kpack", (0, 2), first=2)] * (usage.has_product and target.arch != "gfx950")
    return knobs


def tile_knobs(site: LaunchSite, launches: Sequence[Launch], usage: Usage, may_split: bool) -> list[Knob]:
    knobs: list[Knob] = []
    launch, never_run = launches[0], _never_run(site, launches)
    for name, value in launch.constexprs.items():
        is_split = bool(SPLIT_K_KNOB.search(name))
        # A constant that shapes no tile, such as a rounding, may be a contract with another kernel.
        is_tile = (
            name in usage.shaping
            or ORDER_NAME.fullmatch(name)
            or (name in usage.handed_on and TILE_NAME.search(name))
        )
        is_tile = may_split and _is_in_grid(site, name) if is_split else is_tile
        if not is_tile or type(value) is not int or value < 1 or value.bit_count() != 1:
            continue
        uses = tuple(use for use in _uses(site, name) if use[1] not in never_run)
        tested = _tested_too_early(site, launch, uses)
        uses = tuple(use for use in uses if use[1] not in tested)
        in_grid = _is_in_grid(site, name)
        # Otherwise the tile has to cover its data, and a smaller one passes only while the data is short.
        is_free = in_grid or _steps_a_loop(name, usage, launch) or ORDER_NAME.fullmatch(name)
        # A config that is handed over whole is fixed only where data was sorted for it.
        is_config = name not in site.arguments and site.splats and name not in usage.laid_out
        if not is_free or (_is_callers(site, launch, name) and not is_config) or site.escapes(uses):
            continue
        if twins := _free_twins(site, launch, usage, name):
            uses = tuple(use for use in uses if name in usage.scaling_program and use[1] not in twins)
        if name in usage.scaling_program and not in_grid and not ORDER_NAME.fullmatch(name):
            continue
        if any(node is taken for _, node in uses for knob in knobs for _, taken in knob.uses):
            continue  # One value feeds two parameters, and the first has claimed it.
        sizes = tuple(tested.values())
        powers = (1 << power for power in range((MOST_SPLITS if is_split else LARGEST_TILE).bit_length()))
        common = math.gcd(*(int(each.scalars.get(size) or 1) for each in launches for size in sizes))
        values = tuple(each for each in powers if common % each == 0)
        knobs.append(Knob(name, values, True, uses, load=int(name in usage.shaping)))
    return knobs


def shipped_config(knobs: Sequence[Knob], launch: Launch, target: Target) -> Config:
    defaults = {"num_warps": 4, "num_stages": 2 if target.backend == "hip" else 3}
    values = defaults | launch.scalars | launch.constexprs | launch.options
    return tuple((knob.name, int(values.get(knob.name) or 0)) for knob in knobs)


def in_use(config: Config, knobs: Sequence[Knob], launch: Launch) -> dict[str, int]:
    """The values of these knobs, without what is off and was never on."""
    values = dict(config)
    return {
        knob.name: values[knob.name] or int(knob.name == "kpack")
        for knob in knobs
        if values[knob.name] or launch.options.get(knob.name)
    }


def _steps_a_loop(tile: str, usage: Usage, launch: Launch) -> bool:
    """Without a mask, only through sizes that the guard can pin."""
    sizes = {size for size, step in usage.tiling if step == tile}
    return bool(sizes) and (tile in usage.masked or sizes - {"tl"} <= set(launch.parameters))


def _tested_too_early(
    site: LaunchSite, launch: Launch, uses: Sequence[tuple[int, ast.expr]]
) -> dict[ast.expr, str]:
    """Each `size % tile == 0` that comes before a patch may choose, with the parameter that gets `size`.

    Such a use cannot follow the tuned tile. It need not, if that tile too divides the size.
    """
    sizes = {
        name: site.definition(passed)
        for name, passed in site.arguments.items()
        if type(launch.scalars.get(name)) is int and "stride" not in f"{name} {ast.unparse(passed)}".lower()
    }
    found: dict[ast.expr, str] = {}
    for index, use in (each for each in uses if each[0] < site.point_of_no_return):
        for node in (node for part in site.steps[index].parts for node in ast.walk(part)):
            match node:
                case ast.Compare(
                    ast.BinOp(left, ast.Mod(), tile), [ast.Eq() | ast.NotEq()], [ast.Constant(0)]
                ) if tile is use and site.is_settled(left, index):
                    size = site.definition(left)
                    found.update((use, name) for name, passed in sizes.items() if same(passed, size))
    return found


def _never_run(site: LaunchSite, launches: Sequence[Launch]) -> set[ast.AST]:
    """What stands under a flag that is off in every call. As a constexpr, the guard pins it."""
    off = {
        passed.id
        for name, passed in site.arguments.items()
        if isinstance(passed, ast.Name) and all(each.constexprs.get(name) is False for each in launches)
    } - names_in(site.function, ast.Store)
    branches = (node for node in ast.walk(site.function) if isinstance(node, ast.If))
    dead = (statement for each in branches if ast.unparse(each.test) in off for statement in each.body)
    return {node for statement in dead for node in ast.walk(statement)}


def _free_twins(site: LaunchSite, launch: Launch, usage: Usage, name: str) -> list[ast.expr]:
    """The arguments that share one variable, if each is a tile and only the grid reads it besides."""
    passed = site.arguments.get(name)
    sharing = {
        key: each
        for key, each in site.arguments.items()
        if isinstance(passed, ast.Name) and same(each, passed)
    }
    grid = [node for part in site.feeding(site.grid) for node in ast.walk(part)]
    steps = {step for _, step in usage.tiling}
    is_free = (
        len(sharing.keys() & usage.scaling_program) == 1
        and sharing.keys() <= launch.constexprs.keys() & (usage.scaling_program | steps)
        and all(node in grid or node in sharing.values() for _, node in _uses(site, name))
    )
    return list(sharing.values()) if is_free and len(sharing) > 1 else []


def _is_callers(site: LaunchSite, launch: Launch, name: str) -> bool:
    """Whether the caller chose it, and so may have laid its data out to match."""
    if any(name in wrapper.supplies for wrapper in launch.wrappers):
        return False
    callers = {each.arg for each in ast.walk(site.function.args) if isinstance(each, ast.arg)}

    def is_given(node: ast.AST) -> bool:
        if isinstance(node, ast.Attribute) and node.attr in SHAPE_QUERIES:
            return False
        if isinstance(node, ast.Name):
            return node.id in callers
        parts = (node.body, node.orelse) if isinstance(node, ast.IfExp) else ast.iter_child_nodes(node)
        return any(map(is_given, parts))

    for node in (node for step in site.steps[:-1] for part in step.parts for node in ast.walk(part)):
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            for target, value in _assigned(node, node.value):
                callers |= names_in(target, ast.Store) if is_given(value) else set()
    if name in site.arguments:
        return is_given(site.arguments[name])
    return any(isinstance(each, ast.Starred) for each in site.call.args) or any(map(is_given, site.splats))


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
    if passed is None:  # It comes through `**config`, and the launcher may read `config[name]` too.
        wanted = [ast.Subscript(splat, ast.Constant(name), ast.Load()) for splat in site.splats]
        everywhere = (node for step in site.steps for part in step.parts for node in ast.walk(part))
        matches = [node for node in everywhere if any(same(node, each) for each in wanted)]
    elif isinstance(passed, ast.Constant):
        matches = [pair[1] for node in grid if (pair := division(node)) and same(pair[1], passed)]
        # Equal literals are tiles of their own, which stand in the grid in the order of the parameters.
        twins = [key for key, each in site.arguments.items() if same(each, passed) and TILE_NAME.search(key)]
        if name in twins and len(matches) > 1 < len(twins):
            matches = sorted(matches, key=_position)[twins.index(name) :][:1]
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


def _position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def _is_in_grid(site: LaunchSite, name: str) -> bool:
    used = [node for _, node in _uses(site, name)]
    nodes = (node for part in site.feeding(site.grid) for node in ast.walk(part))
    return any(node in used or (isinstance(node, ast.Constant) and node.value == name) for node in nodes)
