"""Most workloads here need no torch: they import `setting`, which the patch changes, and print a figure."""

import sys

import pytest
from programs import workload_of

from hyperloom.errors import StoppedError
from hyperloom.judge.validation import Candidate, Validator
from hyperloom.patches.gemm_tables import Table
from hyperloom.records.judging import Variant
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder

HEAD = (
    "import multiprocessing, os, subprocess, sys, threading, time\nfrom setting import patched\n"
    "print('took', 10 - patched)\n"
)


def python(text):
    return sys.executable, "-c", HEAD + text


def candidate(project, name="setting"):
    project.write(f"{name}.py", "patched = 0\n")
    variant = project.variant("= 0", "= 1", file=f"{name}.py")
    return Candidate(variant=variant, kernels=(name,), share=0.5, saved=0.1)


def validate(project, command, *candidates, measured=True, **settings):
    validator = Validator(
        workload_of(command, measured=measured, cwd=project.root),
        Settings(metric=r"took (\d+)", validation_pairs=2, **settings),
        RunFolder.create(project.root / "runs").logs,
    )
    return validator.validate(candidates or [candidate(project)])


def require_withdrawn(validated, decision, cause):
    [verdict] = validated.dropped.values()
    assert verdict.decision == decision and cause in verdict.detail, verdict


def test_a_faster_workload_keeps_its_patch_and_both_commands_get_every_variable(project, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up")
    command = python("assert os.environ['HF_TOKEN'] == 'made-up'")
    validated = validate(project, command, accuracy=command)
    assert not validated.dropped and validated.validation.accurate
    assert (validated.validation.original, validated.validation.patched) == ((10, 10), (9, 9))


def test_a_slower_workload_loses_its_patch(project):
    validated = validate(project, python("print('took', 10 + 10 * patched)"))
    require_withdrawn(validated, "slower", "slower with the patches, at 0.500x")
    assert validated.validation.gain.estimate == pytest.approx(0.5)


@pytest.mark.parametrize("backend", ["gemm", "given"])
def test_rows_that_slow_the_workload_do_not_take_the_other_patches_with_them(project, backend):
    key = "GemmTunableOp_Half_TN,tn_80_64_32_ld_32_32_80"
    diff = Table({"PT_VERSION": "2.13.0"}, {key: "Gemm_Right_1"}).diff_of_row(key)
    variant = Variant(backend=backend, summary="a row", diff=diff, root=project.root)
    row = Candidate(variant=variant, kernels=("row",), share=0.5, saved=0.1)
    command = python("print('took', 10 - patched + 10 * ('PYTORCH_TUNABLEOP_ENABLED' in os.environ))")
    validated = validate(project, command, candidate(project), row)
    assert {name: each.decision for name, each in validated.dropped.items()} == {"row": "slower"}
    assert validated.validation.patched == (9, 9)


@pytest.mark.parametrize(
    ("start", "ending", "cause"),
    [
        ("p = multiprocessing.Process(target=rank); p.start(); p.join()", "1 / 0", "exited with status 1"),
        (
            "p = multiprocessing.Process(target=rank); p.start(); p.join()",
            "os.kill(os.getpid(), 9)",
            "SIGKILL",
        ),
        ("t = threading.Thread(target=rank); t.start(); t.join()", "1 / 0", "ZeroDivisionError in a thread"),
        ("subprocess.run([sys.executable, 'rank.py'])", "raise SystemExit(3)", "exited with status 3"),
        ("os.system(f'{sys.executable} rank.py & wait')", "1 / 0", "raised ZeroDivisionError"),
        ("os.system(f'{sys.executable} rank.py & wait')", "sys.exit(4)", "exited with status 4"),
        ("os.system(f'{sys.executable} rank.py & wait')", "os.kill(os.getpid(), 9)", "died"),
    ],
)
def test_a_process_that_fails_unnoticed_withdraws_the_patch(project, start, ending, cause):
    rank = f"def rank():\n    if patched: {ending}\n"
    project.write("rank.py", f"{HEAD}{rank}rank()")
    require_withdrawn(validate(project, python(rank + start)), "failed", cause)


@pytest.mark.parametrize(
    "text",
    [
        "subprocess.run([sys.executable, '-c', '1 / 0'])",
        "if patched:\n    with multiprocessing.Pool(1) as pool: pool.map(abs, [1])",
        "if patched:\n    p = subprocess.Popen(helper, stdout=-1); p.stdout.readline(); p.kill(); p.wait()",
        "if patched: subprocess.Popen(helper, stdout=-1).stdout.readline()",
        "if patched: os.execvp('true', ['true'])",
    ],
)
def test_a_process_that_always_fails_or_is_stopped_or_left_is_no_fault(project, text):
    helper = "helper = [sys.executable, '-c', 'import time; print(); time.sleep(600)']\n"
    assert not validate(project, python(helper + text)).dropped


def test_a_failure_in_a_later_pair_withdraws_the_patch(project):
    text = "if patched:\n    assert not os.path.exists('ran')\n    open('ran', 'w')"
    require_withdrawn(validate(project, python(text)), "failed", "the workload exited with status 1")


def test_a_workload_that_fails_unpatched_proves_nothing(project):
    require_withdrawn(validate(project, python("1 / 0")), "inconclusive", "even unpatched")


def test_a_workload_without_a_figure_is_only_not_timed(project):
    validated = validate(project, (sys.executable, "-c", "import setting"))
    assert not validated.dropped and "is not timed" in validated.validation.notes[0]


@pytest.mark.parametrize(
    ("accuracy", "decision", "cause"),
    [
        (python("assert not patched"), "wrong", "the accuracy command exited with status 1"),
        (python("if patched and not os.fork(): os._exit(2)\nif patched: os.wait()"), "wrong", "status 2"),
        (python("1 / 0"), "inconclusive", "even unpatched"),
        (("true",), "inconclusive", "never loaded a file of the patch"),
    ],
)
def test_an_accuracy_command_that_does_not_pass_withdraws_the_patch(project, accuracy, decision, cause):
    validated = validate(project, python(""), accuracy=accuracy)
    require_withdrawn(validated, decision, cause)
    assert validated.validation.accurate is False


def test_only_the_patch_that_the_accuracy_command_never_loads_is_withdrawn(project):
    patches = candidate(project), candidate(project, "other")
    validated = validate(project, python("import other"), *patches, accuracy=python(""))
    assert list(validated.dropped) == ["other"] and validated.validation.accurate


def test_a_full_disk_is_not_blamed_on_the_patch(project):
    with pytest.raises(StoppedError, match="full disk"):
        validate(project, python("if patched: os.write(os.open('/dev/full', os.O_WRONLY), b'x')"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [("x = scale(scale(x))", None), ("assert x[0] == 1; x = scale(x)", "fell from 3 to 1")],
)
def test_a_swallowed_error_shows_as_less_work_and_fewer_launches_do_not(project, change, cause):
    project.write("layer.py", "from kernels import scale\ndef layer(x):\n    x = scale(scale(scale(x)))\n")
    variant = project.variant("x = scale(scale(scale(x)))", change, file="layer.py")
    text = """
        import contextlib, layer
        for step in (1, 2, 3):
            with contextlib.suppress(AssertionError):
                layer.layer(torch.ones(8) * step)
    """
    patch = Candidate(variant=variant, kernels=("scale_kernel",), share=0, saved=0)
    validated = validate(project, project.program(text), patch, measured=False)
    if cause:
        require_withdrawn(validated, "failed", cause)
    else:
        assert not validated.dropped
