"""The settings that a launcher reads, for a choice that is made early or reaches beyond its launch.

With its arguments and all its settings as they were, the whole launcher runs as it did for the judge.
"""

import ast
import builtins
import itertools
import re
from collections.abc import Callable, Iterator

from hyperloom.agents.kernel.backends.tune.emit.pins import (
    PURE_MODULES,
    TAKING_VALUES,
    TORCH_SETTING,
    private_literals,
    reads_values,
)
from hyperloom.agents.kernel.backends.tune.space.usage import called
from hyperloom.parsing.launch_site import LaunchSite
from hyperloom.parsing.python import Function, is_device_code, names_in
from hyperloom.patches.guards.python_table import literal
from hyperloom.runtime.requests import SettingsRead
from hyperloom.runtime.wire import Case, Scalar

CLASS_NAME = re.compile(r"_*[A-Z][a-z]")
UNPINNED = {"data_ptr", "storage_offset", "requires_grad", "is_compiling", "is_current_stream_capturing"}
"""What may differ between calls that look the same to a guard."""
ReadSettings = Callable[[Case, tuple[str, ...]], SettingsRead]


def settings_read_by(
    site: LaunchSite, module: ast.Module, case: Case, read: ReadSettings
) -> dict[str, Scalar] | None:
    """With their values. None if the launcher goes by what a guard cannot test, such as a tensor's values."""
    nodes = list(ast.walk(site.function))
    tests = (node.test for node in nodes if isinstance(node, ast.If | ast.IfExp | ast.While))
    deciding = [node for test in tests for part in site.feeding(test) for node in ast.walk(part)]
    if reads_values(deciding, case) or reads_values(nodes, case, TAKING_VALUES):
        return None
    if any(_is_unpinned(node, case) for node in deciding):
        return None
    helpers = {
        node.name: node for node in module.body if isinstance(node, Function) and not is_device_code(node)
    }
    reached = [site.function]
    for function in reached:
        reached += [
            helpers[name]
            for name in sorted(names_in(function) & helpers.keys())
            if helpers[name] not in reached
        ]
    own, *others = (list(map(ast.unparse, _settings_in(function, module))) for function in reached)
    subjects = tuple(dict.fromkeys(itertools.chain(own, *others)))
    found = read(case, subjects) if subjects else SettingsRead({})
    # What a helper keeps in a container is most often its cache.
    return found.values if set(own).isdisjoint(found.untestable) else None


def differs(setting: str, value: Scalar) -> str:
    if isinstance(value, bool):
        return f"not {setting}" if value else setting
    return f"{setting} is not None" if value is None else f"{setting} != {literal(value)}"


def _is_unpinned(node: ast.AST, case: Case) -> bool:
    if isinstance(node, ast.Compare) and not isinstance(node.ops[0], ast.Is | ast.IsNot):
        sides = (
            side.value if isinstance(side, ast.Subscript) else side for side in (node.left, *node.comparators)
        )
        return any(isinstance(side, ast.Name) and side.id in case.site.tensors for side in sides)
    return isinstance(node, ast.Attribute) and node.attr in UNPINNED


def _settings_in(function: Function, module: ast.Module) -> Iterator[ast.expr]:
    """The expressions that read globals, and nothing of the function's own."""
    declared = (getattr(node, "arg", None) or getattr(node, "name", None) for node in ast.walk(function))
    own = names_in(function, ast.Store) | set(filter(None, declared))
    code = {node.name for node in module.body if isinstance(node, Function)}
    constant = PURE_MODULES | set(dir(builtins)) | private_literals(module) | code

    def is_setting(node: ast.AST) -> bool:
        if not isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call) or names_in(node) & own:
            return False
        is_read = names_in(node) - constant or TORCH_SETTING.match(ast.unparse(node))
        return bool(is_read) and not CLASS_NAME.match(called(node))

    def search(node: ast.AST) -> Iterator[ast.expr]:
        if isinstance(node, ast.expr) and is_setting(node):
            yield node
        elif not isinstance(node, ast.Raise | ast.Assert):
            # A call that stands alone is made for its effect.
            inner = node.value if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else node
            for child in ast.iter_child_nodes(inner):
                if child is not getattr(inner, "annotation", None):
                    yield from search(child)

    for statement in function.body:
        yield from search(statement)
