"""forge: `kernelforge forge-loop`, or `kernel-agents` as it was named before."""

import functools
import math
import os
import sys
from pathlib import Path

from hyperloom.agents.kernel.backends.programs.discovery import (
    Options,
    Program,
    installed,
    probe,
    require_git,
)
from hyperloom.agents.kernel.backends.programs.handoff import gpu_type
from hyperloom.agents.kernel.backends.programs.workspace import Workspace, drive
from hyperloom.agents.kernel.backends.task.bundle import Generate
from hyperloom.endpoint import Endpoint
from hyperloom.errors import InputError
from hyperloom.settings import Settings

INSTALL = (
    "it comes with AMD's Hyperloom (github.com/AMD-AGI/Hyperloom); "
    "install that in an environment of its own, and put its kernelforge on the PATH"
)
ANTHROPIC = ("ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")
EXPERIMENT = "hyperloom"


def prepare(settings: Settings) -> Generate:
    command, variables = _command()
    require_git()
    provider: Options = {"--agent-backend": "claude", "--model": settings.llm_model}
    credentials = {name: os.environ[name] for name in ANTHROPIC if os.environ.get(name)}
    if Endpoint.is_set() or not credentials:
        endpoint = Endpoint.from_environment(settings.llm_model)
        credentials = {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": endpoint.key}
        provider = {**provider, "--agent-backend": "codex", "--agent-fallback-provider": "none"}
    program = probe([*command, "forge-loop"], variables | credentials)
    program.require(["--workspace", "--kernel", "--driver"])
    return functools.partial(drive, work=functools.partial(_work, program, provider))


def _command() -> tuple[list[str], dict[str, str]]:
    if found := installed("kernelforge", "kernel-agents"):
        return [found], {}
    checkout = Path(os.environ.get("FORGE_PATH") or os.devnull).absolute()
    for folder in (each for each in (checkout, checkout / "src") if (each / "kernel_agents").is_dir()):
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        return [sys.executable, "-m", "kernel_agents.cli"], {"PYTHONPATH": path}
    raise InputError(f"--backend forge needs the program kernelforge, which is missing; {INSTALL}")


def _work(program: Program, provider: Options, workspace: Workspace) -> None:
    bundle, experiments = workspace.bundle, workspace.scratch / "experiments"
    language = {"hip_cpp": "hip", "flydsl": "flydsl"}.get(bundle.kernels[0].kind, "triton")
    options = {
        "--workspace": workspace.tree,
        "--kernel": workspace.kernel,
        "--driver": workspace.driver,
        "--program-md-file": workspace.task,
        "--source-files": ",".join(str(workspace.tree / name) for name in workspace.files),
        "--target-functions": ",".join(sorted(bundle.sources.kernels | bundle.sources.entries)),
        "--kernel-backend": language,
        "--fellow": None if "--kernel-backend" in program.flags else f"{language}-fellow",
        "--framework": "standalone",
        "--gpu-target": bundle.task.target.arch,
        "--gpu-type": gpu_type(bundle.task.target),
        # It refuses less than an hour, so the deadline is what counts.
        "--max-hours": math.ceil(workspace.seconds / 3600),
        "--deadline-unix": workspace.deadline,
        "--git-branch": "forge/hyperloom",
        "--experiments-dir": experiments,
        "--experiment-id": EXPERIMENT,
        "--result-json": workspace.scratch / "result.json",
        "--no-prepare-task": True,
        "--no-experience-kb": True,
        "--lanes": 1,
        **provider,
    }
    workspace.run(program.call(options), program.variables)
    commits = [
        workspace.field(workspace.tree / "forge_experiments/best_result.json", "commit_hash"),
        workspace.field(experiments / f"{EXPERIMENT}.json", "checkpoint", "commit_hash"),
    ]
    for commit in dict.fromkeys(filter(None, commits)):
        workspace.take_commit(commit)
