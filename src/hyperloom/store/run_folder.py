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
from hyperloom.records.run import Run

MARKS = ("run.json", "request.json")
Stored = TypeVar("Stored", bound=BaseModel)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(cls, runs_dir: Path) -> "RunFolder":
        path = runs_dir.resolve() / "kernel_opt" / f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        try:
            (path / "logs").mkdir(parents=True)
        except OSError as error:
            raise InputError(
                f"cannot create a run under {runs_dir}: {error.strerror}; pass --runs-dir"
            ) from None
        return cls(path)

    @classmethod
    def find(cls, name: str, runs_dir: Path) -> "RunFolder | None":
        for path in (Path(name), runs_dir / "kernel_opt" / name):
            folder = path.parent if path.name == "run.json" else path
            if any(os.path.isfile(folder / each) for each in MARKS):  # noqa: PTH113 (pathlib raises on a long name)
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

    def record(self, name: str, kind: type[Stored]) -> Stored:
        try:
            return kind.model_validate_json(self.read(name))
        except ValidationError as error:
            faults = error.errors()
            if any(each["loc"] == ("schema_version",) for each in faults):
                raise InputError(
                    f"{self.path} was written by a newer Hyperloom; upgrade to open it"
                ) from None
            where = ".".join(map(str, faults[0]["loc"]))
            raise InputError(f"{self.path / name} is damaged: {where} {faults[0]['msg']}") from None

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"the run {self.id} is still going on, in another process") from None
            except OSError:  # Some network file systems lock no folder.
                pass
            yield
        finally:
            os.close(descriptor)

    def prune(self) -> int:
        """Deletes what only a resume needs, and returns its size."""
        self.load()
        files = [*self.blobs.glob("*.bin"), *self.path.glob("checkpoints.sqlite*")]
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
        with partial.open("wb") as stream:
            stream.write(text.encode(errors="surrogateescape"))
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(file)
        return relative


def kernel_folder(position: int, function: str) -> str:
    return f"{position + 1:02}-{re.sub(r'[^A-Za-z0-9_]', '_', function).strip('_')[:80]}"
