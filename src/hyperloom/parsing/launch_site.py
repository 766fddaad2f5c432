"""A `kernel[grid](...)` in a launcher's source, and the statements that lead to it."""

import ast
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from hyperloom.parsing.python import Function, blocks_of, function_at, names_in


def launches_in(node: ast.AST) -> Iterator[tuple[ast.Call, ast.Subscript]]:
    """Each with its `kernel[grid]`, which is made up for a `kernel.run(..., grid=grid)`."""
    for call in (each for each in ast.walk(node) if isinstance(each, ast.Call)):
        grids = [keyword.value for keyword in call.keywords if keyword.arg == "grid"]
        if isinstance(call.func, ast.Subscript):
            yield call, call.func
        elif isinstance(call.func, ast.Attribute) and call.func.attr == "run" and grids:
            yield call, ast.Subscript(call.func.value, grids[0], ast.Load())


def arguments_of(call: ast.Call, parameters: Sequence[str]) -> dict[str, ast.expr]:
    """By parameter. What comes through `*` or `**`, or after a `*`, is missing."""
    named = {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
    return named | dict(zip(parameters, _up_to_a_star(call.args), strict=False))


def _after_a_star(call: ast.Call, positional: Sequence[str]) -> dict[str, ast.expr]:
    """Counted back from the last parameter that is given by position."""
    if not any(isinstance(argument, ast.Starred) for argument in call.args):
        return {}
    return dict(zip(reversed(positional), _up_to_a_star(reversed(call.args)), strict=False))


def _up_to_a_star(arguments: Iterable[ast.expr]) -> Iterator[ast.expr]:
    return itertools.takewhile(lambda argument: not isinstance(argument, ast.Starred), arguments)


@dataclass(frozen=True, eq=False)
class Step:
    """A statement that runs before the launch. Of one that encloses the launch, only the header counts."""

    statement: ast.stmt
    parts: tuple[ast.AST, ...]

    @functools.cached_property
    def stores(self) -> set[str]:
        # A later round of an enclosing loop sees all that its body assigns.
        parts = [self.statement] if self.is_loop else self.parts
        defined = {node.name for part in parts for node in ast.walk(part) if isinstance(node, Function)}
        return defined.union(*(names_in(part, ast.Store) for part in parts))

    @property
    def is_loop(self) -> bool:
        return isinstance(self.statement, ast.For | ast.While)


@dataclass(frozen=True)
class LaunchSite:
    function: Function
    call: ast.Call
    kernel: ast.expr
    grid: ast.expr
    steps: tuple[Step, ...]
    """The last is the launch's own statement."""
    arguments: dict[str, ast.expr]
    """By the kernel's parameter, or launch option. What comes through `*` or `**` is missing."""

    @property
    def splats(self) -> list[ast.expr]:
        return [keyword.value for keyword in self.call.keywords if keyword.arg is None]

    @property
    def may_have_grid_function(self) -> bool:
        """`wrap_triton` calls it before the launch, which then does not show it."""
        return not isinstance(self.definition(self.grid), ast.Tuple | ast.List)

    @property
    def is_wrapped_earlier(self) -> bool:
        """Whether `kernel` is a variable that holds what `wrap_triton` made of it."""
        defined = self.definition(self.kernel)
        return _unwrapped(defined) is not defined

    @property
    def is_in_loop(self) -> bool:
        return any(step.is_loop and step.statement not in step.parts for step in self.steps)

    @property
    def point_of_no_return(self) -> int:
        """The first step from which the launch is sure to follow. Only there may its arguments be read."""

        def may_skip(step: Step) -> bool:
            is_enclosing = step.statement not in step.parts and not isinstance(
                step.statement, ast.With | ast.Try
            )
            return is_enclosing or any(map(_may_leave, step.parts))

        return max((index + 1 for index, step in enumerate(self.steps[:-1]) if may_skip(step)), default=0)

    @functools.cached_property
    def handed_back(self) -> set[ast.expr]:
        """What the launcher returns or keeps on an object, as by `ctx.BLOCK = BLOCK`, just as it is."""
        found = set[ast.expr]()
        for node in self.function.body:
            for statement in _own_statements(node):
                match statement:
                    case ast.Return(ast.expr() as value) | ast.Assign([ast.Attribute()], value):
                        found.update(value.elts if isinstance(value, ast.Tuple) else [value])
        return found

    def escapes(self, uses: Sequence[tuple[int, ast.expr]]) -> bool:
        """Whether a change to these expressions reaches another launch, or code that a call may not run."""
        nodes = {node for _, node in uses}
        names = {node.id for node in nodes if isinstance(node, ast.Name)} & names_in(self.function, ast.Store)

        def is_changed(part: ast.AST) -> bool:
            return bool(names_in(part) & names) or not nodes.isdisjoint(ast.walk(part))

        first = min((index for index, _ in uses), default=len(self.steps))
        for step in self.steps[first:-1]:
            names |= step.stores if any(map(is_changed, step.parts)) else set()
        start = self.steps[first].statement.lineno if uses else math.inf
        others = [
            call for call, _ in launches_in(self.function) if call is not self.call and call.lineno >= start
        ]
        branches = (
            node for node in ast.walk(self.function) if isinstance(node, ast.If | ast.For | ast.While)
        )
        later = [node for node in branches if node.lineno > self.call.lineno]
        return any(map(is_changed, {*others, *later} - self._bypassed))

    @functools.cached_property
    def _bypassed(self) -> set[ast.AST]:
        """What a call that makes this launch never runs: other arms of its `if`s, and all past a return."""
        enclosing = [step.statement for step in self.steps if step.statement not in step.parts]
        if not all(isinstance(each, ast.If | ast.With) for each in enclosing):
            return set()
        found = set[ast.AST]()
        for branch in (each for each in enclosing if isinstance(each, ast.If)):
            is_first = any(self.call in ast.walk(each) for each in branch.body)
            own, other = (branch.body, branch.orelse) if is_first else (branch.orelse, branch.body)
            found.update(*map(ast.walk, other))
            if isinstance(own[-1], ast.Return):
                end = branch.end_lineno or 0
                found.update(each for each in ast.walk(self.function) if getattr(each, "lineno", 0) > end)
        return found

    def feeding(self, node: ast.AST) -> list[ast.AST]:
        """`node`, and the earlier statements that its value comes from."""
        found, names = [node], names_in(node)
        for step in reversed(self.steps[:-1]):
            if step.stores & names:
                found += step.parts
                names = names.union(*map(names_in, step.parts))
        return found

    def definition(self, node: ast.expr) -> ast.expr:
        """Looks through a name that one plain assignment, or a one-line function, defines."""
        steps = [step for step in self.steps[:-1] if isinstance(node, ast.Name) and node.id in step.stores]
        match [step.statement for step in steps]:
            case [ast.Assign(targets=[ast.Name()], value=value)]:
                return value
            case [ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values))]:
                pairs = zip(targets, values, strict=False)
                return next((value for each, value in pairs if ast.unparse(each) == ast.unparse(node)), node)
            case [ast.FunctionDef(args=args, body=[ast.Return(value=ast.expr() as value)])]:
                return ast.Lambda(args, value)
        return node

    def is_settled(self, node: ast.expr, position: int) -> bool:
        """Whether `node` already has its value for the launch just before `steps[position]`."""
        later = set[str]().union(*(step.stores for step in self.steps[position:-1]))
        waits = any(
            isinstance(each, ast.Attribute) and each.attr in ("item", "tolist", "pop")
            for each in ast.walk(node)
        )
        return not waits and not names_in(node, ast.Store) and not names_in(node) & later


def _own_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Not those of an inner function."""
    if not isinstance(node, Function | ast.expr):
        yield node
        for child in ast.iter_child_nodes(node):
            yield from _own_statements(child)


def _may_leave(node: ast.AST) -> bool:
    if isinstance(node, Function | ast.Lambda):
        return False
    return isinstance(node, ast.Return | ast.Continue | ast.Break) or any(
        map(_may_leave, ast.iter_child_nodes(node))
    )


def find_launch(
    tree: ast.Module,
    function: str,
    line: int,
    parameters: Sequence[str],
    positional: int = 0,
    has_helper: bool = False,
) -> LaunchSite | None:
    """`positional` is how many of them the launch gives by position, if that is known."""
    launcher = function_at(tree, function, line)
    found = (_through_helpers if has_helper else launches_in)(launcher) if launcher else ()
    here = [(call, index) for call, index in found if call.lineno <= line <= (call.end_lineno or 0)]
    if not launcher or len(here) != 1:
        return None
    [(call, index)] = here
    if _is_kept(call, launcher):
        return None
    leading = ["", ""][: 1 + (index.slice in call.args)] if has_helper else []
    arguments = _after_a_star(call, parameters[:positional])
    arguments |= arguments_of(call, [*leading, *parameters])
    arguments = {name: each for name, each in arguments.items() if name and each is not index.slice}
    return LaunchSite(
        launcher, call, _unwrapped(index.value), index.slice, tuple(_steps(launcher.body, call)), arguments
    )


def _is_kept(call: ast.Call, launcher: Function) -> bool:
    """Whether the compiled kernel that it returns outlives the call. A tuned one would then serve others."""
    assignments = [node for node in ast.walk(launcher) if isinstance(node, ast.Assign)]
    targets = [target for node in assignments if node.value is call for target in node.targets]
    names = {target.id for target in targets if isinstance(target, ast.Name)}
    read = {node.value for node in ast.walk(launcher) if isinstance(node, ast.Attribute)}
    return len(names) < len(targets) or any(
        (isinstance(node, ast.Global) and names.intersection(node.names))
        or (
            isinstance(node, ast.Name)
            and node.id in names
            and isinstance(node.ctx, ast.Load)
            and node not in read
        )
        for node in ast.walk(launcher)
    )


def _through_helpers(launcher: Function) -> Iterator[tuple[ast.Call, ast.Subscript]]:
    """The statements that may be a `helper(kernel, grid, ...)`, or that with `grid=`."""
    for node in ast.walk(launcher):
        if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
            grids = [keyword.value for keyword in call.keywords if keyword.arg == "grid"] + call.args[1:2]
            if call.args and grids and not isinstance(grids[0], ast.Starred):
                yield call, ast.Subscript(call.args[0], grids[0], ast.Load())


def _unwrapped(kernel: ast.expr) -> ast.expr:
    match kernel:
        case ast.Call(function, [inner], []) if ast.unparse(function).endswith(
            ("wrap_triton", "capture_triton")
        ):
            return inner
    return kernel


def _steps(block: Sequence[ast.stmt], call: ast.Call) -> Iterator[Step]:
    for statement in block:
        if call not in ast.walk(statement):
            yield Step(statement, (statement,))
            continue
        blocks = (block for _, block in blocks_of(statement))
        inner = next((each for each in blocks if any(call in ast.walk(child) for child in each)), None)
        if inner is None:
            yield Step(statement, (statement,))
        else:
            header = (
                child
                for child in ast.iter_child_nodes(statement)
                if isinstance(child, ast.expr | ast.withitem)
            )
            yield Step(statement, tuple(header))
            yield from _steps(inner, call)
        return
