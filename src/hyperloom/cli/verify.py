"""`hyperloom verify`: the judge alone, on anyone's patch or on a run's."""

from pathlib import Path
from typing import Annotated

import typer

from hyperloom.cli import running
from hyperloom.cli.options import Json, RunsDir, SourceRoots, runs_dir_from
from hyperloom.errors import HyperloomError, InputError


def verify(
    subject: Annotated[
        str, typer.Argument(metavar="PATCH|RUN", help="A unified diff, or a run's id or path.")
    ],
    command: running.Command = None,
    model: running.Model = None,
    target: running.Target = None,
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
    from hyperloom.orchestrator.given import given_by_run, given_file
    from hyperloom.orchestrator.optimise import Request
    from hyperloom.store.run_folder import RunFolder

    runs_dir = runs_dir_from(runs_dir)
    request, roots = Request(command=tuple(command or ()), model=model), tuple(source_roots or ())
    if folder := RunFolder.find(subject, runs_dir):
        given, earlier = given_by_run(folder), folder.load().conditions
        assert earlier
        roots = roots or tuple(root for root in earlier.source_roots if root.is_dir())
        target = target or (None if earlier.measured else earlier.target.name)
        if request == Request():
            cwd = earlier.cwd if earlier.cwd and earlier.cwd.is_dir() else None
            request = Request(
                command=earlier.command, model=None if earlier.command else earlier.workload, cwd=cwd
            )
            python = python or (earlier.python if earlier.python and Path(earlier.python).exists() else None)
    elif not Path(subject).exists():
        raise InputError(f"{subject} is neither a patch file nor a run under {runs_dir}")
    else:
        given = (given_file(Path(subject)),)
        if request == Request():
            raise InputError(
                "a patch needs a workload to be judged on: give a command after --, or --model NAME"
            )
    settings = running.settings_from(
        target,
        noise_floor,
        pairs,
        metric,
        accuracy,
        source_roots=roots or None,
        runs_dir=runs_dir,
        python=python,
    )
    run = running.carry_out(request.model_copy(update={"given": given}), settings, as_json)
    if run.decision in ("wrong", "failed"):
        raise HyperloomError(f"the patch {'is wrong' if run.decision == 'wrong' else 'failed'}")
