"""From `verify`'s subject, a patch or a run, to the run that judges it."""

from pathlib import Path

from hyperloom.commands.run import command_of
from hyperloom.errors import InputError
from hyperloom.orchestrator.request import Request
from hyperloom.orchestrator.supplied_patches import given_by_run, given_file, given_rows
from hyperloom.patches.foreign import SUFFIXES
from hyperloom.settings import Settings
from hyperloom.store.run_folder import RunFolder


def verification(subject: str, workload: Request, settings: Settings) -> tuple[Request, Settings]:
    """A run supplies whatever the user leaves open."""
    folder = RunFolder.find(subject, settings.runs_dir)
    if not folder:
        if not Path(subject).exists():
            raise InputError(f"{subject} is neither a patch file nor a run under {settings.runs_dir}")
        if workload.command and Path(workload.command[0]).suffix in SUFFIXES:
            raise InputError("give a series as its folder, or as one file from `git format-patch --stdout`")
        path = Path(subject)
        given = given_rows(path) if path.suffix.lower() == ".csv" else (given_file(path),)
        if workload == Request():
            raise InputError(
                "a patch needs a workload to be judged on: give a command after --, or --model NAME"
            )
        return workload.model_copy(update={"given": given}), settings
    given_again, earlier = given_by_run(folder), folder.load().conditions
    assert earlier
    known: dict[str, object] = {
        "source_roots": settings.source_roots
        or tuple(root for root in earlier.source_roots if root.is_dir()),
        "target": settings.target or (None if earlier.measured else earlier.target.name),
    }
    if workload == Request():
        workload = Request(
            command=command_of(folder),
            model=None if earlier.command else earlier.workload,
            cwd=earlier.cwd if earlier.cwd and earlier.cwd.is_dir() else None,
            eager_flags=earlier.eager_flags,
            recording_flags=earlier.recording_flags,
        )
        if earlier.python and Path(earlier.python).exists():
            known["python"] = settings.python or earlier.python
    return workload.model_copy(update={"given": given_again}), settings.model_copy(update=known)
