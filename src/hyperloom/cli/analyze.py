"""`hyperloom analyze`: triage alone."""

from pathlib import Path
from typing import Annotated

import typer

from hyperloom.cli.options import Json, LlmModel, LlmResolve, SourceRoots


def analyze(
    path: Annotated[
        Path, typer.Argument(metavar="INPUT", help="A report, a trace, or a folder of ranks' traces.")
    ],
    trace: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The trace behind the report INPUT, to show what it leaves out."),
    ] = None,
    capture: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Graph-capture traces, if they do not lie beside the trace."),
    ] = None,
    source_roots: SourceRoots = None,
    llm_resolve: LlmResolve = False,
    llm_model: LlmModel = None,
    as_json: Json = False,
) -> None:
    """Name each kernel's source, or the reason why it has none."""
    from hyperloom.agents.kernel.intake import read_inputs, read_profile
    from hyperloom.agents.kernel.sources import triage
    from hyperloom.configuration import load_settings
    from hyperloom.report.triage import render_triage

    settings = load_settings(
        source_roots=source_roots or None, llm_resolve=llm_resolve or None, llm_model=llm_model
    )
    profile = read_inputs(path, trace, capture) if trace else read_profile(path, capture)
    result = triage(profile, settings)
    print(result.model_dump_json(indent=2, ensure_ascii=True) if as_json else render_triage(result))
