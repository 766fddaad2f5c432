"""A private copy of a library's sources, with a patch in place. It is reused, so builds are incremental."""

import hashlib
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hyperloom.runtime.native.includes import Graph, files_under
from hyperloom.runtime.walks import leading_to

STAMP = re.compile(rb"hyperloom-stamp-[0-9a-f]{16}")
# An ident reaches the library's .comment section, which neither the linker nor strip removes.
STAMPING = """
#if !defined(__CUDA_ARCH__) && !defined(__HIP_DEVICE_COMPILE__)
__asm__(".ident \\"{stamp}\\"");
#endif
"""
LARGEST_COPY = 1 << 30
"""A larger file is data, such as weights, and gets a link."""
FRAGMENTS = (".inc", ".inl")
"""These may be included in mid-expression, so the files that include them carry their stamp."""


def stamp_of(path: Path, text: str) -> str:
    return "hyperloom-stamp-" + hashlib.sha256(f"{path}\0{text}".encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Mirror:
    folder: Path

    @property
    def build_dir(self) -> Path:
        (self.folder / "build").mkdir(parents=True, exist_ok=True)
        return self.folder / "build"

    def of(self, path: str | Path) -> Path:
        return self.folder / "sources" / Path(path).relative_to("/")

    def sync(self, tree: str | None, graph: Graph, overlay: Mapping[str, str]) -> None:
        if tree and not (self.folder / "copied").exists():
            self._copy(Path(tree))
            (self.folder / "copied").touch()
        patched = {path: stamp_of(path, overlay[str(path)]) for path in graph if str(path) in overlay}
        changed = set()
        for path, included in graph.items():
            carried = sorted(each for each in included if each.suffix in FRAGMENTS)
            if path.suffix not in FRAGMENTS:
                carried.insert(0, path)
            stamps = "".join(STAMPING.format(stamp=patched[each]) for each in carried if each in patched)
            data = (overlay[str(path)].encode() if path in patched else path.read_bytes()) + stamps.encode()
            copy = self.of(path)
            if not copy.is_file() or copy.read_bytes() != data:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.unlink(missing_ok=True)  # Writing through a link would reach the user's file.
                copy.write_bytes(data)
                changed.add(path)
        # A makefile may not know who includes a header.
        for path in leading_to(changed, graph):
            if not self.of(path).is_symlink():
                os.utime(self.of(path))

    def _copy(self, folder: Path, above: tuple[Path, ...] = ()) -> None:
        """A linked folder is copied too, or the build would write through the link."""
        above = (*above, folder.resolve())
        for file in files_under(folder):
            copy, target = self.of(file), file.resolve()
            copy.parent.mkdir(parents=True, exist_ok=True)
            if copy.is_symlink() or copy.is_file():
                copy.unlink()
            if file.is_file() and file.stat().st_size <= LARGEST_COPY:
                shutil.copy2(file, copy)
            elif file.is_file():
                copy.symlink_to(target)
            elif file.is_symlink() and target.is_relative_to(above[0]):
                copy.symlink_to(self.of(target))
            elif target.is_dir() and not any(each.is_relative_to(target) for each in above):
                self._copy(file, above)
