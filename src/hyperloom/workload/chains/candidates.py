"""The runs of statements, and the expressions, that can move into a function of their own unchanged."""

import ast
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hyperloom.parsing.python import Function, names_in
from hyperloom.workload.chains import flow
from hyperloom.workload.chains.reading import CONDITIONAL, Reading, needs_its_class, walk_around
from hyperloom.workload.chains.uses import Use

LONGEST_RUN = 40
STAYS = (
    *(ast.Await, ast.Break, ast.Continue, ast.Delete, ast.NamedExpr, ast.Return, ast.Yield, ast.YieldFrom),
    *(ast.Import, ast.ImportFrom, ast.Match, ast.Try, ast.With, *flow.LOOPS, *flow.INNER_SCOPES),
)
READS_STATE = (ast.Attribute, ast.Call, ast.Starred, ast.Subscript, ast.stmt)


@dataclass(frozen=True, eq=False)
class Candidate:
    statements: Sequence[ast.stmt]
    expression: ast.expr | None
    """If only this part of its one statement moves."""
    holes: Sequence[ast.expr]
    inputs: Sequence[str]
    outputs: Sequence[str]
    """Empty where it ends in a value."""
    work: Sequence[Use]
    ended_by: Sequence[str]
    """What keeps the operators beside it out of it."""
    staying: Sequence[ast.stmt] = ()
    """Statements among its own that have nothing to do with those above them. They run before it."""
    leading: int = 0
    """How many statements at its start only take views, or allocate a tensor that it then fills."""

    @property
    def lines(self) -> range:
        return range(self.statements[0].lineno, (self.statements[-1].end_lineno or 0) + 1)


class Candidates:
    def __init__(self, function: Function, reading: Reading, outer: set[str]) -> None:
        """`outer` has the names from around the function that a chain must take as arguments."""
        self._function, self._reading = function, reading
        self._locals = flow.parameters_of(function) | {
            name for statement in function.body for name in bound_anywhere(statement)
        }
        self._outer = outer - self._locals

    def __iter__(self) -> Iterator[Candidate]:
        for block in flow.blocks_of(self._function):
            for start in range(len(block.statements)):
                yield from self._runs(block, start)
                yield from self._expressions(block, start)

    def _runs(self, block: flow.Block, start: int) -> Iterator[Candidate]:
        reading, holes, bound = self._reading, list[ast.expr](), block.bound[start]
        run, staying = self._leading(block.statements[start : start + LONGEST_RUN]), list[ast.stmt]()
        leading = len(run)
        for end, statement in list(enumerate(block.statements))[start + leading : start + LONGEST_RUN]:
            if (own := self._holes_of(statement)) is None:
                return
            has_work = bool(reading.work([statement], own))
            if run and not has_work and self._may_run_first(statement, run, holes):
                staying, bound = [*staying, statement], bound | flow.binds(statement)
                continue
            run, holes = [*run, statement], [*holes, *own]
            if not reading.work(run[: leading + 1], holes) or not self._keeps_its_meaning(run, holes, own):
                return
            assigned = dict.fromkeys(_names(run, holes, ast.Store))
            returns = isinstance(statement, ast.Return)
            outputs = [] if returns else [name for name in assigned if name in block.live[end]]
            inputs = self._inputs(run, holes, outputs, bound)
            if (
                has_work
                and inputs is not None
                and (returns or outputs)
                and not reading.is_one_call(run, holes)
                and (not leading or self._fills(run, leading, block.statements[end + 1 :]))
            ):
                beside = [*block.statements[max(0, start - 1) : start], *block.statements[end + 1 : end + 2]]
                ended_by = self._obstacles([*holes, *staying, *beside])
                yield Candidate(
                    run, None, holes, inputs, outputs, reading.work(run, holes), ended_by, staying, leading
                )

    def _leading(self, statements: Sequence[ast.stmt]) -> list[ast.stmt]:
        """A chain may write to no input, so it has to hold the `empty` of a tensor that it fills."""

        def launches_nothing(statement: ast.stmt) -> bool:
            uses = self._reading.uses([statement])
            return bool(uses) and all(each.seen.is_view for each in uses) and self._holes_of(statement) == []

        found = list(itertools.takewhile(launches_nothing, statements))
        return found if any("empty" in each.seen.operator for each in self._reading.uses(found)) else []

    def _fills(self, run: Sequence[ast.stmt], leading: int, later: Sequence[ast.stmt]) -> bool:
        """Whether it writes in place, and leaves no part of what it allocates to the statements after it."""
        parts = [
            each for each in self._reading.written_in_place(later, ()) if isinstance(each, ast.Subscript)
        ]
        left = set(_names(parts, (), ast.Load)).intersection(_names(run[:leading], (), ast.Store))
        return not left and any(each.seen.is_in_place for each in self._reading.work(run))

    def _may_run_first(self, statement: ast.stmt, run: Sequence[ast.stmt], holes: Sequence[ast.expr]) -> bool:
        if not isinstance(statement, ast.Assign) or any(map(_is_more_than_names, statement.targets)):
            return False
        used = {*_names(run, holes, ast.Load), *_names(run, holes, ast.Store)}
        value = [statement.value]
        return used.isdisjoint(flow.binds(statement)) and self._keeps_its_meaning(
            [*run, statement], [*holes, *value], value
        )

    def _expressions(self, block: flow.Block, start: int) -> Iterator[Candidate]:
        statement, reading = block.statements[start], self._reading
        value = statement.value if isinstance(statement, flow.SIMPLE) else None
        if not value or _has_to_stay(value):
            return
        for part in reading.fusable_parts(value):
            holes, run = list(reading.holes(part)), [ast.Expr(part)]
            inputs = self._inputs(run, holes, [], block.bound[start])
            is_sound = inputs is not None and self._keeps_its_meaning(run, holes, holes)
            if is_sound and not reading.is_one_call(run, holes):
                work, ended_by = reading.work(run, holes), self._obstacles([statement])
                yield Candidate([statement], part, holes, inputs or [], [], work, ended_by)

    def _holes_of(self, statement: ast.stmt) -> list[ast.expr] | None:
        """None if it cannot move."""
        reading = self._reading
        if isinstance(statement, ast.If | ast.Assert):
            # Of a branch that never ran nothing is known. The recording run sees what did run.
            is_blocked = any(each.seen.obstacle for each in reading.uses([statement]))
            is_bound = any(map(needs_its_class, ast.walk(statement))) or _sets_an_attribute(statement)
            return None if is_blocked or is_bound or _has_to_stay(statement) else []
        value = statement.value if isinstance(statement, flow.SIMPLE) else None
        if not value or _has_to_stay(value) or _sets_an_attribute(statement):
            return None
        holes = list(reading.holes(value))
        if any(map(reading.is_opaque, walk_around([statement], holes))):
            return None
        return None if isinstance(statement, ast.Expr) and not reading.work([statement], holes) else holes

    def _keeps_its_meaning(
        self, run: Sequence[ast.stmt], holes: Sequence[ast.expr], new: Sequence[ast.expr]
    ) -> bool:
        """The `new` holes are those of the last statement, and will be evaluated before all else."""
        assigned = set(_names(run[:-1], holes, ast.Store))
        if any(_root(each) not in assigned for each in self._reading.written_in_place(run[-1:], holes)):
            return False
        for hole in new:
            earlier = [*run[:-1], *_evaluated_before(run[-1], hole, holes)]
            passed = list(walk_around(earlier, holes))
            reads_state = any(isinstance(each, READS_STATE) for each in passed)
            if not reads_state and not self._reading.uses(earlier, holes):
                continue
            read = [ast.unparse(each) for each in passed if isinstance(each, ast.Attribute | ast.Subscript)]
            touched = [ast.unparse(each.func) for each in ast.walk(hole) if isinstance(each, ast.Call)]
            if (
                flow.reads(hole) & assigned
                or not self._reading.is_harmless(hole)
                or any(map(self._reading.may_act, passed))
                or (
                    any(map(self._reading.runs_python, ast.walk(hole)))
                    and self._reading.reads_shared_state(passed)
                )
                or any(each.seen.is_in_place for each in self._reading.uses(earlier, holes))
                or any(text.startswith((f"{name}.", f"{name}[")) for text in read for name in touched)
            ):
                return False
        return True

    def _inputs(
        self,
        run: Sequence[ast.stmt],
        holes: Sequence[ast.expr],
        outputs: Sequence[str],
        bound: frozenset[str],
    ) -> list[str] | None:
        """None if passing one might raise, where the shipped code would not have read it."""
        read = dict.fromkeys(_names(run, holes, ast.Load))
        updated = [each.target for each in walk_around(run, holes) if isinstance(each, ast.AugAssign)]
        read |= dict.fromkeys([*_names(updated, (), ast.Store), *outputs])
        live = set(outputs)
        for statement in reversed(run):
            if isinstance(statement, flow.SIMPLE) and not isinstance(statement, ast.AugAssign):
                live = live - flow.binds(statement) | set(_names([statement], holes, ast.Load))
            else:
                live = flow.live_before([statement], live)
        names = [name for name in read if name in live and name in self._locals | self._outer]
        optional = [
            each for each in walk_around(run, holes) if isinstance(each, (ast.If, ast.Assert, *CONDITIONAL))
        ]
        read_anyway = set(_names(run, [*holes, *optional], ast.Load)) - set(_names(run, holes, ast.Store))
        first = set(_names(run[:1], [*holes, *optional], ast.Load))
        sure = bound | self._outer | read_anyway | first
        return sorted(names, key=lambda name: name != "self") if sure.issuperset(names) else None

    def _obstacles(self, nodes: Sequence[ast.AST]) -> list[str]:
        uses = sorted(self._reading.uses(nodes), key=lambda each: -each.time_us)
        return list(dict.fromkeys(each.seen.obstacle for each in uses if each.seen.obstacle))


def _names(nodes: Sequence[ast.AST], holes: Sequence[ast.AST], context: type) -> Iterator[str]:
    for node in walk_around(nodes, holes):
        if isinstance(node, ast.Name) and isinstance(node.ctx, context):
            yield node.id


def _evaluated_before(statement: ast.stmt, hole: ast.expr, holes: Sequence[ast.expr]) -> Iterator[ast.AST]:
    """Without the callees that wait for it, such as `self.norm` in `self.norm(self.attention(x))`."""
    inside = list(walk_around([statement], holes))
    waiting = [each for each in inside if isinstance(each, ast.Call) and hole in ast.walk(each)]
    callees = {each.func for each in waiting if _is_dotted(each.func)}
    start = hole.lineno, hole.col_offset
    for node in walk_around([statement], [*holes, *callees]):
        if isinstance(node, ast.expr) and (node.end_lineno or 0, node.end_col_offset or 0) <= start:
            yield node


def _is_dotted(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) or (isinstance(node, ast.Attribute) and _is_dotted(node.value))


def _root(node: ast.AST) -> str | None:
    """The name of the tensor that an operator in place writes to."""
    while isinstance(node, ast.AugAssign | ast.Call | ast.Attribute | ast.Subscript):
        node = getattr(node, "target", None) or getattr(node, "func", None) or node.value  # type: ignore[union-attr]
    return node.id if isinstance(node, ast.Name) else None


def _is_more_than_names(target: ast.expr) -> bool:
    return any(isinstance(each, ast.Subscript | ast.Attribute) for each in ast.walk(target))


def _has_to_stay(node: ast.AST) -> bool:
    """A string of several lines would change with its indentation."""
    return any(
        isinstance(each, STAYS)
        or (isinstance(each, ast.Constant | ast.JoinedStr) and each.lineno != each.end_lineno)
        for each in ast.walk(node)
    )


def _sets_an_attribute(statement: ast.stmt) -> bool:
    return any(
        isinstance(each, ast.Attribute) and isinstance(each.ctx, ast.Store) for each in ast.walk(statement)
    )


def bound_anywhere(statement: ast.stmt) -> set[str]:
    named = (
        getattr(each, "asname", None) or getattr(each, "name", None)
        for each in ast.walk(statement)
        if isinstance(
            each, ast.alias | ast.ClassDef | ast.ExceptHandler | ast.MatchAs | ast.MatchStar | Function
        )
    )
    return names_in(statement, ast.Store) | {name.partition(".")[0] for name in named if name}
