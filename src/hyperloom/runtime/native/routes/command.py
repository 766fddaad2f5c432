"""A tree that is built ahead of time, by the user's own command."""

import ctypes
import dataclasses
import importlib.machinery
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hyperloom.runtime.native.interception import Interceptor, build_variables
from hyperloom.runtime.native.mirror import Mirror
from hyperloom.runtime.native.routes.extension import import_extension
from hyperloom.runtime.wire import Library


def hooks(interceptor: Interceptor) -> Mapping[str, Callable[[Any], None]]:
    """Libraries are known by their file's name, as the workload may load an installed copy."""
    by_name = {Path(each.name).name: each for each in interceptor.plan.commands}
    loader: Any = importlib.machinery.ExtensionFileLoader
    create, execute, open_library = loader.create_module, loader.exec_module, ctypes.CDLL.__init__

    def library_at(path: object) -> Library | None:
        known = by_name.get(Path(str(path)).name)
        return known and dataclasses.replace(known, variables=build_variables())

    def create_module(self: Any, spec: Any) -> Any:
        if not (library := library_at(self.path)):
            return create(self, spec)
        spec.origin = str(interceptor.patched(library) or spec.origin)
        with interceptor.registering(library):
            return create(self, spec)

    def exec_module(self: Any, module: Any) -> None:
        execute(self, module)
        if library := library_at(self.path):
            interceptor.watched(library, module)

    def open_patched(self: Any, name: Any, *args: Any, **kwargs: Any) -> None:
        if not (library := library_at(name)):
            return open_library(self, name, *args, **kwargs)
        with interceptor.registering(library):
            open_library(self, str(interceptor.patched(library) or name), *args, **kwargs)
        interceptor.watched(library, None)

    if by_name:
        loader.create_module, loader.exec_module = create_module, exec_module
        ctypes.CDLL.__init__ = open_patched  # type: ignore[method-assign]
    return {}


def build(library: Library, mirror: Mirror) -> Path:
    tree = mirror.of(library.tree or "")
    (tree / library.name).unlink(missing_ok=True)
    try:
        status = subprocess.call(library.recipe, cwd=tree)
    except OSError as error:
        sys.exit(f"error: cannot run {library.recipe[0]}: {error.strerror}")
    if status:
        sys.exit(status)
    return tree / library.name


def open(library: Library, built: Path) -> Any:
    return import_extension(Path(library.name).name.partition(".")[0], built)
