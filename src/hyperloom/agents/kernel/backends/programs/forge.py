"""forge: `kernelforge forge-loop`, or `kernel-agents` as it was named before."""

import functools
import os
import re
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
    "run `pip install 'hyperloom-inference-optimizer[forge]'` in an environment of its own, "
    "and link only its kernelforge onto the PATH"
)
ANTHROPIC = ("ANTHROPIC_BASE_URL", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")
CLAUDE = re.compile(r"(^|[/.:_-])claude([/.:_-]|$)", re.IGNORECASE)
EXPERIMENT, RESULTS, STOP_FILE = "hyperloom", "forge_experiments", ".stop"
RESERVE_S = 1800
"""It starts no round in this last part of --max-hours."""
FIRST_ROUND_S = 1830
"""What it reckons for planning, writing and measuring a first edit."""


def prepare(settings: Settings) -> Generate:
    command, variables = _command()
    require_git()
    provider: Options = {"--agent-backend": "claude", "--model": settings.llm_model}
    credentials = {name: os.environ[name] for name in ANTHROPIC if os.environ.get(name)}
    if Endpoint.is_set() or not credentials:
        endpoint = Endpoint.from_environment(settings.llm_model)
        if CLAUDE.search(endpoint.model):
            raise InputError(
                f"forge refuses {endpoint.model} at an OpenAI endpoint; "
                "unset the OPENAI_* variables, and set ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN"
            )
        credentials = {"OPENAI_BASE_URL": endpoint.url, "OPENAI_API_KEY": endpoint.key}
        provider = {**provider, "--agent-backend": "codex", "--agent-fallback-provider": "none"}
    program = probe([*command, "forge-loop"], variables | credentials)
    program.require(["--workspace", "--kernel", "--driver"])
    return functools.partial(drive, work=functools.partial(_work, program, provider))


def _command() -> tuple[list[str], dict[str, str]]:
    if found := installed("kernelforge", "kernel-agents"):
        return [found], _without_our_package()
    checkout = Path(os.environ.get("FORGE_PATH") or os.devnull).absolute()
    for folder in (each for each in (checkout, checkout / "src") if (each / "kernel_agents").is_dir()):
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        return [sys.executable, "-m", "kernel_agents.cli"], {"PYTHONPATH": path}
    raise InputError(f"--backend forge needs the program kernelforge, which is missing; {INSTALL}")


def _without_our_package() -> dict[str, str]:
    """forge imports a package of its own that is named hyperloom too."""
    if not (path := os.environ.get("PYTHONPATH")):
        return {}
    others = [each for each in path.split(os.pathsep) if not Path(each, "hyperloom/runtime").is_dir()]
    return {"PYTHONPATH": os.pathsep.join(others)}


def _work(program: Program, provider: Options, workspace: Workspace) -> None:
    bundle, experiments = workspace.bundle, workspace.scratch / "experiments"
    seconds = workspace.seconds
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
        # Its rounds go by this alone. It refuses less than an hour, so a shorter run needs the stop file.
        "--max-hours": max(1, (seconds + RESERVE_S) / 3600),
        # This bounds only its analysis, which it leaves out if there would be no time for a round.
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
    # It refuses a session during which an untracked file has appeared.
    workspace.ignore(STOP_FILE, RESULTS)
    workspace.run(program.call(options), program.variables, stop_file=STOP_FILE)
    if seconds < FIRST_ROUND_S:
        workspace.notes.append(
            f"It had {seconds} s, and reckons {FIRST_ROUND_S} s for a round; give it a larger --budget."
        )
    commits = [
        workspace.field(workspace.tree / RESULTS / "best_result.json", "commit_hash"),
        workspace.field(experiments / f"{EXPERIMENT}.json", "checkpoint", "best_commit"),
    ]
    for commit in dict.fromkeys(filter(None, commits)):
        workspace.take_commit(commit)
