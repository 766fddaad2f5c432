"""The folder of one run."""

import re
import secrets
import time
from dataclasses import dataclass
from pathlib import Path

from hyperloom.errors import InputError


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

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def logs(self) -> Path:
        return self.path / "logs"

    @property
    def blobs(self) -> Path:
        return self.path / "tensors"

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
