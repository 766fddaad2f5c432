"""`hyperloom verify`: the judge alone, on anyone's patch or on a run's."""

from typing import Annotated

import typer

from hyperloom.cli import running
from hyperloom.cli.options import Json, RunsDir, SourceRoots


def verify(
    subject: Annotated[
        str, typer.Argument(metavar="PATCH|RUN", help="A unified diff, an MoE or TunableOp table, or a run.")
    ],
    command: running.Command = None,
    model: running.Preset = None,
    target: running.TargetOption = None,
    python: running.Python = None,
    noise_floor: running.NoiseFloor = None,
    pairs: running.Pairs = None,
    metric: running.Metric = None,
    accuracy: running.Accuracy = None,
    runs_dir: RunsDir = None,
    source_roots: SourceRoots = None,
    as_json: Json = False,
) -> None:
    """Judge a patch against a workload, or prove a run's patches again."""
    from hyperloom.commands.verify import verification
    from hyperloom.orchestrator.request import Request

    settings = running.settings_from(
        target,
        noise_floor,
        pairs,
        metric,
        accuracy,
        source_roots=source_roots,
        runs_dir=runs_dir,
        python=python,
    )
    workload = Request(command=tuple(command or ()), model=model)
    running.conclude(running.carry_out(*verification(subject, workload, settings), as_json))
