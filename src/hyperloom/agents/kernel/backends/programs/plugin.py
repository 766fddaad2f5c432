"""A backend from another package: a function of a work tree, run in a process of its own."""

import os
import sys
from importlib.metadata import EntryPoint

from hyperloom.agents.kernel.backends.programs.discovery import require_git
from hyperloom.agents.kernel.backends.programs.workspace import drive
from hyperloom.agents.kernel.backends.task.bundle import Generate
from hyperloom.errors import InputError

# The tree leaves the path, since its copy of a framework is not the whole package.
CALL = (
    "import sys; sys.path[:] = sys.argv[2:]; import importlib.metadata, pathlib; "
    "importlib.metadata.EntryPoint('', sys.argv[1], '').load()(pathlib.Path.cwd())"
)


def prepare(entry: EntryPoint) -> Generate:
    try:
        entry.load()
    except Exception as error:
        raise InputError(
            f"the backend {entry.name} cannot be loaded: {type(error).__name__}: {error}"
        ) from None
    require_git()
    command = [sys.executable, "-c", CALL, entry.value, *map(os.path.abspath, sys.path)]
    return lambda bundle: drive(bundle, lambda workspace: workspace.run(command, os.environ))
