"""Several programs share the loop of one product, and add their parts to the output atomically."""

import ast
from collections.abc import Iterator, Sequence

from hyperloom.agents.kernel.backends.tune.rewrites import elementwise, programs
from hyperloom.agents.kernel.backends.tune.rewrites.accumulate import ACC_POSITION, zeroed_names
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import (
    GRID,
    DeclinedError,
    KernelCopy,
    Regrid,
    Rewrite,
    Subject,
    argument,
    calls_in,
    has_call,
    loop_range,
    multiplies,
)
from hyperloom.agents.kernel.backends.tune.space.epilogue import can_split, epilogue_of
from hyperloom.agents.kernel.backends.tune.space.knobs import SHAPE_QUERIES, Knob
from hyperloom.agents.kernel.backends.tune.space.usage import called
from hyperloom.parsing.launch_site import LaunchSite
from hyperloom.parsing.python import Function, names_in

SPLIT = "SPLIT_K"
ALLOCATIONS = ("empty", "empty_like", "new_empty", "zeros", "zeros_like", "new_zeros")
LEAST_GAIN = 1.05
"""It gives up bit-for-bit repeatability, which a small gain is not worth."""


def offer(subject: Subject) -> Iterator[Rewrite]:
    site, outputs = subject.site, epilogue_of(subject.kernel, subject.launch).outputs
    # Clearing a caller's tensor could wipe a part that the kernel leaves alone.
    is_own = all(
        isinstance(passed := site.arguments.get(name), ast.Name)
        and called(site.definition(passed)) in ALLOCATIONS
        and _is_untouched(passed.id, site)
        for name in outputs
    )
    is_alone = not site.is_in_loop and not any(
        has_call(each, *elementwise.WRITES) for each in subject.helpers
    )
    is_legal = can_split(subject.kernel, subject.launch, subject.target) and programs.can_renumber(subject)
    statement = site.steps[-1].statement
    can_follow = isinstance(statement, ast.Expr | ast.Assign) and statement.value is site.call
    if is_own and is_alone and is_legal and can_follow:
        yield Rewrite(
            Knob(SPLIT, (0, 2, 4, 8, 16), first=4, family=GRID, least_gain=LEAST_GAIN),
            _split,
            Regrid(0, "{programs} * {knob}", summed=tuple(sorted(outputs))),
            not programs.has_many_programs(subject),
        )


def _is_untouched(name: str, site: LaunchSite) -> bool:
    nodes = [node for step in site.steps[:-1] for part in step.parts for node in ast.walk(part)]
    queried = [each.value for each in nodes if isinstance(each, ast.Attribute) and each.attr in SHAPE_QUERIES]
    reads = (each for each in nodes if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Load))
    return all(each.id != name or each in queried for each in reads)


def _split(draft: KernelCopy) -> KernelCopy:
    kernel, editor = draft.kernel, draft.editor
    loops = [each for each in kernel.body if multiplies(each)]
    loop = loops[0] if len(loops) == 1 else None
    if (
        not isinstance(loop, ast.For)
        or not isinstance(loop.iter, ast.Call)
        or not (bounds := loop_range(loop))
    ):
        raise DeclinedError("its products are not in one loop")
    position = kernel.body.index(loop)
    totals, advances = _carried(kernel, loop)
    stores = _stores_in_proportion(kernel.body[position + 1 :], totals)
    if len(stores) != len(list(calls_in(kernel, *elementwise.WRITES))):
        raise DeclinedError("it writes something besides the product")
    start, stop, step = (_atom(each) for each in bounds)
    if has_call(ast.Tuple([*bounds, *advances.values()]), *programs.QUERIES):
        raise DeclinedError("its loop reads a program's id directly")
    span = stop if start == "0" else f"{stop} - {start}"
    count = span if step == "1" else f"tl.cdiv({span}, {step})"
    rounds, skipped = draft.fresh("rounds"), draft.fresh("skipped")
    editor.insert_above(
        loop.lineno,
        [
            "# Each program sums a part. Their order, and so the rounding, varies from run to run.",
            f"{rounds} = tl.cdiv({count}, {SPLIT})",
            f"{skipped} = tl.program_id(0) % {SPLIT} * {rounds}",
            *(f"{name} += {skipped} * {_atom(advance)}" for name, advance in advances.items()),
        ],
    )
    first, last = _advanced(start, skipped, step), _advanced(start, f"({skipped} + {rounds})", step)
    options = "".join(f", {ast.unparse(each)}" for each in loop.iter.keywords if each.arg != "step")
    editor.replace(
        loop.iter, f"{ast.unparse(loop.iter.func)}({first}, tl.minimum({last}, {stop}), {step}{options})"
    )
    for store in stores:
        editor.replace(store.func, "tl.atomic_add")
        editor.add_argument(store, 'sem="relaxed"')
    programs.renumber(draft, {0: f"(tl.program_id(0) // {SPLIT})"}, {0: f"(tl.num_programs(0) // {SPLIT})"})
    return draft.edited()


def _advanced(start: str, rounds: str, step: str) -> str:
    distance = rounds if step == "1" else f"{rounds} * {step}"
    return distance if start == "0" else f"{start} + {distance}"


def _atom(node: ast.expr) -> str:
    return f"({ast.unparse(node)})" if isinstance(node, ast.BinOp | ast.IfExp) else ast.unparse(node)


def _carried(kernel: Function, loop: ast.For) -> tuple[set[str], dict[str, ast.expr]]:
    """The sums, and the fixed step of each other value that one round hands to the next."""
    before = ast.Module(kernel.body[: kernel.body.index(loop)], [])
    assigned = names_in(loop, ast.Store)
    carried = assigned & (names_in(before, ast.Store) | {each.arg for each in kernel.args.args})
    totals, advances = set[str](), dict[str, ast.expr]()
    statements = [each for each in ast.walk(loop) if isinstance(each, ast.Assign | ast.AugAssign)]
    for name in sorted(carried):
        own = [each for each in statements if name in names_in(each, ast.Store)]
        starts = [each for each in ast.walk(before) if isinstance(each, ast.Name) and each.id == name]
        reads = sum(isinstance(each, ast.Name) and each.id == name for each in ast.walk(loop))
        is_sum = name in zeroed_names(kernel) and len(starts) == 1
        if is_sum and own and reads == sum(_mentions_as_sum(each, name) for each in own):
            totals.add(name)
            continue
        match own:
            case [ast.AugAssign(op=ast.Add(), value=step)] if (
                own[0] in loop.body and not names_in(step) & assigned
            ):
                advances[name] = step
            case _:
                raise DeclinedError(f"`{name}` is neither a sum nor a pointer that advances evenly")
    after = ast.Module(kernel.body[kernel.body.index(loop) + 1 :], [])
    if names_in(after) & (assigned - totals - names_in(after, ast.Store)):
        raise DeclinedError("it uses a value of the loop's last round")
    return totals, advances


def _mentions_as_sum(statement: ast.Assign | ast.AugAssign, name: str) -> int:
    if isinstance(statement, ast.AugAssign):
        return int(isinstance(statement.op, ast.Add))
    call = statement.value
    if isinstance(call, ast.Call) and called(call) in ACC_POSITION:
        total = argument(call, ACC_POSITION[called(call)], "acc")
        return 2 if total is not None and ast.unparse(total) == name else 0
    return 0


def _stores_in_proportion(epilogue: Sequence[ast.stmt], totals: set[str]) -> list[ast.Call]:
    """A bias is linear too, but every part would add it."""
    scaled, stores = set(totals), []

    def is_scaled(node: ast.expr) -> bool:
        match node:
            case ast.Name(id=name):
                return name in scaled
            case ast.BinOp(left=left, op=ast.Mult() | ast.Div(), right=right) if not names_in(right) & scaled:
                return is_scaled(left)
            case ast.BinOp(left=left, op=ast.Mult(), right=right) if not names_in(left) & scaled:
                return is_scaled(right)
            case ast.Call(func=ast.Attribute(value=value, attr="to")):
                return is_scaled(value)
        return False

    nodes = [node for statement in epilogue for node in ast.walk(statement) if isinstance(node, ast.stmt)]
    for node in sorted(nodes, key=lambda each: each.lineno):
        match node:
            case ast.Expr(value=ast.Call(args=[_, value, *_]) as call) if called(call) == "store":
                is_plain = len(call.args) <= 3 and {each.arg for each in call.keywords} <= {"mask"}
                if is_plain and is_scaled(value):
                    stores.append(call)
            case ast.AugAssign(target=ast.Name(id=name), op=ast.Mult() | ast.Div(), value=value) if (
                name in scaled and not names_in(value) & scaled
            ):
                pass
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if is_scaled(value):
                scaled.add(name)
            case ast.Assign() | ast.AugAssign() if (names_in(node) | names_in(node, ast.Store)) & scaled:
                raise DeclinedError("its epilogue does more than scale the sum")
    return stores
