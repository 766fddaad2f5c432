import subprocess
import sys

import pytest

from hyperloom.records.tuning import ShapeClass, TritonProblem
from hyperloom.store.tuning_database import TuningDatabase


@pytest.fixture
def database(tmp_path):
    return TuningDatabase.under(tmp_path / "runs")


@pytest.fixture
def tunings(tmp_path):
    """Runs `hyperloom tunings` in the folder whose runs/ holds `database`."""

    def run(*arguments):
        command = [sys.executable, "-m", "hyperloom", "tunings", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return run


@pytest.fixture
def problem():
    return TritonProblem(
        kernel="matmul",
        source_hash="0" * 64,
        arch="gfx950",
        compute_units=256,
        triton="3.6.0",
        dtypes={"a": "bfloat16", "c": "bfloat16"},
        shape=ShapeClass(sizes={"a": (64, 512)}, constants={}, guard=("32 < M <= 64",)),
        output_dtypes=("bfloat16",),
        has_linear_epilogue=True,
    )
