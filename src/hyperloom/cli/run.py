"""`hyperloom run`: from a workload to patches."""

import re
from pathlib import Path
from typing import Annotated

import typer

from hyperloom.cli.options import Json, LlmModel, LlmResolve, SourceRoots
from hyperloom.errors import HyperloomError, InputError

NUMBER = r"(\d+\.?\d*|\.\d+)"


def run(
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="Any PyTorch program. It is run twice."),
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="A preset: demo or MiniMax-M3-MXFP8.")
    ] = None,
    analysis: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A TraceLens report to take the hot kernels from.")
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A trace to take the hot kernels from.")
    ] = None,
    backend: Annotated[str, typer.Option(metavar="NAMES", help="Who generates variants.")] = "tune",
    target: Annotated[
        str | None,
        typer.Option(metavar="GPU", help="What to tune for. Default: the GPU here, or else MI355X."),
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The interpreter that has torch.")
    ] = None,
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="For the whole search: 90s, 10m, 1h. Default: 4m.")
    ] = None,
    noise_floor: Annotated[
        str | None, typer.Option(metavar="GAIN", help="The least gain that counts: 0.05 or 5%. Default: 2%.")
    ] = None,
    runs_dir: Annotated[Path, typer.Option(metavar="DIR", help="Runs go to DIR/kernel_opt.")] = Path("runs"),
    source_roots: SourceRoots = None,
    llm_resolve: LlmResolve = False,
    llm_model: LlmModel = None,
    as_json: Json = False,
) -> None:
    """Find a workload's hot kernels, tune them, and keep the patches that prove faster."""
    from hyperloom.orchestrator.optimise import Request, optimise
    from hyperloom.report.markdown import render_run
    from hyperloom.report.progress import TerminalProgress
    from hyperloom.report.terminal import print_run
    from hyperloom.settings import Settings
    from hyperloom.targets import target_named

    defaults = Settings()
    settings = Settings(
        source_roots=tuple(source_roots or ()),
        llm_resolve=llm_resolve,
        llm_model=llm_model,
        runs_dir=runs_dir,
        target=None if target is None else target_named(target).name,
        python=python,
        backends=tuple(dict.fromkeys(name.strip().lower() for name in backend.split(","))),
        budget_s=defaults.budget_s if budget is None else _seconds(budget),
        noise_floor=defaults.noise_floor if noise_floor is None else _fraction(noise_floor),
    )
    request = Request(command=tuple(command or ()), model=model, analysis=analysis, trace=trace)
    with TerminalProgress() as progress:
        result, folder = optimise(request, settings, progress)
    folder.write("report.md", render_run(result, folder.path))
    if as_json:
        print((folder.path / "run.json").read_text(), end="")
    else:
        print_run(result, folder.path)
    if result.has_failed:
        raise HyperloomError(f"every dispatched kernel failed; see {folder.path / 'report.md'}")


def _seconds(text: str) -> float:
    units = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
    match = re.fullmatch(rf"{NUMBER} *([a-z]*)", text.strip().lower())
    if not match or match[2] not in units or not float(match[1]):
        raise InputError(f"--budget takes a time above zero, such as 90s, 10m or 1h, not {text!r}")
    return float(match[1]) * units[match[2]]


def _fraction(text: str) -> float:
    match = re.fullmatch(rf"{NUMBER} *(%?)", text.strip())
    if not match or (fraction := float(match[1]) / (100 if match[2] else 1)) >= 1:
        raise InputError(
            f"--noise-floor takes a fraction below 1 or a percentage, such as 0.02 or 2%, not {text!r}"
        )
    return fraction
