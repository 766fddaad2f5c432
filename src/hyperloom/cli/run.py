"""`hyperloom run`: from a workload to patches."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hyperloom.cli import running
from hyperloom.cli.options import Json, LlmModel, LlmResolve, RunsDir, SourceRoots, open_run
from hyperloom.errors import HyperloomError, InputError

if TYPE_CHECKING:
    from hyperloom.records.run import Run
    from hyperloom.store.run_folder import RunFolder


def run(
    context: typer.Context,
    command: running.Command = None,
    model: running.Model = None,
    framework: Annotated[
        str | None,
        typer.Option(
            metavar="sglang|vllm", help="Run this engine's benchmark on --model. Its flags follow --."
        ),
    ] = None,
    tp: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The engine's tensor parallelism.")
    ] = None,
    dummy_weights: Annotated[
        bool, typer.Option("--dummy-weights", help="The engine loads no checkpoint.")
    ] = False,
    resume: Annotated[str | None, typer.Option(metavar="RUN", help="Go on with a run that stopped.")] = None,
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
    ray: running.Ray = None,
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
    from hyperloom.orchestrator.request import Request
    from hyperloom.workload.engines import Serving

    if resume is not None:
        return _conclude(_resumed(context, open_run(resume, runs_dir), as_json))
    if framework is None and (tp or dummy_weights):
        raise InputError("--tp and --dummy-weights need --framework")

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
        ray=ray,
        backends=None if backend is None else backend.split(","),
        budget_s=None if budget is None else running.seconds(budget),
        agent_rounds=agent_rounds,
        agent_tokens=agent_tokens,
        agent_replay=None if agent_replay is None else open_run(agent_replay, runs_dir).path,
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
    _conclude(running.carry_out(request, settings, as_json))


def _resumed(context: typer.Context, folder: "RunFolder", as_json: bool) -> "Run":
    from hyperloom.orchestrator.optimise import resume

    given = {
        name
        for name, value in context.params.items()
        if value is not None and value is not False and value not in ((), [])
    }
    if given - {"resume", "runs_dir", "as_json"}:
        raise InputError(
            "--resume goes on with the run's own workload and options; it takes only --runs-dir and --json"
        )
    with running.showing_progress() as progress:
        finished = resume(folder, progress)
    return running.show(finished, folder, as_json)


def _conclude(finished: "Run") -> None:
    if finished.has_failed:
        raise HyperloomError("every dispatched kernel failed")
