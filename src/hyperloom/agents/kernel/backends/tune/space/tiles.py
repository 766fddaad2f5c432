"""Finds a launch's tiles where the launcher defines them. The search shows which can really be changed."""

import ast
import re
from collections.abc import Iterator, Sequence

from hyperloom.agents.kernel.backends.tune.space.knobs import (
    MOST_SPLITS,
    SHAPE_QUERIES,
    InHelper,
    Knob,
    powers_of_two,
    values_reaching,
)
from hyperloom.agents.kernel.backends.tune.space.usage import Usage, division
from hyperloom.parsing.launch_site import LaunchSite
from hyperloom.parsing.python import Function, defaults_of, names_in, same
from hyperloom.runtime.wire import Launch
from hyperloom.store.tuning_key import SPLIT_K_KNOB

TILE_NAME = re.compile(r"BLOCK|TILE|^B[A-Z]$", re.IGNORECASE)
ORDER_NAME = re.compile(r"GROUP_(SIZE_)?M", re.IGNORECASE)
LARGEST_TILE = 1 << 15
Uses = tuple[tuple[int, ast.expr], ...]


def tile_knobs(
    site: LaunchSite, module: ast.Module, launches: Sequence[Launch], usage: Usage, may_split: bool
) -> list[Knob]:
    launch, knobs = launches[0], list[Knob]()
    for name in launch.constexprs:
        is_split, is_order = bool(SPLIT_K_KNOB.search(name)), bool(ORDER_NAME.fullmatch(name))
        passed = [each.constexprs.get(name) for each in launches]
        shipped = [value for value in passed if type(value) is int and value > 0]
        if shipped != passed or not (is_split or is_order or all(each.bit_count() == 1 for each in shipped)):
            continue
        helper = _in_helper(site, module, name)
        uses = tuple(use for use in _reads(site) if use[1] is helper.call) if helper else _uses(site, name)
        in_grid = _is_in_grid(site, name, uses)
        # A constant that shapes no tile, such as a rounding, may be a contract with another kernel.
        is_tile = name in usage.shaping or is_order or (name in usage.handed_on and TILE_NAME.search(name))
        if not (may_split and in_grid if is_split else is_tile) or _is_callers(site, launch, usage, name):
            continue
        # Otherwise the tile has to cover its data, and a smaller one passes only while the data is short.
        steps_a_loop = name not in usage.scaling_program and _steps_a_loop(name, usage, launch)
        if not (in_grid or steps_a_loop or is_order):
            continue
        if twins := _free_twins(site, launch, usage, name):
            uses = tuple(use for use in uses if name in usage.scaling_program and use[1] not in twins)
        if any(node is taken for _, node in uses for knob in knobs for _, taken in knob.uses):
            continue  # One value feeds two parameters, and the first has claimed it.
        is_shared = site.escapes(uses)
        if is_shared and not helper:
            uses += _later_uses(site, name, uses)
        values = values_reaching(shipped, powers_of_two(MOST_SPLITS if is_split else LARGEST_TILE))
        knobs.append(Knob(name, values, True, uses, is_shared, helper, load=int(name in usage.shaping)))
    return [knob for knob in knobs if knob.load or not _follows_another(site, knob, knobs)]


def _follows_another(site: LaunchSite, knob: Knob, knobs: list[Knob]) -> bool:
    """As the queries in a tile of rows do. The launcher then works it out anew, and keeps the two in step."""
    passed = site.arguments.get(knob.name)
    sources = {node for part in site.feeding(passed) for node in ast.walk(part)} if passed else set()
    return any(node in sources for other in knobs if other is not knob for _, node in other.uses)


def _steps_a_loop(tile: str, usage: Usage, launch: Launch) -> bool:
    """Without a mask, only through sizes that the guard can pin."""
    sizes = {size for size, step in usage.tiling if step == tile}
    return bool(sizes) and (tile in usage.masked or sizes - {"tl"} <= set(launch.parameters))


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


def _is_callers(site: LaunchSite, launch: Launch, usage: Usage, name: str) -> bool:
    """Whether the caller may have laid its data out for it, which a lucky call would not show."""
    if any(name in wrapper.supplies for wrapper in launch.wrappers):
        return False
    passed = site.arguments.get(name)
    if passed is None:
        unpacked = [*site.splats, *(node for node in site.call.args if isinstance(node, ast.Starred))]
        return name in usage.laid_out and any(_is_given(site, node, through_calls=True) for node in unpacked)
    default = defaults_of(site.function).get(ast.unparse(site.definition(passed)))
    is_default = isinstance(default, ast.Constant) and default.value == launch.constexprs[name]
    if name in usage.laid_out:
        return _is_given(site, passed, through_calls=True)
    return _is_given(site, passed) and not is_default


def _is_given(site: LaunchSite, value: ast.expr, through_calls: bool = False) -> bool:
    """Whether it comes from the launcher's arguments, other than their shapes."""
    callers = {each.arg for each in ast.walk(site.function.args) if isinstance(each, ast.arg)}

    def is_given(node: ast.AST) -> bool:
        if isinstance(node, ast.Attribute) and node.attr in SHAPE_QUERIES:
            return False
        if isinstance(node, ast.Name):
            return node.id in callers
        if isinstance(node, ast.Call) and not through_calls:
            return False
        parts = (node.body, node.orelse) if isinstance(node, ast.IfExp) else ast.iter_child_nodes(node)
        return any(map(is_given, parts))

    for step in site.steps[:-1]:
        for node in (node for part in step.parts for node in ast.walk(part)):
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
                pairs = _assigned(node, node.value)
                given = [names_in(target, ast.Store) for target, assigned in pairs if is_given(assigned)]
                # Outside any branch, it replaces what the caller passed.
                if node is step.statement and not isinstance(node, ast.AugAssign):
                    callers -= names_in(node, ast.Store) - names_in(node.value)
                callers.update(*given)
    return is_given(value)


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


def _in_helper(site: LaunchSite, module: ast.Module, name: str) -> InHelper | None:
    """For `tile, count = helper(...)`, where a new tile alone would leave the count behind."""
    passed = ast.unparse(site.arguments.get(name, ast.Constant(None)))
    functions = {node.name: node for node in module.body if isinstance(node, Function)}
    match [step.statement for step in site.steps if passed in step.stores]:
        case [ast.Assign([ast.Tuple(targets)], ast.Call(ast.Name(called)) as call) as assignment] if (
            called in functions
        ):
            function, names = functions[called], list(map(ast.unparse, targets))
        case _:
            return None
    returns = [node for node in ast.walk(function) if isinstance(node, ast.Return)]
    if returns != function.body[-1:] or not isinstance(results := returns[0].value, ast.Tuple):
        return None
    is_plain = function.args.args and not (function.args.vararg or function.args.kwonlyargs)
    if not is_plain or len(results.elts) != len(names) or passed not in names:
        return None
    variable = ast.unparse(results.elts[names.index(passed)])
    stores = [at for at, statement in enumerate(function.body) if variable in names_in(statement, ast.Store)]
    later = function.body[stores[-1] + 1 :] if stores else []
    reads = sum(getattr(node, "id", "") == variable for statement in later for node in ast.walk(statement))
    return InHelper(function, assignment, call, variable, later[0].lineno) if reads > 1 else None


def _spellings(site: LaunchSite, name: str) -> list[ast.expr]:
    """The expressions by which the launcher reads the value."""
    passed = site.arguments.get(name)
    if passed is None:  # It comes through `**config`, and the launcher may read `config[name]` too.
        return [ast.Subscript(splat, ast.Constant(name), ast.Load()) for splat in site.splats]
    defined = site.definition(passed)
    is_alias = isinstance(defined, ast.Name | ast.Attribute | ast.Subscript) and not any(
        getattr(node, "attr", "") in SHAPE_QUERIES for node in ast.walk(defined)
    )
    grid = (node for part in site.feeding(site.grid) for node in ast.walk(part))
    is_in_grid = is_alias and any(same(node, defined) and node is not defined for node in grid)
    return [passed, defined] if is_in_grid and defined is not passed else [passed]


def _uses(site: LaunchSite, name: str) -> Uses:
    """From where the value is defined, up to the launch."""
    passed = site.arguments.get(name)
    if isinstance(passed, ast.Constant):
        grid = [node for part in site.feeding(site.grid) for node in ast.walk(part)]
        matches = [pair[1] for node in grid if (pair := division(node)) and same(pair[1], passed)]
        # Equal literals are tiles of their own, which stand in the grid in the order of the parameters.
        twins = [key for key, each in site.arguments.items() if same(each, passed) and TILE_NAME.search(key)]
        if name in twins and len(matches) > 1 < len(twins):
            matches = sorted(matches, key=_position)[twins.index(name) :][:1]
    else:
        matches = [
            node
            for spelling in _spellings(site, name)
            for index, node in _reads(site)
            if same(node, spelling) and node is not passed
            if not passed or index == len(site.steps) - 1 or site.is_settled(spelling, index)
        ]
    return tuple((index, node) for index, node in _reads(site) if node in matches)


def _reads(site: LaunchSite) -> Iterator[tuple[int, ast.expr]]:
    for index, step in enumerate(site.steps):
        nodes = (node for part in step.parts for node in ast.walk(part))
        yield from ((index, node) for node in nodes if isinstance(node, ast.expr))


def _later_uses(site: LaunchSite, name: str, uses: Uses) -> Uses:
    """In other branches and past the launch. What the launcher hands to its caller stays as it ships."""
    first = site.steps[uses[0][0]].statement.lineno
    nodes = [node for node in ast.walk(site.function) if _position(node)[0] >= first]
    stored = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    spellings = [
        spelling
        for spelling in _spellings(site, name)
        if not isinstance(spelling, ast.Constant) and stored.isdisjoint(names_in(spelling))
    ]
    left_out = {*(node for _, node in _reads(site)), *site.handed_back}
    return tuple(
        (len(site.steps) - 1, node)
        for node in nodes
        if isinstance(node, ast.expr) and node not in left_out and any(same(node, each) for each in spellings)
    )


def _position(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)


def _is_in_grid(site: LaunchSite, name: str, uses: Uses) -> bool:
    used = [node for _, node in uses]
    nodes = (node for part in site.feeding(site.grid) for node in ast.walk(part))
    return any(node in used or (isinstance(node, ast.Constant) and node.value == name) for node in nodes)
