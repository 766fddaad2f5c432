"""`hyperloom run`: from a workload to patches."""

from pathlib import Path
from typing import Annotated

import typer

from hyperloom.cli import running
from hyperloom.cli.options import Json, LlmModel, LlmResolve, RunsDir, SourceRoots, open_run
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
        str | None,
        typer.Option(
            metavar="NAMES", help="Who generates variants, in order: tune (the default), agent, forge, geak."
        ),
    ] = None,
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
    pairs: running.Pairs = None,
    metric: running.Metric = None,
    accuracy: running.Accuracy = None,
    runs_dir: RunsDir = None,
    source_roots: SourceRoots = None,
    llm_resolve: LlmResolve = False,
    llm_model: LlmModel = None,
    agent_rounds: Annotated[
        int | None, typer.Option(metavar="N", help="Of planning and editing. Default: 3.")
    ] = None,
    agent_tokens: Annotated[
        int | None, typer.Option(metavar="N", help="For each kernel. Default: 500000.")
    ] = None,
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

    settings = running.settings_from(
        target,
        noise_floor,
        pairs,
        metric,
        accuracy,
        source_roots=source_roots or None,
        llm_resolve=llm_resolve or None,
        llm_model=llm_model,
        runs_dir=runs_dir,
        python=python,
        backends=None if backend is None else backend.split(","),
        budget_s=None if budget is None else running.seconds(budget),
        agent_rounds=agent_rounds,
        agent_tokens=agent_tokens,
        agent_replay=None if agent_replay is None else open_run(agent_replay, runs_dir).path,
        geak_handoff=geak_handoff,
    )
    request = Request(command=tuple(command or ()), model=model, analysis=analysis, trace=trace)
    if running.carry_out(request, settings, as_json).has_failed:
        raise HyperloomError("every dispatched kernel failed")
