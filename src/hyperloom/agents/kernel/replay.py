"""Today's triage over earlier runs, with what changed."""

from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from hyperloom.agents.kernel.intake.earlier.own import verdict_of
from hyperloom.agents.kernel.intake.earlier.search import find_runs
from hyperloom.agents.kernel.sources.verdicts import Triager
from hyperloom.records.replay import EarlierRun, Replay, ReplayedRun, ReplayTotal, Resolution, TriageChange
from hyperloom.settings import Settings


def replay(paths: Sequence[Path], settings: Settings) -> Replay:
    warnings: list[str] = []
    earlier = find_runs(paths, warnings)
    cache = settings.cache_dir
    if cache and any(cache.resolve().is_relative_to(path.resolve()) for path in paths):
        settings = settings.model_copy(update={"cache_dir": None})  # Replay never writes into what it reads.
    triager = Triager(settings)
    runs = tuple(_replay_run(run, triager) for run in earlier)
    total = ReplayTotal(
        runs=len(runs),
        kernels=sum(len(run.kernels) for run in runs),
        reusable_then=sum(run.reusable_then or 0 for run in runs),
        reusable_now=sum(run.reusable_now for run in runs),
        reusable_now_in_reports=sum(run.reusable_now for run in runs if run.reusable_then is None),
        changes=sum(len(run.changes) for run in runs),
    )
    return Replay(warnings=tuple(warnings), total=total, runs=runs)


def _replay_run(run: EarlierRun, triager: Triager) -> ReplayedRun:
    today = triager.triage(run.profile)
    pairs = zip(today.kernels, run.verdicts, strict=True) if run.verdicts else ()
    compared = [TriageChange(name=kernel.name, then=then, now=verdict_of(kernel)) for kernel, then in pairs]
    return ReplayedRun(
        path=run.path,
        origin=run.origin,
        reusable_then=None if run.verdicts is None else sum(then.reusable for then in run.verdicts),
        reusable_now=sum(kernel.status == "patchable" for kernel in today.kernels),
        changes=tuple(each for each in compared if _gist(each.then) != _gist(each.now)),
        warnings=today.warnings,
        kernels=today.kernels,
    )


def _gist(verdict: Resolution) -> tuple[bool, tuple[str, ...]]:
    """A file is known by its folder and name, since the trees lie elsewhere on each machine."""
    return verdict.reusable, PurePosixPath(verdict.source or "").parts[-2:] if verdict.reusable else ()
