"""Several programs become the rows of one tile.

A program's id becomes a column of ids. What follows from it gains a leading axis by broadcasting, so only
reductions, masks and branches have to change.
"""

import ast
import functools
from collections.abc import Iterator, Sequence

from hyperloom.agents.kernel.backends.tune.rewrites import elementwise, programs
from hyperloom.agents.kernel.backends.tune.rewrites.rewrite import (
    GRID,
    DeclinedError,
    KernelCopy,
    Regrid,
    Rewrite,
    Subject,
    argument,
    calls_in,
)
from hyperloom.agents.kernel.backends.tune.space.knobs import Knob
from hyperloom.agents.kernel.backends.tune.space.usage import called
from hyperloom.parsing.python import names_in

WIDTHS = (2, 4, 8, 16, 32, 64, 128)
USUAL_TILE, LARGEST_TILE = 1 << 12, 1 << 15
"""In elements. A larger tile takes long to compile, and then spills."""


def offer(subject: Subject) -> Iterator[Rewrite]:
    if programs.can_renumber(subject) and elementwise.has_only_vectors(subject):
        row = _longest_row(subject)
        widths = [each for each in WIDTHS if each <= 4 or each * row <= LARGEST_TILE]
        first = max(each for each in WIDTHS[:3] if each == 2 or each * row <= USUAL_TILE)
        for axis in programs.used_axes(subject):
            name, count = f"WIDEN_{axis}", programs.count_parameter(subject, axis)
            yield Rewrite(
                Knob(name, (0, *widths), first=first, family=GRID, load=1),
                functools.partial(_widened, axis=axis, width=name, count=count),
                Regrid(axis, "triton.cdiv({programs}, {knob})", count),
                programs.has_many_programs(subject) and subject.launch.grid[axis] >= 4,
            )


def _longest_row(subject: Subject) -> int:
    names = (name for call in calls_in(subject.kernel, "arange") for name in names_in(call))
    sizes = (subject.launch.constexprs.get(name) for name in names)
    return max((each for each in sizes if isinstance(each, int)), default=1)


def _widened(draft: KernelCopy, axis: int, width: str, count: str) -> KernelCopy:
    ids, live = draft.fresh(f"ids_{axis}"), draft.fresh("live")
    while (walk := _Walk(draft, axis, live)).choices:
        choice = walk.choices[0]
        parts = ", ".join(map(ast.unparse, (choice.test, choice.body, choice.orelse)))
        draft = KernelCopy(draft.text, draft.helpers, draft.flags)  # Without the walk's edits.
        draft.editor.replace(choice, f"tl.where({parts})")
        draft = draft.edited()
    programs.renumber(draft, {axis: ids}, {axis: programs.as_tensor(count)})
    draft.prepend(
        "# Each row of a tile stands for one program of the shipped kernel.",
        f"{ids} = (tl.program_id({axis}) * {width} + tl.arange(0, {width}))[:, None]",
        f"{live} = {ids} < {count}",
    )
    return draft.edited()


class _Walk:
    """Goes through the kernel in order, knowing which names have the leading axis, and edits it."""

    def __init__(self, draft: KernelCopy, axis: int, live: str) -> None:
        self._kernel, self._editor, self._axis, self._live = draft.kernel, draft.editor, axis, live
        self._defined = {each.arg for each in draft.kernel.args.args}
        self._constants = elementwise.constants_of(draft.kernel)
        self._has_returned = False
        self.choices: list[ast.IfExp] = []
        """The conditional expressions that differ by row."""
        self._block(draft.kernel.body, set(), True)

    def _block(self, block: Sequence[ast.stmt], wide: set[str], edit: bool) -> None:
        for statement in block:
            match statement:
                case ast.If(test=test, body=[ast.Return()], orelse=[]) if self._is_wide(test, wide):
                    self._leave(statement, test, edit)
                case ast.If(test=head) | ast.For(iter=head) if self._is_wide(head, wide):
                    raise DeclinedError("its programs take different paths")
                case ast.If():
                    self._expression(statement.test, wide, edit)
                    if names_in(statement.test) - self._constants and "None" not in ast.unparse(
                        statement.test
                    ):
                        self._settle(statement, [*statement.body, *statement.orelse], wide, edit)
                    other = set(wide)
                    self._block(statement.body, wide, edit)
                    self._block(statement.orelse, other, edit)
                    wide |= other
                case ast.For():
                    self._loop(statement, wide, edit)
                case ast.Expr(value) if called(value) == "assume":
                    # It takes only a scalar, and need not hold for the programs that have returned.
                    if edit and (self._has_returned or self._is_wide(value, wide)):
                        self._editor.replace(value, "pass")
                case ast.Assign() | ast.AugAssign() | ast.AnnAssign() | ast.Expr():
                    self._assign(statement, wide, edit)
                case ast.Return() | ast.Pass():
                    pass
                case _:
                    raise DeclinedError(f"it has a statement of the kind {type(statement).__name__}")

    def _assign(self, statement: ast.stmt, wide: set[str], edit: bool) -> None:
        self._expression(statement, wide, edit)
        match statement:
            case ast.Assign(targets=[ast.Tuple(elts=targets)], value=ast.Tuple(elts=values)):
                pairs: list[tuple[ast.AST, ast.AST]] = list(zip(targets, values, strict=False))
            case _:
                pairs = [(statement, statement)]
        for target, is_wide in [(target, self._is_wide(value, wide)) for target, value in pairs]:
            names = names_in(target, ast.Store)
            if is_wide:
                wide |= names
            elif not isinstance(statement, ast.AugAssign):
                wide -= names
            self._defined |= names if edit else set()

    def _loop(self, loop: ast.For, wide: set[str], edit: bool) -> None:
        self._expression(loop.iter, wide, edit)
        self._settle(loop, loop.body, wide, edit)
        self._block(loop.body, set(wide), edit)

    def _settle(self, statement: ast.stmt, body: Sequence[ast.stmt], wide: set[str], edit: bool) -> None:
        """A value that a loop or a branch at run time may change must have its final shape beforehand."""
        before, count = set(wide), -1
        while count != (count := len(wide)):
            after = set(wide)
            self._block(body, after, False)
            wide |= after
        if edit and (carried := sorted((wide - before) & self._defined)):
            lines = [f"{name} = tl.where({self._live}, {name}, {name})" for name in carried]
            if not self._editor.starts_its_line(statement):
                raise DeclinedError("an `elif` changes the shape of a value")
            self._editor.insert_above(statement.lineno, lines)

    def _leave(self, statement: ast.stmt, test: ast.expr, edit: bool) -> None:
        reads_memory = any(called(node) == "load" for node in ast.walk(test))
        if statement not in self._kernel.body or not isinstance(test, ast.Compare) or reads_memory:
            raise DeclinedError("it returns in a way that no mask can stand for")
        self._has_returned = True
        if edit:
            self._editor.replace_around(statement, test, f"{self._live} &= ~(", ")")

    def _expression(self, root: ast.AST, wide: set[str], edit: bool) -> None:
        for node in ast.walk(root):
            is_wide = self._is_wide(node, wide)
            if isinstance(node, ast.IfExp) and self._is_wide(node.test, wide):
                if any(called(each) in ("load", *elementwise.WRITES) for each in ast.walk(node)):
                    raise DeclinedError("it touches memory on one side of a choice")
                if edit:
                    self.choices.append(node)
            elif is_wide and (isinstance(node, ast.BoolOp) or isinstance(getattr(node, "op", 0), ast.Not)):
                raise DeclinedError("`and`, `or` and `not` do not work row by row")
            elif isinstance(node, ast.Call) and called(node) in ("load", *elementwise.WRITES):
                self._access(node, wide, edit)
            elif isinstance(node, ast.Call) and is_wide and elementwise.is_reduction(node) and edit:
                self._reduction(node)
            elif isinstance(node, ast.Call) and is_wide and ast.unparse(node.func) in ("min", "max"):
                if len(node.args) != 2:
                    raise DeclinedError("`min` or `max` has more than two arguments")
                if edit:
                    self._editor.replace(node.func, f"tl.{called(node)}imum")
            elif is_wide and called(node) in elementwise.UNIFORM - {"program_id"}:
                raise DeclinedError(f"`{called(node)}` needs the same arguments in every row")

    def _access(self, call: ast.Call, wide: set[str], edit: bool) -> None:
        pointer, is_load = argument(call, 0, "pointer"), called(call) == "load"
        if pointer is None or not self._is_wide(pointer, wide):
            if not is_load or self._has_returned or self._is_wide(call, wide):
                raise DeclinedError("all its programs use one address, and not all alike")
        elif edit:
            mask = argument(call, 1 if is_load else 2, "mask")
            if mask is None:
                self._editor.add_argument(call, f"mask={self._live}")
            elif isinstance(mask, ast.Constant) and mask.value is None:
                self._editor.replace(mask, self._live)
            elif isinstance(mask, ast.Name):
                self._editor.wrap(mask, "", f" & {self._live}")
            else:
                self._editor.wrap(mask, "(", f") & {self._live}")

    def _reduction(self, call: ast.Call) -> None:
        position = int(ast.unparse(call.func) == f"tl.{called(call)}")
        if len(call.args) > position + 1 or {each.arg for each in call.keywords} - {"axis", "dtype"}:
            raise DeclinedError("a reduction has options")
        if axis := argument(call, position, "axis"):
            self._editor.replace(axis, "1")
        self._editor.add_argument(call, "axis=1, keep_dims=True" if axis is None else "keep_dims=True")

    def _is_wide(self, node: ast.AST, wide: set[str]) -> bool:
        if isinstance(node, ast.Name):
            return node.id in wide and isinstance(node.ctx, ast.Load)
        if isinstance(node, ast.Attribute) and node.attr in ("dtype", "type"):
            return False
        if isinstance(node, ast.Attribute) and node.attr in ("shape", "numel") and names_in(node) & wide:
            raise DeclinedError("it asks for the size of a tile")
        children = ast.iter_child_nodes(node)
        return programs.axis_of(node) == self._axis or any(self._is_wide(each, wide) for each in children)
