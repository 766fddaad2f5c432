import subprocess
import sys

import pytest


@pytest.fixture
def hyperloom():
    def run(*arguments):
        command = [sys.executable, "-m", "hyperloom", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300)

    return run
