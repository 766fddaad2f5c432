"""The only code that writes to the user's sources.

Each apply has a folder of its own, with backups and a journal that are on the disk before any source
changes. A journal that is neither applied nor reverted shows that a kill came in between.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from hyperloom.patches.diff import Patched, PatchError, digest
from hyperloom.records.base import Record

ApplyState = Literal["applying", "applied", "reverting", "reverted"]


class FileChange(Record):
    path: Path
    before: str | None
    """A SHA-256, which also names the backup. None for a file that the patch creates."""
    after: str
    new_folders: tuple[Path, ...] = ()
    project: Path | None = None
    """The folder around the file that may be copied or moved as a whole."""


class ApplyJournal(Record):
    schema_version: Literal[1] = 1
    state: ApplyState
    changes: tuple[FileChange, ...]
    run: Path | None = None
    """Where the run's folder was when these paths were written."""


class Installation:
    def __init__(self, run: Path) -> None:
        self._run, self._applies = run, run / "applies"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        descriptor = os.open(self._run, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def current(self) -> ApplyJournal | None:
        """The apply that has not been reverted, if there is one."""
        file = self._folder(0) / "journal.json"
        try:
            journal = ApplyJournal.model_validate_json(file.read_bytes()) if file.exists() else None
        except ValidationError:
            raise PatchError(
                f"{file} is damaged, or a newer Hyperloom wrote it; the backups are beside it"
            ) from None
        return None if journal is None or journal.state == "reverted" else journal

    def apply(self, files: Sequence[Patched], projects: Mapping[Path, Path]) -> ApplyJournal:
        folder = self._folder(1)
        folder.mkdir(parents=True)
        changes = []
        for file in files:
            if before := digest(file.path):
                _write(folder / before, file.path.read_bytes())
            missing = tuple(parent for parent in file.path.parents if not parent.exists())
            after = hashlib.sha256(file.text.encode()).hexdigest()
            changes.append(
                FileChange(
                    path=file.path,
                    before=before,
                    after=after,
                    new_folders=missing,
                    project=projects.get(file.path),
                )
            )
        journal = self._note(ApplyJournal(state="applying", changes=tuple(changes)), "applying")
        try:
            for file in files:
                file.path.parent.mkdir(parents=True, exist_ok=True)
                _write(file.path, file.text.encode())
                _forget_bytecode(file.path)
        except BaseException:
            self.revert(journal)
            raise
        return self._note(journal, "applied")

    def require_revertible(self, journal: ApplyJournal) -> None:
        for change in journal.changes:
            if change.path.resolve() != change.path:
                raise PatchError(f"{change.path} now leads through a link to {change.path.resolve()}")
            if digest(change.path) not in (change.before, change.after):
                backup = f"; the original is {self._folder(0) / change.before}" if change.before else ""
                raise PatchError(f"{change.path} has changed since it was patched{backup}")
            if change.before and digest(self._folder(0) / change.before) != change.before:
                raise PatchError(f"the backup of {change.path} in {self._folder(0)} is missing or damaged")

    def revert(self, journal: ApplyJournal) -> None:
        self.require_revertible(journal)
        self._note(journal, "reverting")
        for change in journal.changes:
            _partial(change.path).unlink(missing_ok=True)
            if change.before is None:
                change.path.unlink(missing_ok=True)
            elif digest(change.path) != change.before:
                _write(change.path, (self._folder(0) / change.before).read_bytes())
            _forget_bytecode(change.path)
        for folder in sorted(
            {made for change in journal.changes for made in change.new_folders}, reverse=True
        ):
            with contextlib.suppress(OSError):  # The user may have put something there since.
                folder.rmdir()
        self._note(journal, "reverted")

    def _folder(self, ahead: int) -> Path:
        numbers = [int(entry.name) for entry in self._applies.glob("*") if entry.name.isdigit()]
        return self._applies / str(max(numbers, default=0) + ahead)

    def _note(self, journal: ApplyJournal, state: ApplyState) -> ApplyJournal:
        journal = journal.model_copy(update={"state": state, "run": self._run})
        _write(self._folder(0) / "journal.json", journal.model_dump_json(indent=2).encode())
        return journal


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.hyperloom")


def _write(path: Path, data: bytes) -> None:
    """Replaces rather than overwrites, which also leaves alone a package cache that it is hard-linked to."""
    partial = _partial(path)
    partial.unlink(missing_ok=True)
    with partial.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if path.exists():
        with contextlib.suppress(PermissionError):
            os.chown(partial, path.stat().st_uid, path.stat().st_gid)
        shutil.copymode(path, partial)
    partial.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _forget_bytecode(path: Path) -> None:
    """Python trusts a .pyc whose source has the same size and the same time, to the second."""
    cache = path.parent / "__pycache__"
    if cache.is_dir() and not cache.is_symlink():
        for file in cache.iterdir():
            if file.suffix == ".pyc" and file.name.startswith(f"{path.stem}."):
                file.unlink()
