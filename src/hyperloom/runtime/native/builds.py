"""Builds a library with a patch in place, once for all of a run's processes, and proves what is in it."""

import contextlib
import dataclasses
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.runtime import json_records, wire
from hyperloom.runtime.native.includes import graph_of
from hyperloom.runtime.native.mirror import STAMP, Mirror, stamp_of

MIRRORS = 24
"""For a library of listed sources. A whole tree gets one, as its build spreads over the cores by itself."""
_ERROR = re.compile(r"\berror\b[^\n]*:|undefined reference|\*\*\*", re.IGNORECASE)


class CompilationError(Exception):
    pass


class StaleError(Exception):
    """The library is not made of the sources that it was built from."""


@dataclass(frozen=True)
class Built:
    path: Path
    changes: tuple[str, ...]
    """A stamp for each patched file that is in it."""
    absent: tuple[str, ...]
    """The patched files that are not."""

    def require_whole(self) -> None:
        if self.absent:
            raise StaleError(
                f"the library that was built holds nothing of the changed {', '.join(self.absent)}, "
                "so it is stale, or does not use that file"
            )


def build(library: wire.Library, overlay: Mapping[str, str], cache: Path) -> Built:
    graph = graph_of(library, overlay)
    own = {str(path): overlay[str(path)] for path in sorted(graph) if str(path) in overlay}
    stamps = {stamp_of(Path(path), text): Path(path).name for path, text in own.items()}
    folder = home_of(library, cache) / _digest(list(stamps))
    path = folder / "library.so"
    with _locked([folder]):
        if not path.exists():
            with mirror_for(library, cache) as mirror:
                mirror.sync(library.tree, graph, own)
                shutil.copy(_run_route(library, mirror, folder / "build.log"), folder / "partial")
            (folder / "partial").replace(path)
    found = {each.decode() for each in STAMP.findall(path.read_bytes())}
    if found - stamps.keys():
        raise StaleError("the library that was built is stale: it holds code of an earlier variant")
    return Built(
        path, tuple(sorted(found)), tuple(name for each, name in stamps.items() if each not in found)
    )


def home_of(library: wire.Library, cache: Path) -> Path:
    return cache / _digest(dataclasses.replace(library, variables={}))


@contextlib.contextmanager
def mirror_for(library: wire.Library, cache: Path) -> Iterator[Mirror]:
    count = 1 if library.tree else MIRRORS
    with _locked([home_of(library, cache) / f"mirror-{number}" for number in range(count)]) as folder:
        yield Mirror(folder)


def run_compiler(command: Sequence[str], mirror: Mirror, log: Path, variables: Mapping[str, str]) -> str:
    """Returns the output. An error gives the compiler's own words, with the user's paths."""
    with log.open("wb") as file:
        status = subprocess.call(command, env=variables, stdin=subprocess.DEVNULL, stdout=file, stderr=file)
    text = re.sub(r"\x1b\[[\d;]*[mK]", "", log.read_text(errors="replace")).replace(str(mirror.of("/")), "")
    if status:
        lines = [line.strip() for line in text.splitlines() if line.strip()]
        errors = [line for line in lines if _ERROR.search(line) and not line.startswith(("[", "raise "))]
        own = [line for line in errors if re.search(r"[:(]\d+[:)]", line)] or errors or lines[-1:]
        raise CompilationError(
            "it does not build: " + "; ".join(each[-300:] for each in [*dict.fromkeys(own)][:3])
        )
    return text


def _run_route(library: wire.Library, mirror: Mirror, log: Path) -> Path:
    """In a process of its own: frameworks remember what they have built, and load it."""
    (mirror.folder / "library.json").write_text(json_records.dumps(library))
    variables = {**os.environ, **library.variables, "HYPERLOOM_PROBE": None}
    command = [sys.executable, "-m", "hyperloom.runtime.native.builder", str(mirror.folder), *sys.path]
    run_compiler(
        command, mirror, log, {name: value for name, value in variables.items() if value is not None}
    )
    return Path((mirror.folder / "result").read_text())


@contextlib.contextmanager
def _locked(folders: Sequence[Path]) -> Iterator[Path]:
    """The first that is free, or else the last once it is."""
    for folder in folders:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "held").open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX if folder == folders[-1] else fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield folder
            return


def _digest(value: object) -> str:
    return hashlib.sha256(json_records.dumps(value).encode()).hexdigest()[:16]
