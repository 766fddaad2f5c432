"""What docs/commands.md promises. These calls must keep working."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import hyperloom


@pytest.fixture(autouse=True)
def inside(project, monkeypatch):
    monkeypatch.chdir(project.root)
    for name, value in (
        ("XDG_CACHE_HOME", "cache"),
        ("CUDA_VISIBLE_DEVICES", ""),
        ("HIP_VISIBLE_DEVICES", "-1"),
    ):
        monkeypatch.setenv(name, value)


def test_a_run_and_a_verification_share_a_runs_folder_and_open_again(project):
    program = project.program("scale(torch.randn(700).cuda())")
    patch = project.write("mine.patch", project.variant("x * factor", "x + factor").diff)
    with ThreadPoolExecutor() as pool:
        verifying = pool.submit(
            hyperloom.verify, patch, program, model=None, source_roots=["."], runs_dir="kept"
        )
        run = hyperloom.run(
            program, model=None, backends=["tune"], budget_s=60, source_roots=["."], runs_dir="kept"
        )
    assert verifying.result().result.decision == "wrong"
    [kernel] = run.result.dispatched
    assert isinstance(run, hyperloom.StoredRun) and isinstance(run.result, hyperloom.Run)
    assert isinstance(kernel, hyperloom.Dispatched) and (run.path / kernel.patch).is_file()
    assert hyperloom.open_run(run.result.id, runs_dir="kept") == hyperloom.open_run(run.path) == run
    assert (run.path / "report.html").is_file()


def test_analyze_returns_records_and_bad_input_raises(project):
    event = '{"ph": "X", "cat": "kernel", "name": "scale_kernel", "pid": 0, "tid": 7, "ts": 0, "dur": 9}'
    triage = hyperloom.analyze(project.write("t.json", f'{{"traceEvents": [{event}]}}'), source_roots=["."])
    assert (
        isinstance(triage, hyperloom.Triage) and triage.kernels[0].source.path == project.root / "kernels.py"
    )
    for call in (lambda: hyperloom.run("python x.py"), lambda: hyperloom.open_run("none"), hyperloom.run):
        with pytest.raises(hyperloom.HyperloomError):
            call()
