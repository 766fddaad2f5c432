import subprocess
import sys

import pytest

from hyperloom.workload.logs import last_output

PROGRAM = """
    import json, os, sys, traceback

    def step(text):
        return {failing}

    print("loading weights", flush=True)
    {call}
"""
AS_A_RANK = (
    "sys.excepthook = lambda *e: print(*(f'[rank1]: {line}' for line in "
    "''.join(traceback.format_exception(*e)).splitlines()), *['shutting down'] * 30, sep='\\n'); step('x')"
)


@pytest.mark.parametrize(
    ("failing", "call", "said"),
    [
        ("json.loads(text)", "step('x')", "JSONDecodeError: Expecting value"),
        ("json.loads(text)", AS_A_RANK, "JSONDecodeError: Expecting value"),
        ("os.abort()", "step('x')", "Fatal Python error: Aborted"),
        ("step(text)", "step('x')", "RecursionError"),
    ],
)
def test_a_crash_shows_the_users_failing_line(project, failing, call, said):
    script, log = project.write("main.py", PROGRAM.format(failing=failing, call=call)), project.root / "log"
    with log.open("wb") as output:
        subprocess.run([sys.executable, "-X", "faulthandler", script], stdout=output, stderr=output)
    lines = last_output(log)
    place = lines.index(f"    return {failing}")
    assert lines[place - 1].startswith(f'  File "{script}", line 5')
    assert any(said in line for line in lines) and len(lines) < 20
    assert not any("Traceback" in line or "<module>" in line for line in lines)
