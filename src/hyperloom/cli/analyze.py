"""`hyperloom analyze`: triage and a plan."""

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
    tuner_inputs: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the inputs of TunableOp and of AITER's tuners here."),
    ] = None,
    target: Annotated[
        str | None, typer.Option(metavar="GPU", help="The GPU that ran it, if the input does not say.")
    ] = None,
    source_roots: SourceRoots = None,
    llm_resolve: LlmResolve = False,
    llm_model: LlmModel = None,
    as_json: Json = False,
) -> None:
    """Rank where time can be saved, and name each kernel's source."""
    from hyperloom.commands.analyze import analysed
    from hyperloom.configuration import load_settings
    from hyperloom.report.triage import render_triage

    settings = load_settings(source_roots=source_roots, llm_resolve=llm_resolve, llm_model=llm_model)
    result = analysed(path, settings, trace, capture, target, tuner_inputs)
    if html:
        from hyperloom.report.html import triage_page

        if html.suffix.lower() not in (".html", ".htm"):  # A slip must not overwrite a trace.
            raise InputError(f"--html takes a file name that ends in .html, not {html}")
        try:
            html.write_text(triage_page(result, path.name), "utf-8")
        except OSError as error:
            raise InputError(f"cannot write {html}: {error.strerror}") from None
    print(result.as_json() if as_json else render_triage(result))
