"""A folder that serves patches without Hyperloom. Users deploy it, and validation runs under it."""

import hashlib
import json
import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.patches.diff import compose, digest, inside, overlay_of, parse_diff
from hyperloom.patches.gemm_tables import is_row, packaged
from hyperloom.runtime.loading import config_files, gemm_rows, overlay
from hyperloom.runtime.loading.loader import import_root
from hyperloom.runtime.requests import Overlay

PACKAGE = "hyperloom_patches_"
SUFFIXES = (".py", config_files.SUFFIX)
"""Of the files that it can serve. C++ has to be built."""
TEMPLATES = Path(__file__).with_name("exported")
START = "import pathlib\n\nfrom . import overlay\n\noverlay.install(pathlib.Path(__file__).parent)\n"
START_GEMMS = "\nfrom . import gemm_rows\n\ngemm_rows.install(pathlib.Path(__file__).parent)\n"
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "hyperloom_wheel"\nbackend-path = ["."]\n'


@dataclass(frozen=True)
class Patch:
    diff: str
    root: Path
    sources: tuple[Path, ...] = ()
    """Files that it leaves alone and was judged with, such as the kernel that a patched launcher starts."""

    @property
    def files(self) -> set[Path]:
        return {inside(self.root, file.name) for file in parse_diff(self.diff)}


@dataclass(frozen=True)
class Group:
    """New texts that hold only together."""

    texts: Overlay
    sources: Collection[Path] = ()


def groups_of(patches: Iterable[Patch]) -> list[Group]:
    """Patches that share a file are one group."""
    joined: list[list[Patch]] = []
    for patch in patches:
        sharing = [group for group in joined if any(patch.files & other.files for other in group)]
        joined = [group for group in joined if group not in sharing]
        joined.append([*(other for group in sharing for other in group), patch])
    return [
        Group(
            overlay_of(compose((patch.diff, patch.root) for patch in group)),
            {source for patch in group for source in patch.sources},
        )
        for group in joined
    ]


def write_folder(folder: Path, groups: Sequence[Group]) -> None:
    files = _package(groups)
    # By its contents, as it also names the compile caches.
    name = PACKAGE + hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()[:12]
    (folder / name).mkdir(parents=True)
    for file, data in files.items():
        (folder / name / file).write_bytes(data)
    variables = gemm_rows.variables(folder / name) if gemm_rows.TABLE.format(0) in files else {}
    (folder / "env").write_text("".join(f"{key}={value}\n" for key, value in variables.items()))
    (folder / "pyproject.toml").write_text(PYPROJECT)
    for template in ("hyperloom_wheel.py", "sitecustomize.py"):
        (folder / template).write_bytes((TEMPLATES / template).read_bytes())


def _package(groups: Sequence[Group]) -> dict[str, bytes]:
    rows = {path: text for group in groups for path, text in group.texts.items() if is_row(path)}
    files, listed = dict[str, bytes](), []
    for group in sorted(groups, key=lambda group: sorted(group.texts)):
        texts = {Path(path): text for path, text in sorted(group.texts.items()) if path.endswith(SUFFIXES)}
        if not texts or rows.keys() & group.texts.keys():
            continue
        paths = sorted({*texts, *group.sources})
        root = Path(os.path.commonpath([import_root(path) for path in paths]))
        patched = {}
        for path, text in texts.items():
            # Under a name that no hook serves, and that pip does not compile.
            patched[str(path.relative_to(root))] = name = f"{len(files)}-{path.stem[:100]}.txt"
            files[name] = text.encode()
        hashes = {str(path.relative_to(root)): digest(path) for path in paths}
        listed.append(overlay.Group(str(root), hashes, patched)._asdict())
    files[overlay.MANIFEST] = json.dumps({"schema_version": 1, "groups": listed}, indent=2).encode()
    for module in (overlay, config_files):
        source = Path(str(module.__file__))
        files[source.name] = source.read_bytes()
    if rows:
        return files | packaged(rows) | {"__init__.py": (START + START_GEMMS).encode()}
    return files | {"__init__.py": START.encode()}
