"""A loop's full tiles run first, without the bounds that only its last tiles cross, such as a causal one.

How many tiles are full is worked out before the loop, from the room that each bound leaves in the first.
"""

import ast
import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.rewrites.masks import terms_of
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import (
    DeclinedError,
    KernelCopy,
    Rewrite,
    Subject,
    calls_in,
    has_call,
    loop_range,
    multiplies,
    switch,
    times_assigned,
)
from hyperloom.agents.kernel.backends.tune.space.usage import called
from hyperloom.parsing.python import Function, as_operand, names_in
from hyperloom.runtime.loading.syntax import parse_expression
from hyperloom.runtime.wire import Scalar

HINTS = ("multiple_of", "max_contiguous")
"""These return their first argument."""
ARITHMETIC = (
    *HINTS,
    "arange",
    "cdiv",
    "max",
    "maximum",
    "min",
    "minimum",
    "num_programs",
    "program_id",
    "to",
)
UNSIGNED = ("uint16", "uint32", "uint64")
"""A room below 0 would wrap around."""
Constants = Mapping[str, Scalar]


@dataclass(frozen=True)
class _Bound:
    comparison: ast.Compare
    conditions: tuple[str, ...]
    """The tests of constexprs under which it is made."""
    room: str
    """Above 0 in each lane that keeps the bound in the first turn."""
    pace: tuple[str, ...]
    """The factors of what a step of 1 takes from the room."""


def offer(subject: Subject) -> Iterator[Rewrite]:
    dtypes = [ast.unparse(subject.kernel), *(each.dtype for each in subject.launch.tensors.values())]
    if not any(name in text for name in UNSIGNED for text in dtypes):
        stored = names_in(subject.kernel, ast.Store)
        constants = {name: value for name, value in subject.launch.constexprs.items() if name not in stored}
        loops = [loop for loop, _ in _loops(subject.kernel, subject.kernel, constants)]
        is_promising = any(has_call(loop, "where") and multiplies(loop) for loop in loops)
        yield Rewrite(switch("PEEL"), functools.partial(_peeled, constants), is_promising=is_promising)


def _peeled(constants: Constants, draft: KernelCopy) -> KernelCopy:
    found = list(_loops(draft.kernel, draft.kernel, constants))
    if not found:
        raise DeclinedError("no loop has a bound that only its last tiles can cross")
    loop, bounds = max(found, key=lambda each: multiplies(each[0]))
    assert isinstance(loop.iter, ast.Call)
    editor, full, masked = draft.editor, draft.fresh("full_end"), draft.fresh("IS_MASKED")
    start, stop, step = (
        ast.unparse(each) if isinstance(each, ast.Constant) else as_operand(each)
        for each in loop_range(loop) or ()
    )
    lines = [f"{full} = {stop}"]
    distinct = dict.fromkeys((each.conditions, each.room, each.pace) for each in bounds)
    for conditions, room, pace in distinct:
        if conditions and ((), room, pace) in distinct:
            continue
        per_turn = " * ".join(each for each in (*pace, step) if each != "1")
        turns = f"tl.cdiv(tl.min({room}), {per_turn})" if per_turn else f"tl.min({room})"
        end = ("" if start == "0" else f"{start} + ") + turns + ("" if step == "1" else f" * {step}")
        lines += [f"{editor.step * depth}if {test}:" for depth, test in enumerate(conditions)]
        lines.append(f"{editor.step * len(conditions)}{full} = tl.minimum({full}, {end})")
    lines += [f"{full} = tl.maximum({full}, {start})", f"for {masked} in tl.static_range(2):"]
    for bound in bounds:
        editor.wrap(bound.comparison, "((", f") | ({masked} == 0))")
    ends = f"{full} if {masked} else {start}, {stop} if {masked} else {full}"
    rest = [ast.unparse(each) for each in (*loop.iter.args[2:], *loop.iter.keywords)]
    editor.replace(loop.iter, f"{ast.unparse(loop.iter.func)}({', '.join([ends, *rest])})")
    return _under(lines, loop.lineno, draft.edited())


def _under(lines: Sequence[str], line: int, draft: KernelCopy) -> KernelCopy:
    """With the loop that starts on that line in the block that the lines open."""
    loop = next(each for each in ast.walk(draft.kernel) if isinstance(each, ast.For) and each.lineno == line)
    draft.editor.insert_above(line, lines, past_comments=False)
    draft.editor.indent(loop)
    return draft.edited()


def _loops(node: ast.AST, kernel: Function, constants: Constants) -> Iterator[tuple[ast.For, list[_Bound]]]:
    """The outermost that have a bound."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.For) and (bounds := _bounds(child, kernel, constants)):
            yield child, bounds
        else:
            yield from _loops(child, kernel, constants)


def _bounds(loop: ast.For, kernel: Function, constants: Constants) -> list[_Bound]:
    span = loop_range(loop)
    if not span or not isinstance(loop.target, ast.Name) or not _is_positive(ast.unparse(span[2]), constants):
        return []
    index, body = loop.target.id, [each for each in loop.body if not _is_a_hint_on(each, loop.target.id)]
    stores = times_assigned(*body)
    # The ends are read again once the full tiles are done.
    if index in stores or any(names_in(each) & {index, *stores} or not _is_arithmetic(each) for each in span):
        return []
    vectors, known, found = _vectors(kernel), dict[str, ast.expr](), []
    for statement in body:
        for comparison, conditions in _comparisons(statement, constants, ()):
            low, high = _inlined(comparison.left, known), _inlined(comparison.comparators[0], known)
            if isinstance(comparison.ops[0], ast.Gt | ast.GtE):
                low, high = high, low
            excess = ast.BinOp(low, ast.Sub(), high)
            pace = _pace(excess, index, constants)
            is_known = not names_in(excess) & stores.keys() and _is_arithmetic(excess)
            if pace is not None and is_known and (names_in(excess) & vectors or has_call(excess, "arange")):
                room = ast.unparse(_inlined(ast.BinOp(high, ast.Sub(), low), {index: span[0]}))
                is_strict = isinstance(comparison.ops[0], ast.Lt | ast.Gt)
                found.append(_Bound(comparison, conditions, room if is_strict else f"{room} + 1", pace))
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if stores[name] == 1:
                if not names_in(value := _inlined(value, known)) & stores.keys():
                    known[name] = value
    return found


def _comparisons(
    node: ast.AST, constants: Constants, conditions: tuple[str, ...]
) -> Iterator[tuple[ast.Compare, tuple[str, ...]]]:
    if isinstance(node, ast.If):
        if names_in(node.test) <= constants.keys():
            for branch, test in ((node.body, node.test), (node.orelse, ast.UnaryOp(ast.Not(), node.test))):
                for each in branch:
                    yield from _comparisons(each, constants, (*conditions, ast.unparse(test)))
    elif isinstance(node, ast.Compare):
        if len(node.ops) == 1 and isinstance(node.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE):
            yield node, conditions
    elif not isinstance(node, ast.IfExp | ast.BoolOp):
        for child in ast.iter_child_nodes(node):
            yield from _comparisons(child, constants, conditions)


def _pace(excess: ast.expr, index: str, constants: Constants) -> tuple[str, ...] | None:
    """None unless the excess grows by the same positive amount in each turn."""
    terms = [
        (factors, sign)
        for factors, sign in terms_of(excess, {}).items()
        if sign and any(index in names_in(parse_expression(each)) for each in factors if " of " not in each)
    ]
    if len(terms) != 1 or terms[0][1] != 1 or index not in terms[0][0]:
        return None
    pace = list(terms[0][0])
    pace.remove(index)
    return tuple(pace) if all(_is_positive(each, constants) for each in pace) else None


def _is_positive(text: str, constants: Constants) -> bool:
    value = int(text) if text.isdecimal() else constants.get(text)
    return isinstance(value, int) and value > 0


def _is_arithmetic(node: ast.expr) -> bool:
    return all(called(each) in ARITHMETIC for each in calls_in(node))


def _is_a_hint_on(statement: ast.stmt, index: str) -> bool:
    match statement:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(args=[ast.Name(id=given), *_]) as call):
            return name == given == index and called(call) in HINTS
    return False


def _vectors(kernel: Function) -> set[str]:
    """The names that a range of lanes goes into."""
    assignments: Sequence[ast.Assign] = [each for each in ast.walk(kernel) if isinstance(each, ast.Assign)]
    found: set[str] = set()
    for each in sorted(assignments, key=lambda each: each.lineno):
        if has_call(each.value, "arange") or names_in(each.value) & found:
            found |= names_in(each, ast.Store)
    return found


def _inlined(node: ast.expr, values: Mapping[str, ast.expr]) -> ast.expr:
    class Inliner(ast.NodeTransformer):
        def visit_Name(self, name: ast.Name) -> ast.expr:
            return values.get(name.id, name)

        def visit_Call(self, call: ast.Call) -> ast.AST:
            match call.func:
                # What takes a name's place may be a plain int, which has no methods.
                case ast.Attribute(value=value, attr="to") if names_in(value) & values.keys():
                    call = ast.Call(parse_expression("tl.cast"), [value, *call.args], call.keywords)
            return self.generic_visit(call)

        def visit_BinOp(self, operation: ast.BinOp) -> ast.expr:
            self.generic_visit(operation)
            match operation:
                case ast.BinOp(ast.Constant(0) as kept, ast.Mult()) | ast.BinOp(
                    ast.Constant(0), ast.Add(), kept
                ):
                    return kept
            return operation

    inlined: ast.expr = Inliner().visit(copy.deepcopy(node))
    return inlined
