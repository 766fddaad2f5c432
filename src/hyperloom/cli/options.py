"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from hyperloom.store.run_folder import RunFolder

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
RunsDir = Annotated[
    Path | None, typer.Option("--runs-dir", metavar="DIR", help="Holds runs and tunings. Default: runs.")
]


def runs_dir_from(flag: Path | None) -> Path:
    from hyperloom.configuration import load_settings

    return load_settings(runs_dir=flag).runs_dir


def open_run(name: str, runs_dir: Path | None) -> "RunFolder":
    from hyperloom.store.run_folder import RunFolder

    return RunFolder.open(name, runs_dir_from(runs_dir))
