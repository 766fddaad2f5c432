"""The globals and switches that a launcher reads, as the judge's calls find them."""

import ast
import builtins
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from hyperloom.runtime.loading.loader import module_at
from hyperloom.runtime.loading.syntax import parse_expression
from hyperloom.runtime.requests import ReadSettings, SettingsRead
from hyperloom.runtime.wire import Scalar

LONGEST = 200
"""Of the text of a value, which a guard computes on each call."""


def read_settings(request: ReadSettings) -> SettingsRead:
    module, values, untestable = module_at(request.case.site.path), dict[str, Scalar](), []
    for expression in request.expressions:
        names = {node.id for node in ast.walk(parse_expression(expression)) if isinstance(node, ast.Name)}
        scope = None
        try:
            scope = {name: getattr(module, name) for name in names if not hasattr(builtins, name)}
            value, again = eval(expression, scope), eval(expression, scope)
        except Exception as error:
            # A call that read it would fail too, unless the launcher has the name from elsewhere.
            if scope is None and not isinstance(error, ImportError):
                untestable.append(expression)
            continue
        if _is_code(value):
            continue
        text = repr(value)
        # An empty container fills as the workload runs.
        is_empty = any(isinstance(item, dict | list | set) and not item for item in (value, *scope.values()))
        if is_empty or text != repr(again) or len(text) > LONGEST or " at 0x" in text:
            untestable.append(expression)
        elif value is None or type(value) in (bool, int, str):
            values[expression] = value
        else:
            values[f"repr({expression})"] = text
    return SettingsRead(values, tuple(untestable))


def _is_code(value: Any) -> bool:
    """The `get` of a dict is not: it reads whatever the dict holds."""
    if isinstance(getattr(value, "__self__", None), Mapping | list):
        return False
    return callable(value) or isinstance(value, ModuleType) or hasattr(value, "arg_names")
