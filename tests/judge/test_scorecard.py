import re
import subprocess
import sys

from places import CHECKOUT


def test_every_planted_variant_gets_its_due():
    script = CHECKOUT / "benchmarks/scorecard.py"
    done = subprocess.run(
        [sys.executable, script, "--no-ops", "5", "--tries", "4"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert len(re.findall("^ok ", done.stdout, re.MULTILINE)) >= 42
