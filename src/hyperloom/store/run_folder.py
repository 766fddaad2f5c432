"""The folder of one run."""

import os
import re
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from hyperloom.errors import InputError
from hyperloom.records.run import Run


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
            if os.path.isfile(folder / "run.json"):  # noqa: PTH113 (pathlib raises on a name that is too long)
                return cls(folder.resolve())
        return None

    @classmethod
    def open(cls, name: str, runs_dir: Path) -> "RunFolder":
        if folder := cls.find(name, runs_dir):
            return folder
        raise InputError(f"found no finished run {name!r}, as a path or under {runs_dir / 'kernel_opt'}")

    def load(self) -> Run:
        text = self.read("run.json")
        try:
            return Run.model_validate_json(text)
        except ValidationError as error:
            faults = error.errors()
            if any(each["loc"] == ("schema_version",) for each in faults):
                raise InputError(
                    f"{self.path} was written by a newer Hyperloom; upgrade to open it"
                ) from None
            where = ".".join(map(str, faults[0]["loc"]))
            raise InputError(f"{self.path / 'run.json'} is damaged: {where} {faults[0]['msg']}") from None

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
        partial.write_bytes(text.encode(errors="surrogateescape"))
        partial.replace(file)
        return relative


def kernel_folder(position: int, function: str) -> str:
    return f"{position + 1:02}-{re.sub(r'[^A-Za-z0-9_]', '_', function).strip('_')[:80]}"
