import subprocess
import sys

import pytest

THREE_RUNS = """
import sys
from pathlib import Path
from hyperloom.records.run import Conditions
from hyperloom.runtime.findings import Plan
from hyperloom.settings import Settings
from hyperloom.targets import TARGETS
from hyperloom.workload.process import observe
from hyperloom.workload.workload import Workload

conditions = Conditions(workload="", target=TARGETS[0], measured=False, torch="", triton="")
for number, script in enumerate(sys.argv[1:]):
    workload = Workload(command=("sh", "-c", script), conditions=conditions)
    log = Path(f"{number}.log")
    observe(workload, workload.command, Plan("profile", "skip", TARGETS[0]), log, Settings(pipes_input=True))
    print(log.read_text().strip())
"""


@pytest.mark.parametrize(
    ("feeding", "scripts", "printed"),
    [
        ("(sleep 0.3; seq 100000) | {}", ["head -n 1", "wc -l", "tail -n 1"], ["1", "100000", "100000"]),
        ("seq 3 > in; (read first; {}; read next; echo $next) < in", ["wc -l", "head -n 1"], ["2", "2", "2"]),
        ("yes | {}", ["head -n 1", "head -n 1"], ["y", "y"]),
        ("mkfifo idle; {} <> idle", ["echo unread"], ["unread"]),
    ],
)
def test_each_run_reads_the_input_from_its_start(tmp_path, feeding, scripts, printed):
    command = ["sh", "-c", feeding.format('"$@"'), "sh", sys.executable, "-c", THREE_RUNS, *scripts]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stdout.split() == printed, done.stderr
