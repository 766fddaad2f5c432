"""GEAK: `geak` of version 3, or the older `mini`."""

import fnmatch
import functools
import json
import os
import re
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from hyperloom.agents.kernel.backends.programs.discovery import (
    Options,
    Program,
    installed,
    probe,
    require_git,
)
from hyperloom.agents.kernel.backends.programs.workspace import Workspace, drive
from hyperloom.agents.kernel.backends.task.bundle import Generate
from hyperloom.endpoint import Endpoint
from hyperloom.errors import InputError
from hyperloom.settings import Settings
from hyperloom.text import shorten

INSTALL = (
    "install version 3 from github.com/AMD-AGI/GEAK with `pip install -e .`, and put its geak on the PATH"
)
MOST_PATCHES = 12
METRIC = "GEAK_RESULT_LATENCY_MS in the test's output; lower is better"
TIMED_OUT = 124
SWALLOWED = re.compile(r"^\S*\s*ERROR\W+Error running agent: (.*)", re.MULTILINE)
"""`mini` logs what ended it, and exits with 0."""
MINI_MODEL = """
from minisweagent.models.amd_base import AmdLlmModelConfig
from minisweagent.models.amd_openai import AmdOpenAIModel


class Model(AmdOpenAIModel):
    def __init__(self, **settings):
        super().__init__(AmdLlmModelConfig(**settings))
        bearer = {"Authorization": f"Bearer {self.config.api_key}"}
        self.client = self.client.with_options(default_headers=bearer)
"""
"""Its own model class sends the key only in a header of AMD's gateway, and only for a name with gpt in it."""


def prepare(settings: Settings) -> Generate:
    if not (found := installed("geak", "mini")):
        raise InputError(f"--backend geak needs the program geak or mini, which is missing; {INSTALL}")
    require_git()
    endpoint = Endpoint.from_environment(settings.llm_model)
    program = probe([found], {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": endpoint.key})
    is_older = "--patch-output" in program.flags and "--kernel-path" not in program.flags
    # Without its config it would talk to AMD's endpoint, and without a test command an agent would write one.
    needed = ["--repo", "--test-command", "--yolo"]
    program.require(needed if is_older else [*needed, "--output"])
    for names in (("--task", "-t"), ("--config", "-c")):
        program.require([_spelling(program, *names)])
    run = functools.partial(_run_mini if is_older else _run_v3, program, endpoint)
    return functools.partial(drive, work=functools.partial(_work, run))


def _spelling(program: Program, long: str, short: str) -> str:
    return long if long in program.flags else short


def _run_mini(program: Program, endpoint: Endpoint, workspace: Workspace, out: Path) -> None:
    settings = {
        "model": _model(endpoint, "hyperloom_model.Model", endpoint.model),
        "tools": {"profiling": False},  # That tool installs system packages.
    }
    # Not --exit-immediately, on which it crashes. --yolo implies it.
    options = {
        "--test-command": _test(workspace, "--benchmark"),
        "--metric": METRIC,
        "--patch-output": out,
        _spelling(program, "--output", "-o"): out / "trajectory.json",
    }
    workspace.ignore(".optimization_strategies.md")
    (modules := workspace.scratch / "modules").mkdir()
    (modules / "hyperloom_model.py").write_text(MINI_MODEL)
    path = os.pathsep.join(filter(None, [str(modules), program.variables.get("PYTHONPATH")]))
    variables = {**program.variables, "PYTHONPATH": path}
    log = workspace.run(_command(program, workspace, settings, options), variables)
    if swallowed := SWALLOWED.search(log.read_text()):
        workspace.fault = f"it failed: {shorten(swallowed[1].strip(), 300)}"


def _run_v3(program: Program, endpoint: Endpoint, workspace: Workspace, out: Path) -> None:
    seconds, model = workspace.seconds, f"openai/{endpoint.model}"
    # This replaces its geak.yaml, so it must be whole. The proportions are those of AMD's own config.
    budget = {
        "total_s": seconds,
        "preprocess_soft_cap_s": min(900, seconds / 4),
        "preprocess_hard_cap_fraction": 0.5,
        "finalize_grace_s": min(300, seconds / 10),
    }
    settings = {
        "model": _model(endpoint, "litellm", model),
        "env": {"timeout": 3600},
        "run": {
            "mode": "quick",
            "budgets": {"quick": budget},
            "presets": {"quick": {"orchestrator": {"max_rounds": 2}}},
        },
    }
    options = {
        # If it does not take the driver as its harness, it splits this into a check and a timing.
        "--test-command": f"{_test(workspace, '--correctness')} && {_test(workspace, '--benchmark')}",
        "--kernel-path": workspace.kernel,
        "--output": out,
        "--target": "kernel",
        # Without these two, a model chooses them from the task's text.
        "--mode": "quick",
        "--model": model,
        "--total-budget-s": seconds,  # Later revisions read no budget from the config.
        "--debug": True,  # Or it deletes its patch files.
    }
    workspace.run(_command(program, workspace, settings, options), program.variables, out_of_time=[TIMED_OUT])


def _model(endpoint: Endpoint, client: str, name: str) -> dict[str, str]:
    return {"model_class": client, "model_name": name, "api_key": endpoint.key, "base_url": endpoint.url}


def _test(workspace: Workspace, flag: str) -> str:
    return shlex.join([sys.executable, str(workspace.driver), flag])


def _command(program: Program, workspace: Workspace, settings: object, options: Options) -> list[str]:
    config = workspace.scratch / "config.yaml"
    config.write_text(json.dumps(settings))  # JSON is YAML.
    return program.call(
        {
            **options,
            _spelling(program, "--task", "-t"): workspace.task,
            _spelling(program, "--config", "-c"): config,
            "--repo": workspace.tree,
            "--num-parallel": 1,
            "--gpu-ids": 0,
            "--yolo": True,
        }
    )


def _work(run: Callable[[Workspace, Path], None], workspace: Workspace) -> None:
    out = workspace.scratch / "out"
    out.mkdir()
    run(workspace, out)
    patches = _patches(workspace, out)
    for patch in patches[:MOST_PATCHES]:
        workspace.take_patch(patch)
    if left := len(patches[MOST_PATCHES:]):
        workspace.notes.append(
            f"Its {left} oldest patch files were judged only if it showed them to the driver."
        )


def _patches(workspace: Workspace, out: Path) -> list[Path]:
    """Those that it calls its best, and then the rest from the newest. A cut-off run names none."""
    named, saved = [workspace.field(out / "final_report.json", "best_patch")], list[Path]()
    for folder, inner, files in os.walk(out):
        inner[:] = [name for name in inner if name != "worktrees"]
        if best := workspace.field(Path(folder, "best_results.json"), "best_patch_file"):
            named.append(str(Path(folder, best)))
        saved += [path for name in fnmatch.filter(files, "*.patch") if (path := Path(folder, name)).is_file()]
    own = [
        path for name in named if name and (path := (out / name).resolve()).is_relative_to(workspace.scratch)
    ]
    return list(dict.fromkeys([*own, *sorted(saved, key=lambda each: -each.stat().st_mtime_ns)]))
