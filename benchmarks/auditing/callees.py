"""A domain describes the arguments of the function that launches the kernel, which may be an inner one."""

import functools
import inspect
import sys
from pathlib import Path

from auditing import domain


class Callees:
    """Watches the shipped functions whose parameters the rows name, when `launcher` is called."""

    def __init__(self, launcher, root, rows):
        self.launcher, self._rows, self._calls = launcher, rows, []
        # Under every name that it has, since a file that imports a function calls it by its own.
        functions = [
            (namespace, name, value)
            for namespace in _namespaces_under(root)
            for name, value in namespace.items()
            if inspect.isfunction(value)
        ]
        for parameters in set(map(domain.parameters_of, rows)):
            matching = [
                each for each in functions if parameters == set(inspect.signature(each[2]).parameters)
            ]
            if not matching:
                raise LookupError(f"no function that {launcher.__name__} reaches takes {sorted(parameters)}")
            for namespace, name, function in matching:
                namespace[name] = self._watched(function)
                if function is launcher:
                    self.launcher = namespace[name]

    def forget(self):
        self._calls.clear()

    def is_inside(self):
        return any(domain.contains(row, arguments) for row, arguments in self._pairs())

    def admitted(self, sizes):
        """For each row, the values that it admits of each size. The last call had these sizes."""
        return [
            {name: domain.admitted(row, arguments, size) for name, size in sizes.items()}
            for row, arguments in self._pairs()
        ]

    def _pairs(self):
        return [
            (row, arguments)
            for row in self._rows
            for arguments in self._calls
            if domain.parameters_of(row) == arguments.keys()
        ]

    def _watched(self, function):
        signature = inspect.signature(function)

        @functools.wraps(function)
        def watched(*args, **kwargs):
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            self._calls.append(bound.arguments)
            return function(*args, **kwargs)

        return watched


def _namespaces_under(root):
    namespaces = (vars(module) for module in list(sys.modules.values()) if inspect.ismodule(module))
    return [each for each in namespaces if Path(each.get("__file__") or "").is_relative_to(root.resolve())]
