"""One function's source, with the operators that each of its expressions ran.

An expression is opaque if a chain cannot hold it. One that stands inside a chain's text is a hole: the caller
evaluates it, and passes its value in.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from hyperloom.parsing.python import Function
from hyperloom.runtime.findings import Place
from hyperloom.workload.chains.uses import Use

MAY_RUN_NO_OPERATOR = """
    abs bfloat16 contiguous dim dropout finfo flatten float get getattr half hasattr iinfo int isinstance len
    list log max min numel range reshape size sqrt to tuple type type_as
"""
"""Any other call that was not seen to run one may do anything."""
PLAIN = (
    *(ast.Attribute, ast.BinOp, ast.Call, ast.Constant, ast.Dict, ast.List, ast.Name, ast.Slice),
    *(ast.Starred, ast.Subscript, ast.Tuple, ast.UnaryOp),
)
"""These evaluate each of their parts, once."""
CONDITIONAL = (ast.BoolOp, ast.Compare, ast.IfExp)
NO_VALUES = (ast.Slice, ast.Starred, ast.Tuple, ast.List)
"""These stay in the chain's text, around their holes."""


class Reading:
    def __init__(self, function: Function, placed: Iterable[tuple[Use, int]]) -> None:
        """Each use comes with the depth of this function in its stack."""
        self._own: dict[ast.AST, list[tuple[Use, int]]] = defaultdict(list)
        self._known_by_line: set[ast.AST] = set()
        self._nodes = [each for statement in function.body for each in ast.walk(statement)]
        found: dict[Place, ast.AST | None] = {}
        for use, depth in placed:
            if (place := use.stack[depth]) not in found:
                found[place] = self._node_at(place)
            if node := found[place]:
                self._own[node].append((use, depth))

    def uses(self, nodes: Iterable[ast.AST], holes: Sequence[ast.AST] = ()) -> list[Use]:
        return list(
            dict.fromkeys(use for each in walk_around(nodes, holes) for use, _ in self._own.get(each, ()))
        )

    def work(self, nodes: Iterable[ast.AST], holes: Sequence[ast.AST] = ()) -> list[Use]:
        return [each for each in self.uses(nodes, holes) if each.is_work]

    def is_one_call(self, nodes: Iterable[ast.AST], holes: Sequence[ast.AST]) -> bool:
        """Whether all the work is done by one other function, which is the better place for a patch."""
        owners = [
            [depth + 1 < len(use.stack) for use, depth in self._own.get(each, ()) if use.is_work]
            for each in walk_around(nodes, holes)
        ]
        owners = list(filter(None, owners))
        return len(owners) == 1 and all(owners[0])

    def is_opaque(self, node: ast.AST) -> bool:
        """By itself, whatever its parts are."""
        if any(use.seen.obstacle for use, _ in self._own.get(node, ())) or needs_its_class(node):
            return True
        if isinstance(node, CONDITIONAL):
            return any(map(self.has_opaque, parts_of(node)))
        if isinstance(node, ast.Call) and node not in self._own and node not in self._known_by_line:
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            return name not in MAY_RUN_NO_OPERATOR.split() and not _may_be_an_identity(node)
        return isinstance(node, ast.expr) and not isinstance(node, PLAIN)

    def has_opaque(self, node: ast.AST) -> bool:
        return any(map(self.is_opaque, ast.walk(node)))

    def holes(self, node: ast.expr) -> Iterator[ast.expr]:
        """In the order of evaluation. The views of an opaque value stay with it."""
        if not self.has_opaque(node):
            return
        if self.is_opaque(node) or not (isinstance(node, NO_VALUES) or self._has_open_work(node)):
            yield node
        else:
            for part in parts_of(node):
                yield from self.holes(part)

    def fusable_parts(self, node: ast.expr) -> Iterator[ast.expr]:
        """At any depth, the expression itself included."""
        if not isinstance(node, NO_VALUES) and self._has_open_work(node):
            yield node
        for part in parts_of(node) if isinstance(node, PLAIN + CONDITIONAL) else ():
            yield from self.fusable_parts(part)

    def is_harmless(self, hole: ast.expr) -> bool:
        """Whether it may run sooner: it only calls torch, or modules, and nothing in it works in place."""
        for node in ast.walk(hole):
            own = self._own.get(node, [])
            if not own and self.is_opaque(node):
                return False
            if isinstance(node, ast.Attribute) and node.attr == "forward":  # Perhaps this very module's.
                return False
            for use, depth in own:
                callee = use.stack[depth + 1].function if depth + 1 < len(use.stack) else "forward"
                if use.seen.is_in_place or callee.rpartition(".")[2] != "forward":
                    return False
        return True

    def may_act(self, node: ast.AST) -> bool:
        """Whether, on a call that was not seen, it may raise, write, or draw random numbers."""
        if isinstance(node, ast.Call) and node not in self._own and node not in self._known_by_line:
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            return name == "dropout" or name not in MAY_RUN_NO_OPERATOR.split()
        is_written = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        return is_written or isinstance(node, ast.Assert | ast.AugAssign | ast.Raise)

    def runs_python(self, node: ast.AST) -> bool:
        """Other than torch's."""
        return any(depth + 1 < len(use.stack) for use, depth in self._own.get(node, ()))

    def reads_shared_state(self, nodes: Sequence[ast.AST]) -> bool:
        """Such as a cache's length, which a submodule may change. It cannot reach `self`'s own attributes."""
        callees = [each.func for each in nodes if isinstance(each, ast.Call)]
        for node in (each for each in nodes if each not in callees):
            match node:
                case _ if node in self._own:
                    if self.runs_python(node):
                        return True
                case (
                    ast.Attribute(value=ast.Name(id="self"))
                    | ast.Attribute(attr="device" | "dtype" | "ndim" | "shape")
                    | ast.Subscript(value=ast.Attribute(attr="shape"))
                ):
                    pass
                case (
                    ast.Attribute()
                    | ast.Subscript()
                    | ast.Starred()
                    | ast.Call(func=ast.Name() | ast.Attribute(attr="get"))
                ):
                    return True
        return False

    def written_in_place(self, nodes: Iterable[ast.AST], holes: Sequence[ast.AST]) -> Iterator[ast.AST]:
        """By this function itself."""
        for node in walk_around(nodes, holes):
            own = self._own.get(node, ())
            # torch's own modules and functions work in place on their temporaries too.
            if isinstance(node, ast.Call) and not getattr(node.func, "attr", "").endswith("_"):
                continue
            if any(use.seen.is_in_place and depth + 1 == len(use.stack) for use, depth in own):
                yield node

    def _has_open_work(self, node: ast.expr) -> bool:
        if self.is_opaque(node):
            return False
        return any(use.is_work for use, _ in self._own.get(node, ())) or any(
            map(self._has_open_work, parts_of(node))
        )

    def _node_at(self, place: Place) -> ast.AST | None:
        if place.column is not None:
            end = place.end_line, place.end_column
            ending = [
                each
                for each in self._nodes
                if isinstance(each, ast.expr | ast.stmt) and (each.end_lineno, each.end_col_offset) == end
            ]
            exact = [each for each in ending if (each.lineno, each.col_offset) == (place.line, place.column)]
            # A method's call that spans lines starts at the method's name.
            if found := exact or [each for each in ending if isinstance(each, ast.Call | ast.Attribute)]:
                return found[-1]
        around = [
            each
            for each in self._nodes
            if isinstance(each, ast.stmt) and each.lineno <= place.line <= (each.end_lineno or 0)
        ]
        if not around or not (value := getattr(around[-1], "value", None)):
            return around[-1] if around else None
        self._known_by_line.update(ast.walk(value))
        node: ast.AST = value
        return node


def parts_of(node: ast.AST) -> list[ast.expr]:
    """Of a method's call, the object is a part, and the method is not."""
    if isinstance(node, ast.Call):
        callee = node.func.value if isinstance(node.func, ast.Attribute) else node.func
        return [callee, *node.args, *(each.value for each in node.keywords)]
    return [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]


def needs_its_class(node: ast.AST) -> bool:
    name = getattr(node, "attr", None) or getattr(node, "id", None) or ""
    is_private = name.startswith("__") and not name.endswith("__")
    return is_private or name == "__class__" or _is_call_of(node, "super")


def _is_call_of(node: ast.AST, name: str) -> bool:
    callee = node.func if isinstance(node, ast.Call) else None
    while isinstance(callee, ast.Attribute | ast.Call):
        callee = callee.value if isinstance(callee, ast.Attribute) else callee.func
    return isinstance(callee, ast.Name) and callee.id == name


def _may_be_an_identity(call: ast.Call) -> bool:
    """As a dropout is in inference. The recording run sees whether it does more."""
    match call:
        case ast.Call(func=ast.Attribute(value=ast.Name(id="self")), args=[_], keywords=[]):
            return True
    return False


def walk_around(nodes: Iterable[ast.AST], holes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        if node not in holes:
            yield node
            yield from walk_around(ast.iter_child_nodes(node), holes)
