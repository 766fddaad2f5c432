"""What `run` and `verify` share: their options, and how a run is carried out and shown."""

import contextlib
import re
import shlex
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hyperloom.errors import HyperloomError, InputError

if TYPE_CHECKING:
    from hyperloom.orchestrator.request import Request
    from hyperloom.records.run import Run
    from hyperloom.report.progress import TerminalProgress
    from hyperloom.settings import Settings
    from hyperloom.store.run_folder import RunFolder

NUMBER = r"(\d+\.?\d*|\.\d+)"
Command = Annotated[
    list[str] | None,
    typer.Argument(metavar="[-- COMMAND...]", help="Any PyTorch program. It is run several times."),
]
PRESETS = "A preset, demo or MiniMax-M3-MXFP8"
Preset = Annotated[str | None, typer.Option(metavar="NAME", help=f"{PRESETS}.")]
TargetOption = Annotated[
    str | None, typer.Option(metavar="GPU", help="Default: the GPU here, or else MI355X.")
]
Python = Annotated[str | None, typer.Option(metavar="PATH", help="The interpreter that has torch.")]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Judge on this Ray cluster's GPUs.")]
NoiseFloor = Annotated[
    str | None, typer.Option(metavar="GAIN", help="The least gain that counts: 0.05 or 5%. Default: 2%.")
]
Pairs = Annotated[
    int | None,
    typer.Option(
        "--validate",
        metavar="PAIRS",
        help="Runs without and with the patches. Default: 3, or 1 for SGLang and vLLM; 0 for none.",
    ),
]
Metric = Annotated[
    str | None,
    typer.Option(
        metavar="higher|lower:PATTERN", help="Validate by a figure in the output: 'higher:([\\d.]+) tok/s'."
    ),
]
Accuracy = Annotated[
    str | None, typer.Option(metavar="COMMAND", help="Must exit with 0 when the patches are in place.")
]


def settings_from(
    target: str | None,
    noise_floor: str | None,
    pairs: int | None,
    metric: str | None,
    accuracy: str | None,
    **plain: Any,
) -> "Settings":
    from hyperloom.configuration import load_settings
    from hyperloom.targets import target_named

    if target is not None:
        plain["target"] = target_named(target).name
    if noise_floor is not None:
        plain["noise_floor"] = _fraction(noise_floor)
    if metric is not None:
        plain["higher_is_better"], plain["metric"] = _metric(metric)
    if accuracy is not None:
        plain["accuracy"] = _words(accuracy)
    return load_settings(validation_pairs=pairs, **plain)


@contextlib.contextmanager
def showing_progress() -> Iterator["TerminalProgress"]:
    """Meanwhile stdout is kept clear for the result, since libraries such as Ray print there."""
    from hyperloom.report.progress import TerminalProgress

    with TerminalProgress() as progress, contextlib.redirect_stdout(sys.stderr):
        yield progress


def carry_out(request: "Request", settings: "Settings", as_json: bool) -> "Run":
    from hyperloom.commands.run import optimise
    from hyperloom.workload.piped import is_piped

    if request.command and request.model is None and is_piped():
        settings = settings.model_copy(update={"pipes_input": True})
    with showing_progress() as progress:
        run, folder = optimise(request, settings, progress)
    return show(run, folder, as_json)


def show(run: "Run", folder: "RunFolder", as_json: bool) -> "Run":
    from hyperloom.report.files import write_reports
    from hyperloom.report.terminal import print_run

    write_reports(run, folder)
    if as_json:
        print(folder.read("run.json"), end="")
    else:
        print_run(run, folder.path)
    return run


def conclude(run: "Run") -> None:
    require_sound(run.decision)
    if run.has_failed:
        raise HyperloomError("every dispatched kernel failed")


def require_sound(decision: str | None) -> None:
    from hyperloom.records.judging import REFUSED

    if decision in REFUSED:
        raise HyperloomError(f"the patch {'is wrong' if decision == 'wrong' else 'failed'}")


def seconds(text: str) -> float:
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


def _metric(text: str) -> tuple[bool, str]:
    direction, _, pattern = text.partition(":")
    if direction.lower() not in ("higher", "lower"):
        raise InputError(
            f"--metric must say which way is better: start it with higher: or lower:, not {text!r}"
        )
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise InputError(f"--metric is no regular expression: {error}") from None
    if not groups:
        raise InputError("--metric needs a group around the figure, as in 'higher:([\\d.]+) tok/s'")
    return direction.lower() == "higher", pattern


def _words(command: str) -> tuple[str, ...]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--accuracy is no command: {error}") from None
    if not words:
        raise InputError("--accuracy is empty")
    return tuple(words)
