"""What a rewrite is given, and what it offers."""

import ast
import dataclasses
import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.space.knobs import Knob
from hyperloom.agents.kernel.backends.tune.space.usage import PRODUCT_CALLS, called
from hyperloom.parsing.launch_site import LaunchSite
from hyperloom.parsing.python import Function, names_in, names_taken, parse, unused_name
from hyperloom.patches.diff import lines_of
from hyperloom.patches.editor import Editor
from hyperloom.runtime.wire import Launch, Target

GRID = "grid"
"""The family of the rewrites that change the grid. One of them is used at a time."""


class DeclinedError(Exception):
    """The rewrite might break this kernel."""


@dataclass(frozen=True)
class Subject:
    kernel: Function
    file_text: str
    helpers: tuple[Function, ...]
    """The device functions that the kernel reaches, apart from Triton's own."""
    site: LaunchSite
    launch: Launch
    tiles: frozenset[str]
    """The constexprs that the search may change."""
    target: Target
    copies: dict[tuple[str, ...], str] = dataclasses.field(default_factory=dict)
    """By their name and rewrites. A search asks for each many times."""


@dataclass(frozen=True)
class KernelCopy:
    text: str
    """The kernel's definition, under `triton.jit` alone."""
    helpers: tuple[str, ...] = ()
    flags: tuple[tuple[str, str], ...] = ()
    """Constexprs to compute at launch, each from `args`."""

    @classmethod
    def of(cls, subject: Subject, name: str) -> "KernelCopy":
        kernel = subject.kernel
        lines = lines_of(subject.file_text)[kernel.decorator_list[-1].lineno - 1 : kernel.end_lineno]
        text = "".join(lines).replace("\r\n", "\n").rstrip()
        return cls(text + "\n").renamed(name)

    @functools.cached_property
    def kernel(self) -> Function:
        [kernel] = parse(self.text).body
        assert isinstance(kernel, Function)
        return kernel

    @functools.cached_property
    def editor(self) -> Editor:
        return Editor(self.text)

    @property
    def source(self) -> str:
        flags = [f'{self.editor.step}"{name}": lambda args: {value},\n' for name, value in self.flags]
        heuristics = f"@triton.heuristics({{\n{''.join(flags)}}})\n" if flags else ""
        return "\n\n".join([*self.helpers, heuristics + self.text])

    def edited(self) -> "KernelCopy":
        return dataclasses.replace(self, text=self.editor.result())

    def renamed(self, name: str) -> "KernelCopy":
        return dataclasses.replace(self, text=re.sub(r"(?m)^def +\w+", f"def {name}", self.text, count=1))

    def with_parameters(self, parameters: Sequence[str]) -> "KernelCopy":
        if parameters:
            self.editor.add_parameters(self.kernel, parameters)
        return self.edited()

    def with_flags(self, flags: dict[str, str]) -> "KernelCopy":
        draft = self.edited().with_parameters([f"{flag}: tl.constexpr = False" for flag in flags])
        return dataclasses.replace(draft, flags=(*self.flags, *flags.items()))

    def fresh(self, name: str) -> str:
        return unused_name(name, names_taken(self.kernel))

    def prepend(self, *lines: str) -> None:
        first = self.kernel.body[ast.get_docstring(self.kernel) is not None]
        self.editor.insert_above(first.lineno, [*lines, ""])


@dataclass(frozen=True)
class Regrid:
    axis: int
    count: str
    """The new number of programs on that axis, from `{programs}` and `{knob}`."""
    parameter: str | None = None
    """Through which the kernel learns the old number."""
    summed: tuple[str, ...] = ()
    """The tensor parameters that the programs add to, and that must start at zero."""


@dataclass(frozen=True)
class Rewrite:
    knob: Knob
    """At 0 the rewrite is off. With several other values, it is also a constexpr of the copy."""
    apply: Callable[[KernelCopy], KernelCopy]
    regrid: Regrid | None = None
    is_promising: bool = True
    """Whether it is worth a compile at these sizes. It is correct at any."""

    @property
    def is_passed(self) -> bool:
        return len(self.knob.values) > 2

    @property
    def parameters(self) -> list[str]:
        count = [f"{self.regrid.parameter}=1"] if self.regrid and self.regrid.parameter else []
        return [*count, f"{self.knob.name}: tl.constexpr = 1"] if self.is_passed else count


def switch(name: str, family: str = "") -> Knob:
    return Knob(name, (0, 1), first=1, family=family)


def calls_in(node: ast.AST, *names: str) -> Iterator[ast.Call]:
    roots = node.body if isinstance(node, Function) else [node]
    nodes = (each for root in roots for each in ast.walk(root))
    return (each for each in nodes if isinstance(each, ast.Call) and (not names or called(each) in names))


def times_assigned(*nodes: ast.AST) -> Counter[str]:
    names = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return Counter(each.id for each in names if isinstance(each.ctx, ast.Store))


def definitions_in(kernel: Function, subject: Subject) -> dict[str, ast.expr]:
    """The value of each name that is given only one."""
    stores = times_assigned(kernel)
    return {
        node.targets[0].id: node.value
        for node in ast.walk(kernel)
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
        if stores[node.targets[0].id] == 1 and node.targets[0].id not in subject.launch.parameters
    }


def sizes_of(kernel: Function, subject: Subject) -> set[str]:
    """The parameters from which a flag can be computed: numbers that each launch passes, and that stay."""
    required = kernel.args.args[: len(kernel.args.args) - len(kernel.args.defaults)]
    return {each.arg for each in required} - times_assigned(kernel).keys() - subject.launch.tensors.keys()


def has_call(node: ast.AST, *names: str) -> bool:
    return next(calls_in(node, *names), None) is not None


def multiplies(node: ast.AST) -> bool:
    return has_call(node, *PRODUCT_CALLS)


def names_assigned(kernel: Function, is_wanted: Callable[[ast.expr], bool]) -> set[str]:
    """The names that are given such a value somewhere."""
    assignments = (node for node in ast.walk(kernel) if isinstance(node, ast.Assign))
    return {name for each in assignments if is_wanted(each.value) for name in names_in(each, ast.Store)}


def argument(call: ast.Call, position: int, name: str) -> ast.expr | None:
    named = (each.value for each in call.keywords if each.arg == name)
    return call.args[position] if position < len(call.args) else next(named, None)


def loop_range(loop: ast.For) -> tuple[ast.expr, ast.expr, ast.expr] | None:
    """The start, stop and step."""
    if not isinstance(loop.iter, ast.Call) or called(loop.iter) != "range" or not loop.iter.args:
        return None
    given = loop.iter.args
    start, stop = given[:2] if len(given) > 1 else (ast.Constant(0), given[0])
    return start, stop, argument(loop.iter, 2, "step") or ast.Constant(1)
