"""GEAK: `geak` of version 3, or the older `mini`."""

import fnmatch
import functools
import json
import os
import shlex
import sys
from pathlib import Path

from hyperloom.agents.kernel.backends.programs.discovery import Program, installed, probe, require_git
from hyperloom.agents.kernel.backends.programs.workspace import Workspace, drive
from hyperloom.agents.kernel.backends.task.bundle import Generate
from hyperloom.endpoint import Endpoint
from hyperloom.errors import InputError
from hyperloom.settings import Settings

INSTALL = (
    "install version 3 from github.com/AMD-AGI/GEAK with `pip install -e .`, and put its geak on the PATH"
)
MOST_PATCHES = 12
METRIC = "GEAK_RESULT_LATENCY_MS in the test's output; lower is better"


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
    if is_older and "gpt" not in endpoint.model:
        raise InputError(
            f"{found} reaches an OpenAI endpoint only for a model with gpt in its name; see --llm-model"
        )
    return functools.partial(drive, work=functools.partial(_work, program, endpoint, is_older))


def _spelling(program: Program, long: str, short: str) -> str:
    return long if long in program.flags else short


def _work(program: Program, endpoint: Endpoint, is_older: bool, workspace: Workspace) -> None:
    out, config = workspace.scratch / "out", workspace.scratch / "config.yaml"
    out.mkdir()
    model = {"api_key": endpoint.key, "base_url": endpoint.url}
    test = [sys.executable, str(workspace.driver)]
    if is_older:
        settings: dict[str, object] = {
            "model": {**model, "model_class": "amd_llm", "model_name": endpoint.model}
        }
        options: dict[str, object] = {
            "--test-command": shlex.join([*test, "--benchmark"]),
            "--metric": METRIC,
            "--num-parallel": 1,
            "--exit-immediately": True,
            "--patch-output": out,
            _spelling(program, "--output", "-o"): out / "trajectory.json",
        }
    else:
        budget = {"total_s": workspace.seconds, "finalize_grace_s": min(300, workspace.seconds // 10)}
        settings = {
            "model": {**model, "model_class": "litellm", "model_name": f"openai/{endpoint.model}"},
            "run": {"mode": "quick", "budgets": {"quick": budget}},
        }
        options = {
            "--test-command": shlex.join([*test, "--correctness"]),
            "--kernel-path": workspace.kernel,
            "--output": out,
            "--target": "kernel",
        }
    config.write_text(json.dumps(settings))  # JSON is YAML.
    options |= {
        _spelling(program, "--task", "-t"): workspace.task,
        _spelling(program, "--config", "-c"): config,
        "--repo": workspace.tree,
        "--gpu-ids": 0,
        "--yolo": True,
    }
    workspace.run(program.call(options), program.variables)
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
