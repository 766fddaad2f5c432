"""The options that only `run` has."""

from pathlib import Path
from typing import Annotated

import typer

from hyperloom.cli.running import PRESETS

Model = Annotated[str | None, typer.Option(metavar="NAME", help=f"{PRESETS}; with --framework, a model.")]
FrameworkOption = Annotated[
    str | None,
    typer.Option(
        metavar="sglang|vllm|xdit", help="Run this engine's benchmark on --model. Its flags follow --."
    ),
]
Tp = Annotated[
    int | None,
    typer.Option(metavar="N", min=1, help="The engine's tensor parallelism; xDiT's Ulysses degree."),
]
DummyWeights = Annotated[bool, typer.Option("--dummy-weights", help="The engine loads no checkpoint.")]
Resume = Annotated[str | None, typer.Option(metavar="RUN", help="Go on with a run that stopped.")]
Analysis = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A TraceLens report to take the hot kernels from.")
]
TraceOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A trace to take the hot kernels from.")
]
BackendOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAMES",
        help="Who generates variants, in order: tune, fuse and gemm (the default), agent, forge, geak.",
    ),
]
BudgetOption = Annotated[
    str | None,
    typer.Option(
        metavar="TIME",
        help="For the whole search: 90s, 10m, 1h. Default: 3m for tune, 20m for agent, 1h for a program.",
    ),
]
AgentRounds = Annotated[int | None, typer.Option(metavar="N", help="Of planning and editing. Default: 3.")]
AgentTokens = Annotated[int | None, typer.Option(metavar="N", help="For each kernel. Default: 500000.")]
AgentReplay = Annotated[
    str | None, typer.Option(metavar="RUN", help="Take the agent's replies from a run, and ask no model.")
]
AgentReplies = Annotated[
    Path | None,
    typer.Option(
        metavar="DIR", help="Leave the agent's questions in a folder, and take its replies from there."
    ),
]
GeakHandoff = Annotated[
    str | None,
    typer.Option(metavar="MODEL_PATH", help="Also write a hand-off of this served model for GEAK v4."),
]
