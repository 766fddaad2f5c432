import importlib.util
import os
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
STORED = CHECKOUT / "tests/stored"
WORKLOADS = CHECKOUT / "tests/workloads"


def workload_module(name):
    spec = importlib.util.spec_from_file_location(name, WORKLOADS / f"{name}.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def real_sources(tree):
    root = Path(os.environ.get("HYPERLOOM_TEST_SOURCES", "absent"), tree).resolve()
    if not root.is_dir():
        pytest.skip(f"HYPERLOOM_TEST_SOURCES does not name a folder with {tree}")
    return root
