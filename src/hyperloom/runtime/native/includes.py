"""The files that a library is built from, found by following its includes."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

from hyperloom.runtime.wire import Library

CPP_SUFFIXES = (".cu", ".cuh", ".hip", ".cpp", ".cc", ".cxx", ".h", ".hh", ".hpp", ".inl", ".inc", ".jinja")
DEVICE_SUFFIXES = (".cu", ".cuh", ".hip")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
Graph = dict[Path, set[Path]]
"""Each file, with those that it includes. Every branch of an `#if` counts."""


def is_cpp(path: str | Path) -> bool:
    return str(path).endswith(CPP_SUFFIXES)


def graph_of(library: Library, overlay: Mapping[str, str] | None = None) -> Graph:
    overlay, by_name = overlay or {}, defaultdict[str, list[Path]](list)
    for file in filter(is_cpp, files_under(Path(library.tree))) if library.tree else ():
        by_name[file.name].append(file)

    def found(name: str, user: Path) -> list[Path]:
        for folder in (str(user.parent), *library.include_dirs):
            path = Path(os.path.normpath(Path(folder, name)))
            if str(path) in overlay or os.path.isfile(path):  # noqa: PTH113 (it survives a name that is too long)
                return [path]
        return [each for each in by_name[Path(name).name] if each.as_posix().endswith(f"/{name}")]

    graph: Graph = {}
    pending = list(map(Path, library.sources)) or [each for files in by_name.values() for each in files]
    while pending:
        file = pending.pop()
        if file not in graph and (str(file) in overlay or file.is_file()):
            text = overlay[str(file)] if str(file) in overlay else file.read_text(errors="replace")
            graph[file] = {each for name in _INCLUDE.findall(text) for each in found(name, file)}
            pending += graph[file]
    return graph


def files_under(tree: Path) -> Iterator[Path]:
    """Without build folders: their absolute paths would lead a build back into the user's tree."""
    for folder, inner, files in os.walk(tree):
        if Path(folder) != tree and {"CMakeCache.txt", "build.ninja", "pyvenv.cfg", "run.json"} & set(files):
            inner.clear()
            continue
        inner[:] = [name for name in inner if name not in (".git", "__pycache__", "kernel_opt")]
        links = [name for name in inner if Path(folder, name).is_symlink()]
        yield from (Path(folder, name) for name in files + links)
