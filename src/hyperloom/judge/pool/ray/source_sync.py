"""The source folders that a recorded call needs, for a machine that lacks them."""

from collections.abc import Iterator
from pathlib import Path

from hyperloom.errors import StoppedError
from hyperloom.runtime.loading.loader import import_root
from hyperloom.runtime.native.includes import files_under, is_cpp
from hyperloom.runtime.wire import Case
from hyperloom.workload.capture import sources_of

LARGEST_TREE = 2 << 30


def folders_of(case: Case) -> set[Path]:
    """Packages, lone scripts' folders, and trees that are built whole."""
    if case.launch.entry and case.launch.entry.library.tree:
        return {Path(case.launch.entry.library.tree)}
    found = set()
    for path in sources_of([case]):
        root = path.parent if is_cpp(path) else import_root(path)
        found.add(root if path.parent == root else root / path.relative_to(root).parts[0])
    return {folder for folder in found if not found & set(folder.parents)}


def contents(folder: Path, is_whole: bool) -> Iterator[tuple[Path, bytes]]:
    size = 0
    for file in files_under(folder):
        if file.is_file() and (is_whole or is_cpp(file) or file.suffix in (".py", ".json", ".so")):
            size += file.stat().st_size
            if size > LARGEST_TREE:
                raise StoppedError(
                    f"{folder} is over {LARGEST_TREE >> 30} GiB; put it at that path on every Ray node"
                )
            yield file, file.read_bytes()
