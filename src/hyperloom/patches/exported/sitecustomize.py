"""With this folder on PYTHONPATH, every Python process runs the patched code."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

HERE = os.path.dirname(os.path.realpath(__file__))


def run_next_sitecustomize() -> None:
    """Python runs only the first on its path."""
    places = [os.path.realpath(entry) for entry in sys.path]
    later = [place for place in places[places.index(HERE) :] if place != HERE] if HERE in places else []
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", later)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


started = vars(sys).setdefault("_hyperloom_started", set())
if HERE not in started:  # The next one may run this one in turn.
    started.add(HERE)
    try:
        for name in os.listdir(HERE):
            if name.startswith("hyperloom_patches_") and sys.version_info >= (3, 10):
                importlib.import_module(name)
    finally:
        run_next_sitecustomize()
