"""`report`, `doctor`, completion, and where settings come from."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from hyperloom.configuration import load_settings
from hyperloom.errors import InputError


def test_report_lists_every_run_and_says_why_one_cannot_be_opened(store, hyperloom):
    assert "no run under runs" in hyperloom("report").stdout
    store("a"), store("b", schema_version=2)
    first, second = json.loads(hyperloom("report", "--json").stdout)["runs"]
    assert (first["id"], first["patches"], first["problem"]) == ("a", 1, None)
    assert "newer Hyperloom" in second["problem"] and "newer Hyperloom" in hyperloom("report").stdout
    assert hyperloom("report", "b").returncode == 2


def test_report_compares_two_runs(store, hyperloom):
    store("a"), store("b", speedup=2.0), store("c", kept="other")
    [kernel] = json.loads(hyperloom("report", "a", "b", "--json").stdout)["kernels"]
    assert [kernel[each]["interval"]["estimate"] for each in ("first", "second")] == [1.5, 2.0]
    assert hyperloom("report", "a", "c").stdout.count("not seen") == 2
    assert hyperloom("report", "a", "b", "c").returncode == 2


def test_names_stay_text_in_the_terminal_and_in_markdown_that_fits_a_pull_request(store, hyperloom):
    name = "<b>*a*</b> [red]|@team\x1b[2J"
    folder = store("a", *(f"kernel_{number}" for number in range(5000)), kept=name)
    shown = hyperloom("report", "a").stdout
    assert "<b>*a*</b> [red]|@team\\x1b[2J" in shown and "\x1b" not in shown
    text = (folder / "report.md").read_text()
    page = MarkdownIt().enable("table").render(text)
    assert len(text) < 65_536 and "4,991 colder kernels" in text
    assert "<b>" not in page and "<em>" not in page and "<td>&lt;b&gt;*a*&lt;/b&gt; [red]|@team" in page


def test_a_pruned_run_still_opens(store, hyperloom):
    folder = store("a")
    assert hyperloom("report", "--prune").returncode == 2
    assert "0.3 MB" in hyperloom("report", "a", "--prune").stdout and not list(folder.rglob("*.bin"))
    assert hyperloom("report", "a").returncode == 0


def test_the_self_test_tries_the_judge_and_says_what_it_could_not_try(project):
    done = project.hyperloom("doctor", "--self-test")
    assert done.returncode == 0 and "GPU: none, so nothing was timed" in done.stdout, done.stderr
    assert "| The judge refuses a wrong variant | passed | wrong |" in done.stdout
    assert "| The judge passes a right variant | passed | unmeasured |" in done.stdout


def test_doctor_gives_a_fix_for_what_is_missing_and_sends_nothing(hyperloom, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://me:hunter2@127.0.0.1:9/v1")
    done = hyperloom("doctor", "--json", "--python", "nowhere/python", "--source-root", ".")
    checks = {each["name"]: each for each in json.loads(done.stdout)["checks"]}
    assert (
        not checks["torch and Triton"]["is_ready"]
        and "nowhere/python" in checks["torch and Triton"]["detail"]
    )
    assert checks["Source roots"]["is_ready"] and checks["Backend tune"]["is_ready"]
    assert "was not tried" in checks["Backend agent"]["detail"] and "hunter2" not in done.stdout


def test_the_shell_completes_commands():
    variables = {"_HYPERLOOM_COMPLETE": "complete_bash", "COMP_WORDS": "hyperloom re", "COMP_CWORD": "1"}
    output = subprocess.check_output(
        [sys.executable, "-m", "hyperloom"], env=os.environ | variables, text=True
    )
    assert sorted(output.split()) == ["replay", "report", "revert"]


def test_flags_beat_the_environment_which_beats_the_file(monkeypatch, tmp_path):
    (tmp_path / "team").mkdir()
    text = "noise_floor = 0.05\nmax_kernels = 3\nagent_rounds = 9\nsource_roots = ['sglang']\n"
    (tmp_path / "team/h.toml").write_text(text.replace("\n", "\r\n"), "utf-8-sig")
    monkeypatch.setenv("HYPERLOOM_CONFIG", "team/h.toml")
    monkeypatch.setenv("HYPERLOOM_MAX_KERNELS", "4")
    monkeypatch.setenv("HYPERLOOM_NOISE_FLOOR", "0.04")
    monkeypatch.setenv("HYPERLOOM_BACKENDS", "Tune, agent")
    found = load_settings(noise_floor=0.03, agent_rounds=None)
    assert (found.noise_floor, found.max_kernels, found.agent_rounds, found.min_share) == (0.03, 4, 9, 0.005)
    assert (found.source_roots, found.backends) == ((Path("team/sglang"),), ("tune", "agent"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("noise_flor = 0.1", "noise_flor, which is no setting; did you mean noise_floor?"),
        ("noise_floor = 2", "hyperloom.toml: noise_floor: Input should be less than 1"),
        ("noise_floor =", "cannot read hyperloom.toml"),
        ("[[builds]]\ncomand = 'make'", "did you mean command?"),
        ("[[builds]]\ncommand = 'make'\nlibraries = ['../x.so']", "builds.0.libraries"),
        ('runs_dir = "a\\u0000b"', "null character"),
        ("builds = 3", "hyperloom.toml: builds"),
    ],
)
def test_a_bad_setting_is_named(text, message):
    Path("hyperloom.toml").write_text(text)
    with pytest.raises(InputError) as raised:
        load_settings()
    assert message in str(raised.value)


def test_a_misspelt_variable_is_named(monkeypatch, hyperloom):
    monkeypatch.setenv("HYPERLOOM_RUN_DIR", "x")
    done = hyperloom("report")
    assert done.returncode == 2 and "did you mean HYPERLOOM_RUNS_DIR?" in done.stderr
