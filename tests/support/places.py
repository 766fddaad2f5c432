import os
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
STORED = CHECKOUT / "tests/stored"
WORKLOADS = CHECKOUT / "tests/workloads"


def real_sources(tree):
    root = Path(os.environ.get("HYPERLOOM_TEST_SOURCES", "absent"), tree).resolve()
    if not root.is_dir():
        pytest.skip(f"HYPERLOOM_TEST_SOURCES does not name a folder with {tree}")
    return root
