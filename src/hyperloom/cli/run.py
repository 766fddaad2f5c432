"""`hyperloom run`: from a workload to patches."""

from typing import TYPE_CHECKING

import typer

from hyperloom.cli import run_options as own
from hyperloom.cli import running
from hyperloom.cli.options import Json, LlmModel, LlmResolve, RunsDir, SourceRoots, open_run
from hyperloom.errors import InputError

if TYPE_CHECKING:
    from hyperloom.records.run import Run
    from hyperloom.store.run_folder import RunFolder


def run(
    context: typer.Context,
    command: running.Command = None,
    model: own.Model = None,
    framework: own.FrameworkOption = None,
    tp: own.Tp = None,
    dummy_weights: own.DummyWeights = False,
    resume: own.Resume = None,
    analysis: own.Analysis = None,
    trace: own.TraceOption = None,
    backend: own.BackendOption = None,
    budget: own.BudgetOption = None,
    target: running.TargetOption = None,
    python: running.Python = None,
    noise_floor: running.NoiseFloor = None,
    pairs: running.Pairs = None,
    metric: running.Metric = None,
    accuracy: running.Accuracy = None,
    ray: running.Ray = None,
    runs_dir: RunsDir = None,
    source_roots: SourceRoots = None,
    llm_resolve: LlmResolve = False,
    llm_model: LlmModel = None,
    agent_rounds: own.AgentRounds = None,
    agent_tokens: own.AgentTokens = None,
    agent_replay: own.AgentReplay = None,
    agent_replies: own.AgentReplies = None,
    geak_handoff: own.GeakHandoff = None,
    as_json: Json = False,
) -> None:
    """Find a workload's hot kernels, tune them, and keep the patches that prove faster."""
    from hyperloom.orchestrator.request import Request
    from hyperloom.workload.engines import Serving

    if resume is not None:
        return running.conclude(_resumed(context, open_run(resume, runs_dir), as_json))
    if framework is None and (tp or dummy_weights):
        raise InputError("--tp and --dummy-weights need --framework")

    settings = running.settings_from(
        target,
        noise_floor,
        pairs,
        metric,
        accuracy,
        source_roots=source_roots,
        llm_resolve=llm_resolve,
        llm_model=llm_model,
        runs_dir=runs_dir,
        python=python,
        ray=ray,
        backends=None if backend is None else backend.split(","),
        budget_s=None if budget is None else running.seconds(budget),
        agent_rounds=agent_rounds,
        agent_tokens=agent_tokens,
        agent_replay=None if agent_replay is None else open_run(agent_replay, runs_dir).path,
        agent_replies=agent_replies,
        geak_handoff=geak_handoff,
    )
    serving = (
        None
        if framework is None
        else Serving(framework=framework, tp=tp or 1, has_dummy_weights=dummy_weights)
    )
    request = Request(
        command=tuple(command or ()), model=model, serving=serving, analysis=analysis, trace=trace
    )
    running.conclude(running.carry_out(request, settings, as_json))


def _resumed(context: typer.Context, folder: "RunFolder", as_json: bool) -> "Run":
    from hyperloom.commands.run import resume
    from hyperloom.configuration import is_given

    given = {name for name, value in context.params.items() if is_given(value)}
    if given - {"resume", "runs_dir", "as_json"}:
        raise InputError(
            "--resume goes on with the run's own workload and options; it takes only --runs-dir and --json"
        )
    with running.showing_progress() as progress:
        finished = resume(folder, progress)
    return running.show(finished, folder, as_json)
