import json
import os
import subprocess
import sys

from places import WORKLOADS


def test_narrow_floats_agree_with_torch_and_the_guard_can_tell():
    script = WORKLOADS / "narrow_floats.py"
    variables = {**os.environ, "TRITON_INTERPRET": "1"}
    found = json.loads(subprocess.check_output([sys.executable, script], env=variables))
    assert len(found["errors"]) == 18
    assert {name: error for name, error in found["errors"].items() if not error < 1e-6} == {}
    assert "computes bf16 wrongly" in found["fault_before"]
    assert found["fault_after"] is None


def test_tensor_descriptors_pass_the_watch_on_loads_and_stores():
    variables = {**os.environ, "TRITON_INTERPRET": "1"}
    assert subprocess.run([sys.executable, WORKLOADS / "descriptors.py"], env=variables).returncode == 0


def test_the_shortcuts_change_no_result_and_no_refusal():
    command, variables = [sys.executable, WORKLOADS / "shortcuts.py"], {**os.environ, "TRITON_INTERPRET": "1"}
    quick, slow = (
        json.loads(subprocess.check_output([*command, how], env=variables)) for how in ("with", "without")
    )
    assert quick == slow
    assert [isinstance(each, list) for each in quick] == [True, True, False, False, False, False] * 2
