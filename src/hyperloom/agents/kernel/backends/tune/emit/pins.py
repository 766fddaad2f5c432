"""What a launch is given that its launcher's arguments do not decide: settings, and values read from tensors.

The guard's table pins the arguments. These are tested beside it, against their recorded values.
"""

import ast
import builtins
from collections.abc import Sequence
from dataclasses import dataclass

from hyperloom.agents.kernel.backends.tune.emit.hoisting import foreseen
from hyperloom.agents.kernel.backends.tune.space.knobs import SHAPE_QUERIES, Knob
from hyperloom.agents.kernel.backends.tune.space.usage import called
from hyperloom.parsing.launch_site import LaunchSite, names_in, names_taken
from hyperloom.runtime.wire import Case, Scalar

PURE_MODULES = frozenset({"math", "tl", "torch", "triton"})
READING_VALUES = frozenset({"item", "tolist", "max", "min", "sum", "any", "all", "pop"})


@dataclass(frozen=True)
class Pin:
    name: str
    """Of the kernel's parameter."""
    subject: str

    @property
    def key(self) -> str:
        """Under which a row's config has the recorded value."""
        return f"if {self.name}"

    def value(self, case: Case) -> Scalar:
        return (case.launch.scalars | case.launch.constexprs)[self.name]


def pins_at(
    site: LaunchSite, module: ast.Module, cases: Sequence[Case], knobs: Sequence[Knob], position: int
) -> list[Pin] | None:
    """None if one of them cannot be known just before `site.steps[position]`."""
    launch, pins = cases[0].launch, []
    tuned = [node for knob in knobs for _, node in knob.uses]
    decided = {*names_taken(site.function)} - _globals_of(site) | PURE_MODULES | _constants(module)
    for name, passed in site.arguments.items():
        values = [(case.launch.scalars | case.launch.constexprs).get(name, "<tensor>") for case in cases]
        nodes = [node for part in site.feeding(passed) for node in ast.walk(part)]
        if name in (knob.name for knob in knobs) or any(node in tuned for node in nodes):
            continue
        if any(isinstance(value, float) or str(value).startswith("<") for value in values):
            continue
        # A size that follows the tokens is tried over its range, whatever else goes into it.
        is_size = name not in launch.constexprs and any(
            getattr(node, "attr", "") in SHAPE_QUERIES for node in nodes
        )
        if _reads_values(nodes) or (not is_size and _reads_settings(nodes, decided)):
            if not (subject := foreseen(site, passed, position)):
                return None
            text = ast.unparse(subject)
            pins.append(Pin(name, f"str({text})" if isinstance(values[0], str) else text))
    return pins


def identity_test(site: LaunchSite, kernel: str) -> str | None:
    """One line may launch any of several kernels, through a variable. This is true for another."""
    is_chosen = ast.unparse(site.kernel) != kernel and kernel in names_in(site.function)
    return (
        f"{ast.unparse(site.kernel)} is not {kernel}" if is_chosen and not site.is_wrapped_earlier else None
    )


def _globals_of(site: LaunchSite) -> set[str]:
    parameters = {node.arg for node in ast.walk(site.function) if isinstance(node, ast.arg)}
    return names_in(site.function) - names_in(site.function, ast.Store) - parameters - set(dir(builtins))


def _constants(module: ast.Module) -> set[str]:
    """The names that are given a literal once, and that no function assigns to."""
    assigned = [
        name for node in module.body if not hasattr(node, "name") for name in names_in(node, ast.Store)
    ]
    changed = {name for node in ast.walk(module) if isinstance(node, ast.Global) for name in node.names}
    return {
        name
        for node in module.body
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value and not names_in(node.value)
        if not any(isinstance(part, ast.Dict | ast.List) for part in ast.walk(node.value))
        for name in names_in(node, ast.Store)
        if assigned.count(name) == 1 and name not in changed
    }


def _reads_values(nodes: Sequence[ast.AST]) -> bool:
    methods = (node for node in nodes if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute))
    return any(called(node) in READING_VALUES for node in methods)


def _reads_settings(nodes: Sequence[ast.AST], decided: set[str]) -> bool:
    """A function is taken to depend on its arguments alone, if it has any."""
    functions = [
        node.func
        for node in nodes
        if isinstance(node, ast.Call) and any(map(names_in, (*node.args, *node.keywords)))
    ]
    return any(
        isinstance(node, ast.Name) and node.id not in decided and node not in functions for node in nodes
    )
