"""Put on PYTHONPATH, so that it starts in the workload and in each of its child processes."""

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


def expose_runtime() -> None:
    # By location: adding our site-packages to the path would shadow the versions that the workload pins.
    spec = importlib.util.spec_from_file_location("hyperloom", HERE.parents[1] / "__init__.py")
    assert spec
    sys.modules["hyperloom"] = importlib.util.module_from_spec(spec)


def cache_installed_packages() -> None:
    """uv installs no bytecode, so every process would compile torch and the engine anew."""
    loader = importlib.machinery.SourceFileLoader
    write = loader.set_data

    def write_if_installed(this: Any, *args: Any, **kwargs: Any) -> None:
        if {"site-packages", "dist-packages"} & set(Path(this.path).parts):
            write(this, *args, **kwargs)

    loader.set_data = write_if_installed  # type: ignore[method-assign,assignment]
    sys.dont_write_bytecode = False


def run_shadowed_sitecustomize() -> None:
    others = [entry for entry in sys.path if Path(entry).resolve() != HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def start() -> None:
    # A parent that has used the GPU hands this on, and a child's profiler then sees no kernel.
    os.environ.pop("ROCPROFILER_REGISTER_LIBRARY", None)
    if sys.version_info >= (3, 10):  # noqa: UP036 (a workload may call an older system Python)
        cache_installed_packages()
        expose_runtime()
        if "HYPERLOOM_PROBE" in os.environ:
            from hyperloom.runtime.probe.install import install

            install(Path(os.environ["HYPERLOOM_PROBE"]))
    run_shadowed_sitecustomize()


if "hyperloom" not in sys.modules:  # The shadowed one may run this one in turn.
    start()
