"""The folder of one run."""

import contextlib
import fcntl
import os
import re
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from hyperloom.errors import InputError
from hyperloom.records.base import Record
from hyperloom.records.run import Run

REQUEST, CHECKPOINTS = "request.json", "checkpoints.sqlite"
CASES, HELD_BACK = "cases.json", "held-back.json"
"""Apart, so that whoever is shown the cases is not shown the others."""
MARKS = ("run.json", REQUEST)
PRIVATE_FOLDERS = ("tensors", "logs")
PRIVATE_FILES = (REQUEST, CHECKPOINTS, CASES, HELD_BACK)
"""These and the folders hold the workload's data, its output, or its command with any key in it."""
Stored = TypeVar("Stored", bound=BaseModel)


class Origin(Record):
    """Where a run began."""

    cwd: Path
    folder: Path | None = None


class _RunsSetting(Record):
    runs_dir: Path


class _Beginning(Record):
    """The part of the request that names places."""

    cwd: Path
    settings: _RunsSetting


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, runs_dir: Path) -> "RunFolder":
        path = runs_dir.resolve() / "kernel_opt" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        try:
            path.mkdir(parents=True)
            cls(path).make_private()
        except OSError as error:
            raise InputError(
                f"cannot create a run under {runs_dir}: {error.strerror}; pass --runs-dir"
            ) from None
        return cls(path)

    @classmethod
    def find(cls, name: str, runs_dir: Path) -> "RunFolder | None":
        for path in (Path(name), runs_dir / "kernel_opt" / name):
            folder = path.parent if path.name == "run.json" else path
            if any(os.path.isfile(folder / mark) for mark in MARKS):  # noqa: PTH113 (pathlib raises on a long name)
                return cls(folder.resolve())
        return None

    @classmethod
    def open(cls, name: str, runs_dir: Path) -> "RunFolder":
        if folder := cls.find(name, runs_dir):
            return folder
        raise InputError(f"found no run {name!r}, as a path or under {runs_dir / 'kernel_opt'}")

    @classmethod
    def all_under(cls, runs_dir: Path) -> "list[RunFolder]":
        """Oldest first."""
        found = (cls.find(str(path), runs_dir) for path in sorted(runs_dir.glob("kernel_opt/*")))
        return list(filter(None, found))

    @property
    def is_finished(self) -> bool:
        return (self.path / "run.json").is_file()

    def load(self) -> Run:
        if not self.is_finished:
            raise InputError(
                f"the run is not finished; if it has stopped, `hyperloom run --resume {self.id}` goes on"
            )
        return self.record("run.json", Run)

    def origin(self) -> Origin | None:
        try:
            begun = self.record(REQUEST, _Beginning)
        except InputError:  # The request is private, so a copy of the run may lack it.
            conditions = self.load().conditions if self.is_finished else None
            return Origin(cwd=conditions.cwd) if conditions and conditions.cwd else None
        runs_dir = (begun.cwd / begun.settings.runs_dir).resolve()
        return Origin(cwd=begun.cwd, folder=runs_dir / "kernel_opt" / self.id)

    def make_private(self) -> None:
        """Keeps the private parts from other users and from git, before anything is written to them."""
        patterns = [*(f"/{name}/" for name in PRIVATE_FOLDERS), *(f"{name}*" for name in PRIVATE_FILES)]
        self.write(".gitignore", "\n".join(patterns) + "\n")
        for name in PRIVATE_FOLDERS:
            (self.path / name).mkdir(0o700, exist_ok=True)
        (self.path / CHECKPOINTS).touch(0o600)  # SQLite gives its journals the mode of this file.
        # A copy may have lost the modes. Some file systems have none.
        files = [file for name in PRIVATE_FILES for file in self.path.rglob(f"{name}*")]
        for path in (*(self.path / name for name in PRIVATE_FOLDERS), *files):
            if not path.is_symlink():
                with contextlib.suppress(OSError):
                    path.chmod(0o700 if path.is_dir() else 0o600)

    def record(self, name: str, kind: type[Stored]) -> Stored:
        try:
            return kind.model_validate_json(self.read(name))
        except ValidationError as error:
            faults = error.errors()
            if any(fault["loc"] == ("schema_version",) for fault in faults):
                raise InputError(
                    f"{self.path} was written by a newer Hyperloom; upgrade to open it"
                ) from None
            where = ".".join(map(str, faults[0]["loc"]))
            raise InputError(f"{self.path / name} is damaged: {where} {faults[0]['msg']}") from None

    def held(self) -> contextlib.AbstractContextManager[None]:
        return self._locking(self.path, "is still going on, in another process")

    def held_for_edits(self) -> contextlib.AbstractContextManager[None]:
        """Not by the folder's own lock: `apply` waits for that, and a server may keep this one for hours."""
        return self._locking(self.logs, "is open in another `hyperloom judge` or `hyperloom mcp`")

    @contextlib.contextmanager
    def _locking(self, folder: Path, refusal: str) -> Iterator[None]:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"the run {self.id} {refusal}") from None
            except OSError:  # Some network file systems lock no folder.
                pass
            yield
        finally:
            os.close(descriptor)

    def prune(self) -> int:
        """Deletes what only a resume needs, and returns its size."""
        self.load()
        files = [*self.blobs.glob("*.bin"), *self.path.glob(f"{CHECKPOINTS}*")]
        size = sum(file.lstat().st_size for file in files)
        try:
            for file in files:
                (self.file(str(file.parent.relative_to(self.path))) / file.name).unlink()
        except OSError as error:
            raise InputError(f"cannot prune {self.path}: {error.strerror}") from None
        return size

    def file(self, relative: str) -> Path:
        path = (self.path / relative).resolve()
        if not path.is_relative_to(self.path):
            raise InputError(f"{relative} lies outside the run {self.path}")
        return path

    def read(self, relative: str) -> str:
        try:
            return self.file(relative).read_bytes().decode(errors="replace")
        except OSError as error:
            raise InputError(f"cannot read {self.path / relative}: {error.strerror}") from None

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def blobs(self) -> Path:
        return self.path / "tensors"

    @property
    def builds(self) -> Path:
        return self.path / "builds"

    def write(self, relative: str, text: str) -> str:
        """Writes a file whole or not at all, and returns its path inside the run."""
        file = self.path / relative
        file.parent.mkdir(parents=True, exist_ok=True)
        partial = file.with_name(file.name + ".partial")
        mode = 0o600 if file.name in PRIVATE_FILES else 0o666
        try:
            with open(partial, "wb", opener=lambda path, flags: os.open(path, flags, mode)) as stream:
                stream.write(text.encode(errors="surrogateescape"))
                stream.flush()
                os.fsync(stream.fileno())
        except OSError:
            partial.unlink(missing_ok=True)
            raise
        partial.replace(file)
        return relative


def kernel_folder(position: int, function: str) -> str:
    return f"{position + 1:02}-{re.sub(r'[^A-Za-z0-9_]', '_', function).strip('_')[:80]}"
