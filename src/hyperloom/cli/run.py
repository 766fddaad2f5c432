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
    backend: Annotated[str, typer.Option(metavar="NAMES", help="Who generates variants.")] = "tune",
    budget: Annotated[str, typer.Option(metavar="TIME", help="For the whole search: 90s, 10m, 1h.")] = "3m",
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
        source_roots=tuple(source_roots or ()),
        llm_resolve=llm_resolve,
        llm_model=llm_model,
        runs_dir=runs_dir,
        python=python,
        backends=tuple(dict.fromkeys(name.strip().lower() for name in backend.split(","))),
        budget_s=running.seconds(budget),
    )
    request = Request(command=tuple(command or ()), model=model, analysis=analysis, trace=trace)
    if running.carry_out(request, settings, as_json).has_failed:
        raise HyperloomError("every dispatched kernel failed")
