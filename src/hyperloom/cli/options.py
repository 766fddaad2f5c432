"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

SourceRoots = Annotated[
    list[Path] | None,
    typer.Option("--source-root", metavar="DIR", help="A source tree to search. Repeatable."),
]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON on stdout.")]
