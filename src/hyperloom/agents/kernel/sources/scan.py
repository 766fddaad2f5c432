"""Lists one source root and parses what changed since the cached scan."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from hyperloom.agents.kernel.sources.cache import CacheEntry
from hyperloom.agents.kernel.sources.cpp_parser import parse_cpp
from hyperloom.agents.kernel.sources.definitions import Contents
from hyperloom.agents.kernel.sources.python_parser import parse_python
from hyperloom.errors import InputError

INDEX_VERSION = 1
"""Raise it whenever a parser would give another answer for the same file."""
MAX_FILES = 500_000
MAX_SOURCE_BYTES = 16 << 20
CPP_SUFFIXES = (".cu", ".cuh", ".hip", ".cpp", ".cc", ".cxx", ".h", ".hh", ".hpp", ".inl", ".inc", ".jinja")
_ASSEMBLY_SUFFIXES = (".co", ".csv")
_SYMBOL_TABLE_BYTES = 1 << 15
_NEVER_SOURCES = frozenset({"__pycache__", "node_modules", "site-packages", "dist-packages"})
_OUTPUT_UNLESS_PACKAGE = re.compile(r"runs|build|dist|torchinductor_.*|torch_compile_cache")
_SIDE_FOLDER = re.compile(r"(\w+_)?(tests?|benchmarks?)|testing|bench|examples?|tutorials?|docs|cpu")
_SIDE_FILE = re.compile(r"(test|bench|benchmark)_.*|.*_(tests?|bench|benchmark|cpu)\.\w+|conftest\.py")


class _Parsed(msgspec.Struct, array_like=True):
    stamp: tuple[int, int, int]
    contents: Contents | None


@dataclass
class Scan:
    root: Path
    files: list[str] = field(default_factory=list)
    """Relative paths, tests and benchmarks included."""
    contents: dict[str, Contents] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def scan_root(root: Path, cache_dir: Path | None) -> Scan:
    # What parses depends on the Python that does it.
    entry = CacheEntry(cache_dir, "index", INDEX_VERSION, f"{root} {sys.version_info[:2]}")
    cached = entry.load(dict[str, _Parsed]) or {}
    scan = Scan(root)
    fresh = {}
    for relative, file, counts in _walk(scan):
        scan.files.append(relative)
        if len(scan.files) > MAX_FILES:
            raise InputError(f"{root}: more than {MAX_FILES:,} source files; give a narrower --source-root")
        if not counts:
            continue
        status = file.stat()
        stamp = status.st_mtime_ns, status.st_ctime_ns, status.st_size
        parsed = cached.get(relative)
        if parsed is None or parsed.stamp != stamp:
            contents = parse_file(Path(file.path))
            parsed = _Parsed(stamp, None if contents == Contents() else contents)
        fresh[relative] = parsed
        if parsed.contents:
            scan.contents[relative] = parsed.contents
            if parsed.contents.problem:
                scan.warnings.append(f"Not indexed: {file.path}: {parsed.contents.problem}.")
    if fresh != cached and (problem := entry.save(fresh)):
        scan.warnings.append(problem)
    return scan


def read_source(path: Path) -> str:
    """Empty if unreadable: the scan has already warned of that."""
    try:
        return path.read_text("utf-8-sig", "replace") if path.stat().st_size <= MAX_SOURCE_BYTES else ""
    except OSError:
        return ""


def parse_file(path: Path) -> Contents:
    try:
        if path.suffix in _ASSEMBLY_SUFFIXES:
            return Contents(assembly=_assembly_symbols(path))
        if path.stat().st_size > MAX_SOURCE_BYTES:
            return Contents(problem=f"it is over {MAX_SOURCE_BYTES >> 20} MiB")
        text = path.read_text("utf-8-sig", "replace")
    except OSError as error:
        return Contents(problem=error.strerror)
    return parse_python(text) if path.suffix == ".py" else parse_cpp(text)


def _assembly_symbols(path: Path) -> tuple[str, ...]:
    if path.suffix == ".csv":
        header, *rows = [line.split(",") for line in read_source(path).splitlines()] or [[]]
        columns = [at for at, title in enumerate(header) if title.strip() == "knl_name"]
        return tuple(row[at].strip() for row in rows for at in columns if at < len(row))
    with path.open("rb") as file:
        strings = file.read(_SYMBOL_TABLE_BYTES).split(b"\0")
    return tuple(text[:-3].decode() for text in strings if re.fullmatch(rb"\w+\.kd", text))


def _walk(scan: Scan) -> Iterator[tuple[str, os.DirEntry[str], bool]]:
    """Each source file, and whether its definitions count."""
    folders = [("", True)]
    while folders:
        prefix, counts = folders.pop()
        try:
            entries = {entry.name: entry for entry in os.scandir(scan.root / prefix)}
        except OSError as error:
            scan.warnings.append(f"Not indexed: {scan.root / prefix}: {error.strerror}.")
            continue
        if prefix and not _holds_sources(prefix.split("/")[-2], entries):
            continue
        in_hsa = "/hsa/" in f"/{scan.root.name}/{prefix}"
        suffixes = (".py", *CPP_SUFFIXES, *(_ASSEMBLY_SUFFIXES if in_hsa else ()))
        for name, entry in sorted(entries.items()):
            if name.startswith(".") or name in _NEVER_SOURCES or not name.isprintable():
                continue
            if entry.is_symlink():
                # A target inside the root is found under its own name.
                target = Path(os.path.realpath(entry))
                if not target.is_relative_to(scan.root) and (target.is_dir() or name.endswith(suffixes)):
                    scan.warnings.append(f"Not indexed: {entry.path} links to outside its source root.")
            elif entry.is_dir():
                folders.append((f"{prefix}{name}/", counts and not _SIDE_FOLDER.fullmatch(name)))
            elif name.endswith(suffixes) and entry.is_file():
                is_side = _SIDE_FILE.fullmatch(name) or _is_hipified(name, entries)
                yield prefix + name, entry, counts and not is_side


def _holds_sources(name: str, entries: dict[str, os.DirEntry[str]]) -> bool:
    if "pyvenv.cfg" in entries or "conda-meta" in entries:
        return False
    return "__init__.py" in entries or not _OUTPUT_UNLESS_PACKAGE.fullmatch(name)


def _is_hipified(name: str, entries: dict[str, os.DirEntry[str]]) -> bool:
    """A ROCm build writes these beside their CUDA originals, and overwrites them."""
    original = name[:-4] + ".cu" if name.endswith(".hip") else name.replace("_hip.", ".")
    return original != name and original in entries and not name.endswith(".py")
