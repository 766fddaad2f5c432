"""`hyperloom doctor`: what this machine can do."""

from typing import Annotated

import typer

from hyperloom.cli import running
from hyperloom.cli.options import Json, LlmModel, SourceRoots


def doctor(
    python: running.Python = None,
    source_roots: SourceRoots = None,
    llm_model: LlmModel = None,
    ask_model: Annotated[bool, typer.Option("--ask-model", help="Send the endpoint one word.")] = False,
    as_json: Json = False,
) -> None:
    """Check the GPU, the compilers, the sources and the backends, and give each fix."""
    from hyperloom.commands.doctor import check_up
    from hyperloom.configuration import load_settings
    from hyperloom.report.terminal import print_table

    found = check_up(
        load_settings(python=python, source_roots=source_roots or None, llm_model=llm_model), ask_model
    )
    if as_json:
        print(found.as_json())
    else:
        rows = [(each.name, "yes" if each.is_ready else "no", each.detail) for each in found.checks]
        print_table(("Check", "Ready", "Found, or the fix"), rows)
