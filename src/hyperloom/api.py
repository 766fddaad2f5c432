"""The Python interface. docs/commands.md lists what is promised."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.commands.analyze import analysed
from hyperloom.commands.run import optimise
from hyperloom.commands.verify import verification
from hyperloom.configuration import load_settings
from hyperloom.errors import InputError
from hyperloom.orchestrator.progress import Silent
from hyperloom.orchestrator.request import Request
from hyperloom.records.plan import Analysis
from hyperloom.records.run import Run
from hyperloom.report.files import write_reports
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class StoredRun:
    path: Path
    """The run's folder, from which the paths of its patches start."""
    result: Run


def analyze(path: PathLike, *, source_roots: Sequence[PathLike] = ()) -> Analysis:
    """Ranks where a report's or trace's time can be saved, and names each kernel's source."""
    return analysed(Path(path), load_settings(source_roots=source_roots))


def run(
    command: Sequence[PathLike] = (),
    *,
    model: str | None = None,
    backends: Sequence[str] = (),
    budget_s: float | None = None,
    source_roots: Sequence[PathLike] = (),
    runs_dir: PathLike | None = None,
) -> StoredRun:
    """Optimises a command's or a preset's kernels. A kernel that fails is a result, and raises nothing."""
    settings = load_settings(
        backends=backends, budget_s=budget_s, source_roots=source_roots, runs_dir=runs_dir
    )
    return _carry_out(_workload(command, model), settings)


def verify(
    subject: PathLike,
    command: Sequence[PathLike] = (),
    *,
    model: str | None = None,
    source_roots: Sequence[PathLike] = (),
    runs_dir: PathLike | None = None,
) -> StoredRun:
    """Judges a patch on a workload, or a run's patches again. `result.decision` has the answer."""
    settings = load_settings(source_roots=source_roots, runs_dir=runs_dir)
    return _carry_out(*verification(os.fspath(subject), _workload(command, model), settings))


def open_run(run: PathLike, *, runs_dir: PathLike | None = None) -> StoredRun:
    """By its id or its path."""
    folder = RunFolder.open(os.fspath(run), load_settings(runs_dir=runs_dir).runs_dir)
    return StoredRun(folder.path, folder.load())


def _workload(command: Sequence[PathLike], model: str | None) -> Request:
    if isinstance(command, str):
        raise InputError("a command is a list of words, such as ['python', 'bench.py']")
    return Request(command=tuple(map(os.fspath, command)), model=model)


def _carry_out(request: Request, settings: Settings) -> StoredRun:
    result, folder = optimise(request, settings, Silent())
    write_reports(result, folder)
    return StoredRun(folder.path, result)
