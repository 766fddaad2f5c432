import sys

import pytest
from programs import workload_of

from hyperloom.errors import InputError
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder
from hyperloom.workload.profile import profile_workload

RANK = "import time, triton; time.sleep(600)"


def refusal(project, *command, **settings):
    folder = RunFolder.create(project.root / "runs")
    with pytest.raises(InputError) as raised:
        profile_workload(workload_of(command), Settings(**settings), folder)
    return raised.value


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (["env", "PYTHONPATH=.", sys.executable], "PYTHONPATH was overwritten"),
        (["env", "-u", "HYPERLOOM_PROBE", sys.executable], "HYPERLOOM_PROBE was taken out"),
        ([sys.executable, "-I"], "`python -I`"),
        ([sys.executable, "-uE"], "`python -E`"),
    ],
)
def test_a_child_out_of_the_probes_reach_is_an_error_with_its_cause(project, start, cause):
    parent = f"import subprocess; subprocess.run({[*start, '-c', RANK]})"
    assert cause in str(refusal(project, sys.executable, "-c", parent))


def test_a_workload_with_no_probe_at_all_is_told_apart_from_one_with_no_kernel(project):
    assert "reached no Python process" in str(refusal(project, sys.executable, "-I", "-c", "pass"))
    assert "reached no" not in str(refusal(project, sys.executable, "-c", "pass"))


def test_a_workload_that_does_not_end_is_stopped(project):
    assert "did not end within" in str(refusal(project, "sleep", "600", workload_timeout_s=0.1))


def test_quoted_output_does_not_repeat_a_key(project):
    error = refusal(project, "sh", "-c", 'echo "$@"; false', "sh", "--api-key", "made-up-key")
    assert error.quoted == ["--api-key ***"]
