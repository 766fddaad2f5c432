"""`hyperloom replay`: today's triage over earlier runs."""

from pathlib import Path
from typing import Annotated

import typer

from hyperloom.cli.options import Json, LlmModel, LlmResolve, SourceRoots


def replay(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Runs, AMD Hyperloom sessions, reports, or folders of them."),
    ],
    source_roots: SourceRoots = None,
    llm_resolve: LlmResolve = False,
    llm_model: LlmModel = None,
    as_json: Json = False,
) -> None:
    """Triage earlier runs again, and show each verdict that changed."""
    from hyperloom.agents.kernel.replay import replay as replay_runs
    from hyperloom.configuration import load_settings
    from hyperloom.report.replay import render_replay

    settings = load_settings(source_roots=source_roots, llm_resolve=llm_resolve, llm_model=llm_model)
    result = replay_runs(paths, settings)
    print(result.as_json() if as_json else render_replay(result))
