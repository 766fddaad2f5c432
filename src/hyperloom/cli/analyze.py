"""`hyperloom analyze`: triage alone."""

from pathlib import Path
from typing import Annotated

import typer

from hyperloom.cli.options import Json, LlmModel, LlmResolve, SourceRoots
from hyperloom.errors import InputError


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
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the result as a page.")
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
    if html:
        from hyperloom.report.html import triage_page

        if html.suffix.lower() not in (".html", ".htm"):  # A slip must not overwrite a trace.
            raise InputError(f"--html takes a file name that ends in .html, not {html}")
        try:
            html.write_text(triage_page(result, path.name), "utf-8")
        except OSError as error:
            raise InputError(f"cannot write {html}: {error.strerror}") from None
    print(result.as_json() if as_json else render_triage(result))
