"""`hyperloom run`: from a workload to patches."""

from pathlib import Path
from typing import Annotated

import typer

from hyperloom.cli import running
from hyperloom.cli.options import Json, LlmModel, LlmResolve, RunsDir, SourceRoots
from hyperloom.errors import HyperloomError


def run(
    command: running.Command = None,
    model: running.Model = None,
    analysis: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TraceLens report to take the hot kernels from.")
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A trace to take the hot kernels from.")
    ] = None,
    backend: Annotated[
        str, typer.Option(metavar="NAMES", help="Who generates variants, in order: tune,agent,forge,geak.")
    ] = "tune",
    budget: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="For the whole search: 90s, 10m, 1h. Default: 3m for tune, 20m for agent, 1h for a program.",
        ),
    ] = None,
    target: running.Target = None,
    python: running.Python = None,
    noise_floor: running.NoiseFloor = None,
    pairs: running.Pairs = 3,
    metric: running.Metric = None,
    accuracy: running.Accuracy = None,
    runs_dir: RunsDir = Path("runs"),
    source_roots: SourceRoots = None,
    llm_resolve: LlmResolve = False,
    llm_model: LlmModel = None,
    agent_rounds: Annotated[
        int, typer.Option(metavar="N", min=1, max=100, help="Of planning and editing.")
    ] = 3,
    agent_tokens: Annotated[int, typer.Option(metavar="N", min=1, help="The most for one kernel.")] = 500_000,
    agent_replay: Annotated[
        str | None, typer.Option(metavar="RUN", help="Take the agent's replies from a run, and ask no model.")
    ] = None,
    geak_handoff: Annotated[
        str | None,
        typer.Option(metavar="MODEL_PATH", help="Also write a hand-off of this served model for GEAK v4."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Find a workload's hot kernels, tune them, and keep the patches that prove faster."""
    from hyperloom.orchestrator.optimise import Request
    from hyperloom.store.run_folder import RunFolder

    settings = running.settings_from(
        target,
        noise_floor,
        pairs,
        metric,
        accuracy,
        source_roots=tuple(source_roots or ()),
        llm_resolve=llm_resolve,
        llm_model=llm_model,
        runs_dir=runs_dir,
        python=python,
        backends=tuple(dict.fromkeys(name.strip().lower() for name in backend.split(","))),
        budget_s=None if budget is None else running.seconds(budget),
        agent_rounds=agent_rounds,
        agent_tokens=agent_tokens,
        agent_replay=None if agent_replay is None else RunFolder.open(agent_replay, runs_dir).path,
        geak_handoff=geak_handoff,
    )
    request = Request(command=tuple(command or ()), model=model, analysis=analysis, trace=trace)
    if running.carry_out(request, settings, as_json).has_failed:
        raise HyperloomError("every dispatched kernel failed")
