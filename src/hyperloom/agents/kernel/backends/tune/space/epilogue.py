"""Follows a kernel's sums to its stores. Split-K needs that way to be linear."""

import ast
import dataclasses
import enum
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.space.usage import PRODUCT_CALLS, called
from hyperloom.parsing.python import Function, names_in
from hyperloom.runtime.wire import Launch, Scalar, Target
from hyperloom.store.tuning_key import supports_split_k

OTHER_REDUCTIONS = {"max", "min", "argmax", "argmin", "reduce", "softmax", "cumsum", "associative_scan"}
STORES = {"store", "atomic_add"}
CASTS = {"to", "cast"}
REARRANGING = {"reshape", "view", "trans", "permute", "expand_dims", "broadcast_to", "split", "join"}


class Dependence(enum.IntEnum):
    """How a value depends on a sum."""

    NONE = 0
    LINEAR = 1
    OTHER = 2


@dataclass(frozen=True)
class Operand:
    dependence: Dependence = Dependence.NONE
    points_into: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Epilogue:
    is_linear: bool
    """False too for a kernel with no sum, and wherever the source leaves doubt."""
    outputs: frozenset[str]
    inputs: frozenset[str]


Bindings = dict[str, Operand]


def epilogue_of(kernel: Function, launch: Launch) -> Epilogue:
    flow = _Flow(kernel, launch)
    flow.run(kernel.body, {name: Operand(points_into=frozenset([name])) for name in launch.tensors})
    is_linear = flow.stored == Dependence.LINEAR and not flow.written & flow.read
    return Epilogue(is_linear, frozenset(flow.written), frozenset(flow.read))


def can_split(kernel: Function, launch: Launch, target: Target) -> bool:
    """Whatever the constants that no guard pins, such as the name of an activation."""
    pinned: dict[str, Scalar] = {
        name: value for name, value in launch.constexprs.items() if isinstance(value, int)
    }
    epilogue = epilogue_of(kernel, dataclasses.replace(launch, constexprs=pinned))
    dtypes = tuple(launch.tensors[name].dtype for name in epilogue.outputs)
    return supports_split_k(target.arch, dtypes, epilogue.is_linear)


def _joined(values: Iterable[Operand], is_linear: bool = True) -> Operand:
    values = list(values)
    worst = max((each.dependence for each in values), default=Dependence.NONE)
    pointers = frozenset[str]().union(*(each.points_into for each in values))
    return Operand(worst if is_linear or not worst else Dependence.OTHER, pointers)


def _product(factors: Sequence[Operand]) -> Operand:
    return _joined(factors, is_linear=sum(bool(each.dependence) for each in factors) < 2)


class _Flow:
    def __init__(self, kernel: Function, launch: Launch) -> None:
        assigned = names_in(kernel, ast.Store)
        self._constants = {name: value for name, value in launch.constexprs.items() if name not in assigned}
        self.stored = Dependence.NONE
        self.read, self.written = set[str](), set[str]()

    def run(self, block: Sequence[ast.stmt], scope: Bindings) -> None:
        for statement in block:
            match statement:
                case ast.If(test=test) if (taken := self._constant(test)) is not None:
                    self.run(statement.body if taken else statement.orelse, scope)
                case ast.If(test=head) | ast.While(test=head) | ast.For(iter=head):
                    # A loop's second round sees what its first assigned.
                    for _ in range(1 if isinstance(statement, ast.If) else 2):
                        self._require_independent([self._value(head, scope)])
                        self._either(statement.body, statement.orelse, scope)
                case ast.With(body=body):
                    self.run(body, scope)
                case ast.AugAssign(target=target, op=op, value=value):
                    result = self._value(ast.BinOp(target, op, value), scope)
                    scope.update(dict.fromkeys(names_in(target, ast.Store), result))
                case (
                    ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value) | ast.Expr(value=value)
                ):
                    scope.update(dict.fromkeys(names_in(statement, ast.Store), self._value(value, scope)))

    def _either(self, one: Sequence[ast.stmt], other: Sequence[ast.stmt], scope: Bindings) -> None:
        fork = dict(scope)
        self.run(one, fork)
        self.run(other, scope)
        scope.update({name: _joined([value, scope.get(name, Operand())]) for name, value in fork.items()})

    def _constant(self, test: ast.expr) -> bool | None:
        if any(isinstance(node, ast.Call) for node in ast.walk(test)):
            return None
        try:
            return bool(eval(ast.unparse(test), {"__builtins__": {}, **self._constants}))
        except Exception:  # It reads something that is not known before the kernel runs.
            return None

    def _require_independent(self, values: Iterable[Operand]) -> None:
        self.stored = max(self.stored, _joined(values, is_linear=False).dependence)

    def _value(self, node: ast.AST, scope: Bindings) -> Operand:
        match node:
            case ast.Name(id=name):
                return scope.get(name, Operand())
            case ast.Attribute(attr="dtype" | "shape" | "type"):
                return Operand()
            case ast.Call():
                return self._call(node, scope)
            case ast.IfExp(test=test) if (taken := self._constant(test)) is not None:
                return self._value(node.body if taken else node.orelse, scope)
            case ast.BinOp(left=left, op=op, right=right):
                sides = [self._value(left, scope), self._value(right, scope)]
                if isinstance(op, ast.Mult):
                    return _product(sides)
                is_scaling = isinstance(op, ast.Div) and not sides[1].dependence
                return _joined(sides, is_scaling or isinstance(op, ast.Add | ast.Sub))
        is_linear = isinstance(node, ast.Subscript | ast.Tuple | ast.List | ast.Attribute | ast.IfExp) or (
            isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd)
        )
        return _joined((self._value(child, scope) for child in ast.iter_child_nodes(node)), is_linear)

    def _call(self, call: ast.Call, scope: Bindings) -> Operand:
        name = called(call)
        receiver = self._value(call.func, scope)
        given = [self._value(each, scope) for each in (*call.args, *(word.value for word in call.keywords))]
        values = [receiver, *given] if receiver != Operand() else given
        whole = _joined(values)
        if name == "load":
            self.read |= whole.points_into
            return Operand(_joined(values, is_linear=False).dependence)
        if name in STORES or name.startswith("atomic_"):
            self.written |= whole.points_into
            self.stored = max(self.stored, _joined(values, name in STORES).dependence)
            return Operand()
        if name in PRODUCT_CALLS:
            factors = values[: 2 if name == "dot" else 6]
            return _joined([Operand(Dependence.LINEAR), _product(factors), whole])
        if name == "sum":
            return _joined([Operand(Dependence.LINEAR), whole])
        if name in OTHER_REDUCTIONS and isinstance(call.func, ast.Attribute):  # A bare `min` is Python's.
            return Operand(Dependence.OTHER)
        if name in CASTS:
            types = [*call.args[receiver == Operand() :], *call.keywords]
            spelled = " ".join(map(ast.unparse, types))
            return _joined(
                values, ".int" not in spelled and ".uint" not in spelled and "bitcast" not in spelled
            )
        if isinstance(call.func, ast.Name):  # A helper may store what it is given.
            self._require_independent(values)
        return _joined(values, name == "where" or name in REARRANGING)
