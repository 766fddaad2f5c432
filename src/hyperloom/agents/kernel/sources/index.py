"""The kernel definitions under all source roots. Nothing is read until it is first asked for."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from hyperloom.agents.kernel.sources.definitions import KernelDefinition
from hyperloom.agents.kernel.sources.frameworks import framework_of_file, framework_of_parts, installed_roots
from hyperloom.agents.kernel.sources.scan import Scan, scan_root
from hyperloom.errors import InputError
from hyperloom.parsing.symbols import Symbol, parse_symbol
from hyperloom.records.triage import Source

_SHORTEST_PREFIX = 12
_SHORTEST_STEM = 5
_DISTINCTIVE_STEM = 16


@dataclass(frozen=True)
class Match:
    path: Path
    definition: KernelDefinition

    @property
    def source(self) -> Source:
        return Source(path=self.path, line=self.definition.line, function=self.definition.function)


class SourceIndex:
    def __init__(self, roots: Sequence[Path], cache_dir: Path | None) -> None:
        self._given = [root.expanduser().resolve() for root in roots]
        for root, resolved in zip(roots, self._given, strict=True):
            if not resolved.is_dir():
                raise InputError(f"--source-root {root}: no such folder")
        self._cache_dir = cache_dir
        self._files = cache(self._files_called)
        self.ending_with = cache(self._ending_with)
        self.warnings: list[str] = []

    @cached_property
    def roots(self) -> list[Path]:
        return list(dict.fromkeys([*self._given, *installed_roots(self._given)]))

    def root_of(self, path: Path) -> Path | None:
        return next((root for root in self.roots if path.is_relative_to(root)), None)

    def framework(self, path: Path) -> str | None:
        root = self.root_of(path)
        return framework_of_file(path, root) if root else None

    def named(self, symbol: Symbol) -> list[Match]:
        """Definitions whose device name could be this one, in any namespace."""
        name = symbol.name
        found = list(self._by_name.get(name, ()))
        if symbol.is_prefix and len(name) >= _SHORTEST_PREFIX:
            found = [each for key, group in self._by_name.items() if key.startswith(name) for each in group]
        if not found and not symbol.cpp:
            found = self._decorated(symbol)
        return list(dict.fromkeys(found))

    def is_assembly(self, symbol: Symbol) -> bool:
        if symbol.is_prefix and len(symbol.name) >= _SHORTEST_PREFIX:
            return any(name.startswith(symbol.qualified) for name in self._assembly)
        return symbol.qualified in self._assembly

    def locate(self, written: str) -> list[Path]:
        """The files that a path from another machine may mean: those that share its longest ending."""
        parts = PurePosixPath(written).parts
        if not parts or "\0" in written:
            return []
        if written.startswith("/") and (here := Path(os.path.realpath(written))) in self._files(here.name):
            return [here]
        framework = framework_of_parts(parts[:-1])
        lengths = {
            file: shared_length(parts[::-1], file.parts[::-1])
            for file in self._files(parts[-1])
            if framework is None or self.framework(file) in (framework, None)
        }
        longest = max(lengths.values(), default=0)
        # A file name alone is too weak, unless the file lies directly in a root or nothing more was written.
        return [
            file
            for file, length in lengths.items()
            if length == longest and (length >= min(2, len(parts)) or file.parent in self.roots)
        ]

    def _ending_with(self, ending: str) -> list[Path]:
        tail = "/" + ending.lstrip("/")
        return [file for file in self._files(tail.rpartition("/")[2]) if file.as_posix().endswith(tail)]

    def _files_called(self, name: str) -> list[Path]:
        return list(dict.fromkeys(root / relative for root, relative in self._by_file_name.get(name, ())))

    def _decorated(self, symbol: Symbol) -> list[Match]:
        """Definitions whose name is the longest start of this one, where the rest is a known decoration."""
        name = symbol.name
        for length in range(min(len(name), self._longest_name), _SHORTEST_STEM - 1, -1):
            stem, rest = name[:length], name[length:]
            found = list(self._by_name.get(f"{stem}*", ())) if _may_be_generated(stem, rest) else []
            if rest.startswith("_"):
                found += [c for c in self._by_name.get(stem, ()) if _decorates(rest[1:], c, symbol.is_prefix)]
            if found:
                return found
        return []

    @cached_property
    def _scans(self) -> list[Scan]:
        scans = [scan_root(root, self._cache_dir) for root in self.roots]
        self.warnings += [warning for scan in scans for warning in scan.warnings]
        return scans

    @cached_property
    def _by_file_name(self) -> dict[str, list[tuple[Path, str]]]:
        files = defaultdict(list)
        for scan in self._scans:
            for relative in scan.files:
                files[relative.rpartition("/")[2]].append((scan.root, relative))
        return files

    @cached_property
    def _by_name(self) -> dict[str, list[Match]]:
        candidates = defaultdict(list)
        for candidate in self._candidates():
            definition = candidate.definition
            renamed = definition.kind == "flydsl" and definition.stems
            for name in {*definition.stems} if renamed else {definition.function, *definition.stems}:
                candidates[name].append(candidate)
        return candidates

    @cached_property
    def _longest_name(self) -> int:
        return max(map(len, self._by_name), default=0)

    def _candidates(self) -> Iterator[Match]:
        macros = {
            name for scan in self._scans for each in scan.contents.values() for name in each.kernel_macros
        }
        for scan in self._scans:
            for relative, contents in scan.contents.items():
                if kernels := [
                    d for d in contents.definitions if not d.macros or macros.intersection(d.macros)
                ]:
                    path = scan.root / relative
                    yield from (Match(path, definition) for definition in kernels)

    @cached_property
    def _assembly(self) -> set[str]:
        names = {name for scan in self._scans for each in scan.contents.values() for name in each.assembly}
        return {parse_symbol(name, demanglers=()).qualified for name in names}


def shared_length(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = zip(first, second, strict=False)
    return next((at for at, (a, b) in enumerate(pairs) if a != b), min(len(first), len(second)))


def _may_be_generated(stem: str, rest: str) -> bool:
    """A short stem also starts unrelated names. What `repr=` appends is dtypes, layouts and sizes."""
    words = rest.strip("_").split("_")[:2]
    return len(stem) >= _DISTINCTIVE_STEM or all(re.search(r"[A-Z\d]", word) for word in words)


def _decorates(rest: str, candidate: Match, cut: bool) -> bool:
    definition = candidate.definition
    if definition.kind == "flydsl" and re.fullmatch(r"\d+", rest):  # FlyDSL numbers its kernels.
        return True
    return any(rest.startswith(f"{key}_") or (cut and key.startswith(rest)) for key in definition.constants)
