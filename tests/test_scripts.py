import os
import shutil
import subprocess

import pytest
from places import CHECKOUT

PYTHON = """#!/bin/sh
case $* in
"-m venv .venv") mkdir -p .venv/bin && for name in python pip hyperloom; do cp "$0" .venv/bin/$name; done ;;
"-m pip "*) echo "$*" | sed 's/.*--no-compile //' >> asked; echo Collecting; [ ! -e broken ] ;;
esac
"""


@pytest.fixture
def installs(tmp_path):
    """Runs a script of a new checkout, whose Python only notes what pip is asked for."""
    shutil.copytree(CHECKOUT / "scripts", tmp_path / "scripts")
    (tmp_path / "pyproject.toml").touch()
    (tmp_path / "python").write_text(PYTHON)
    (tmp_path / "python").chmod(0o755)

    def run(command, status=0):
        (tmp_path / "asked").write_text("")
        variables = {"PATH": os.environ["PATH"], "PYTHON": str(tmp_path / "python")}
        done = subprocess.run(command.split(), cwd=tmp_path, env=variables, capture_output=True, text=True)
        asked = (tmp_path / "asked").read_text().strip()
        assert (done.returncode, done.stdout, "Collecting" in done.stderr) == (status, "", bool(asked))
        return asked

    return run


@pytest.mark.parametrize(
    ("command", "asked"),
    [
        ("scripts/hyperloom analyze trace.json", "--editable ."),
        ("scripts/hyperloom run --help", "--editable ."),
        ("scripts/hyperloom run --python /opt/python --ray auto", "--editable .[ray]"),
        ("scripts/hyperloom run -- python a.py --ray --help", "numpy torch==2.13.0 triton --editable ."),
        ("scripts/hyperloom mcp", "numpy torch==2.13.0 triton --editable .[mcp]"),
        ("scripts/setup", "numpy torch==2.13.0 triton --editable .[mcp,ray,dev]"),
    ],
)
def test_a_command_installs_only_what_it_needs_and_only_once(installs, command, asked):
    assert installs(command) == asked
    assert installs(command) == ""


def test_parts_add_up_and_are_installed_again_after_a_change_or_a_failure(installs, tmp_path):
    assert "torch" in installs("scripts/hyperloom doctor")
    assert installs("scripts/setup") == "--editable .[mcp,ray,dev]"
    (tmp_path / "pyproject.toml").write_text("# changed")
    (tmp_path / "broken").touch()
    assert installs("scripts/setup core", status=1) == "--editable ."
    (tmp_path / "broken").unlink()
    assert installs("scripts/setup core") == "--editable ."
    assert installs("scripts/setup tests", status=2) == ""
