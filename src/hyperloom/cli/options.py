"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

SourceRoots = Annotated[
    list[Path] | None,
    typer.Option("--source-root", metavar="DIR", help="A source tree to search. Repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]
LlmResolve = Annotated[
    bool,
    typer.Option(
        "--llm-resolve",
        help="Let a model choose between tied definitions. Sends kernel names and source excerpts.",
    ),
]
LlmModel = Annotated[
    str | None, typer.Option("--llm-model", metavar="NAME", help="The model to ask at OPENAI_BASE_URL.")
]
RunsDir = Annotated[Path, typer.Option("--runs-dir", metavar="DIR", help="Runs live in DIR/kernel_opt.")]
