"""What a launch is given that its launcher's arguments do not decide: settings, and values read from tensors.

The guard's table pins the arguments. These are tested beside it, against their recorded values.
"""

import ast
import builtins
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.emit.hoisting import foreseen
from hyperloom.agents.kernel.backends.tune.space.knobs import SHAPE_QUERIES, Knob
from hyperloom.parsing.launch_site import LaunchSite
from hyperloom.parsing.python import Function, as_operand, names_in
from hyperloom.records.domain import PIN
from hyperloom.runtime.wire import Case, Launch, Scalar

PURE_MODULES = frozenset({"math", "tl", "torch", "triton"})
TORCH_SETTING = re.compile(r"torch\.(backends|get_|is_\w+_enabled|are_)")
TAKING_VALUES = frozenset({"item", "tolist", "pop"})
READING_VALUES = TAKING_VALUES | {"max", "min", "sum", "any", "all"}


@dataclass(frozen=True)
class Pin:
    name: str
    """Of the kernel's parameter."""
    subject: str
    is_splat: bool = False
    """Whether `subject` is a dict that may hold it."""

    @property
    def key(self) -> str:
        """Under which a row's config has the recorded value."""
        return PIN + self.name

    def value(self, case: Case) -> Scalar:
        return (case.launch.scalars | case.launch.constexprs)[self.name]

    def differs(self, config: str) -> str:
        key = json.dumps(self.key)
        subject = (
            f"{self.subject}.get({json.dumps(self.name)}, {config}[{key}])" if self.is_splat else self.subject
        )
        return f"{subject} != {config}.pop({key})"


def pins_at(
    site: LaunchSite, module: ast.Module, cases: Sequence[Case], knobs: Sequence[Knob], position: int
) -> list[Pin] | None:
    """None if one of them cannot be known just before `site.steps[position]`."""
    launch, pins = cases[0].launch, []
    tuned = [node for knob in knobs for _, node in knob.uses]
    free = {knob.name for knob in knobs}.union(*(wrapper.supplies for wrapper in launch.wrappers))
    for name in (each for each in launch.parameters if each not in free):
        values = [(case.launch.scalars | case.launch.constexprs).get(name, "<tensor>") for case in cases]
        if any(isinstance(value, float) or str(value).startswith("<") for value in values):
            continue
        is_splat = name not in site.arguments
        for passed in (
            [each for each in site.splats if _may_hold(each, name, site)]
            if is_splat
            else [site.arguments[name]]
        ):
            nodes = [node for part in site.feeding(passed) for node in ast.walk(part)]
            is_constexpr = name in launch.constexprs
            # A size that follows the tokens is tried over its range, whatever else goes into it.
            is_size = not is_constexpr and any(getattr(node, "attr", "") in SHAPE_QUERIES for node in nodes)
            is_set = not is_size and _reads_settings(
                nodes, site.function, module, follows_helpers=is_constexpr
            )
            is_decided = not is_set and not reads_values(nodes, cases[0])
            if is_decided or (not is_splat and any(node in tuned for node in nodes)):
                continue
            if not (subject := foreseen(site, passed, position)):
                return None
            text = as_operand(subject)
            if not (is_splat and isinstance(values[0], str)):
                pins.append(Pin(name, f"str({text})" if isinstance(values[0], str) else text, is_splat))
    return list({pin.name: pin for pin in pins}.values())


def identity_test(site: LaunchSite, launch: Launch) -> str | None:
    """One line may launch any of several kernels, through a variable. This is true for another."""
    kernel, launched = launch.kernel.function, as_operand(site.kernel)
    if launch.is_precompiled:
        return f"{launched}.src.fn.__name__ != {json.dumps(kernel)}"
    is_chosen = launched != kernel and kernel in names_in(site.function)
    return f"{launched} is not {kernel}" if is_chosen and not site.is_wrapped_earlier else None


def _may_hold(splat: ast.expr, name: str, site: LaunchSite) -> bool:
    """Not a dict that the launcher spells out without this key."""
    defined = site.definition(splat)
    return not any(isinstance(node, ast.Dict) for node in ast.walk(defined)) or name in ast.unparse(defined)


def reads_values(nodes: Sequence[ast.AST], case: Case, methods: frozenset[str] = READING_VALUES) -> bool:
    def is_reading(node: ast.AST) -> bool:
        match node:
            case ast.Call(ast.Attribute(attr=method)) if method in methods:
                return True
            case ast.Call(
                ast.Name("int" | "bool" | "float"), [ast.Subscript(ast.Name(name)) | ast.Name(name)]
            ):
                return name in case.site.tensors
        return False

    return any(map(is_reading, nodes))


def _reads_settings(
    nodes: Sequence[ast.AST], function: Function, module: ast.Module, follows_helpers: bool
) -> bool:
    """Any global may be one, since a loader can set a constant, unless it is a private literal.

    A helper is taken to depend on its arguments alone, if it has any, unless its own text is read.
    """
    parameters = {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)}
    decided = (
        names_in(function, ast.Store)
        | parameters
        | PURE_MODULES
        | set(dir(builtins))
        | private_literals(module)
    )
    helpers = {node.name: node for node in module.body if isinstance(node, Function)}
    given = [
        node.func
        for node in nodes
        if isinstance(node, ast.Call) and any(map(names_in, (*node.args, *node.keywords)))
    ]
    for node in nodes:
        if isinstance(node, ast.Attribute) and TORCH_SETTING.match(ast.unparse(node)):
            return True
        if isinstance(node, ast.Name) and node.id not in decided:
            helper = helpers.get(node.id) if follows_helpers else None
            body = [part for statement in helper.body for part in ast.walk(statement)] if helper else []
            if node not in given or (helper and _reads_settings(body, helper, module, follows_helpers=False)):
                return True
    return False


def private_literals(module: ast.Module) -> set[str]:
    assigned = [
        name for node in module.body if not hasattr(node, "name") for name in names_in(node, ast.Store)
    ]
    changed = {name for node in ast.walk(module) if isinstance(node, ast.Global) for name in node.names}
    return {
        name
        for node in module.body
        if isinstance(node, ast.Assign | ast.AnnAssign) and isinstance(node.value, ast.Constant)
        for name in names_in(node, ast.Store)
        if name.startswith("_") and assigned.count(name) == 1 and name not in changed
    }
