"""Finds the files that a run knew by their old paths, in a project that may have been copied or moved."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.patches.diff import PatchError, digest
from hyperloom.patches.installation import ApplyJournal, FileChange, Installation
from hyperloom.store.run_folder import Origin, RunFolder


@dataclass(frozen=True)
class Move:
    """Where a project was, and where it is. The two may be the same."""

    old: Path
    new: Path

    def of(self, path: Path) -> Path:
        return self.new / path.relative_to(self.old) if path.is_relative_to(self.old) else path


def common_folder(*paths: Path) -> Path:
    return Path(os.path.commonpath([path.absolute() for path in paths]))


def find_move(project: Path, files: Sequence[Path], folder: RunFolder, stood_at: Path | None) -> Move:
    """The nearest folder that has the project's files: around the working folder, or else around the run.

    `stood_at` is where the run's folder was when those paths were true.
    """
    for place in (Path.cwd(), *Path.cwd().parents, *folder.path.parents):
        move = Move(project, place)
        if files and all(os.path.lexists(move.of(file)) for file in files):
            return move
    # What lay beside the runs folder should have come along. What is at its old path is another project's.
    if stood_at and stood_at != folder.path:
        beside = stood_at.parent.parent.parent
        if left := [file for file in files if file.is_relative_to(beside)]:
            raise PatchError(f"the run has moved, and no {left[0].relative_to(beside)} came with it")
    return Move(project, project)


def journal_here(journal: ApplyJournal, folder: RunFolder, origin: Origin | None) -> ApplyJournal:
    """The journal with the paths of the project that the command is run in."""

    def project_of(change: FileChange) -> Path:
        return change.project or common_folder(change.path.parent, origin.cwd if origin else folder.path)

    stood_at = journal.run or (origin.folder if origin else None)
    moves = {}
    for project in {project_of(change) for change in journal.changes}:
        changes = [change for change in journal.changes if project_of(change) == project]
        # After a kill, a file that the patch creates may not be there.
        files = [change.path for change in changes if change.before] or [changes[0].path]
        moves[project] = move = find_move(project, files, folder, stood_at)
        if move.new != project and _is_anothers(changes, move, folder, stood_at):
            raise PatchError(f"it is applied in {project}; run `hyperloom revert {folder.path}` there first")
    moved = tuple(_moved(change, moves[project_of(change)]) for change in journal.changes)
    return journal.model_copy(update={"changes": moved})


def _is_anothers(changes: Sequence[FileChange], move: Move, folder: RunFolder, stood_at: Path | None) -> bool:
    """Whether this journal is the only way back for the project at the old path."""
    if not stood_at or not any(digest(change.path) == change.after for change in changes):
        return False
    is_patched_here = any(digest(move.of(change.path)) != change.before for change in changes)
    return stood_at == folder.path or not (is_patched_here or Installation(stood_at).current())


def _moved(change: FileChange, move: Move) -> FileChange:
    folders = tuple(map(move.of, change.new_folders))
    return change.model_copy(
        update={"path": move.of(change.path), "new_folders": folders, "project": move.new}
    )
