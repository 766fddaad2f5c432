"""Follows a launcher through calls, imports and includes to the definitions that it can start."""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from hyperloom.agents.kernel.sources.index import Match, SourceIndex, shared_length
from hyperloom.agents.kernel.sources.python_parser import parse_module, statements
from hyperloom.agents.kernel.sources.scan import read_source
from hyperloom.parsing.python import Function
from hyperloom.runtime.native.includes import CPP_SUFFIXES

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)', re.M)
_MOST_FILES = 40
"""A launcher whose calls fan out over more files than this says little about any of them."""


class Place(NamedTuple):
    """A name in a file. With no name, the whole file."""

    path: Path
    name: str | None = None


class _Import(NamedTuple):
    module: str
    level: int
    name: str | None


class _Module:
    def __init__(self, path: Path) -> None:
        self.tree = parse_module(read_source(path)) or ast.Module([], [])
        self.bound: defaultdict[str, list[ast.AST]] = defaultdict(list)
        nodes = list(statements(self.tree.body))
        self.imports = _imports(nodes)
        for node in nodes:
            if isinstance(node, Function | ast.ClassDef):
                self.bound[node.name].append(node)
            elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Attribute):
                self.bound[target.attr].append(node.value)  # self.run = some_launcher
        for node in self.tree.body:
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self.bound[node.targets[0].id].append(node.value)

    @cached_property
    def strings(self) -> list[str]:
        return list(_file_names([self.tree]))


class Reach:
    def __init__(self, index: SourceIndex) -> None:
        self._index = index
        self._module = cache(_Module)
        self._next = cache(lambda place: list(self._neighbours(place)))

    def levels(
        self, path: Path, function: str | None, candidates: Sequence[Match], depth: int
    ) -> Iterator[list[Match]]:
        """The candidates that are 0, 1, ... `depth` steps away."""
        known = path.suffix == ".py" and function in self._module(path).bound
        level = [Place(path, function if known else None)]
        seen = set(level)
        for step in range(depth + 1):
            if step:
                reached = (each for place in level for each in self._next(place) if each not in seen)
                level = list(dict.fromkeys(reached))
                seen.update(level)
            here = set(level)
            yield [c for c in candidates if here & {Place(c.path), Place(c.path, c.definition.function)}]
            if len({place.path for place in level}) > _MOST_FILES:
                return

    def foreign_module(self, path: Path, name: str) -> str | None:
        """The module from which a file imports `name`, if that lies under no source root."""
        imports = self._module(path).imports.get(name, []) if path.suffix == ".py" else []
        if imports and not any(each.level or self._module_files(path, each.module, 0) for each in imports):
            return imports[0].module
        return None

    def _neighbours(self, place: Place) -> Iterator[Place]:
        path = place.path
        if path.suffix != ".py":
            yield from self._files_named(path, _INCLUDE.findall(read_source(path)))
            return
        module = self._module(path)
        nodes = [module.tree] if place.name is None else module.bound.get(place.name, [])
        if place.name and not nodes:  # Passed on from elsewhere, as by an __init__.py.
            yield from self._lookup(path, [place.name])
        # An import inside the function hides any other of the same name.
        local = _imports(statements(nodes)) if place.name else {}
        for words in dict.fromkeys(_references(nodes)):
            if words[0] in local:
                yield from self._imported(path, local[words[0]], words[1:])
            else:
                yield from self._lookup(path, words)
        # A template is often opened at the top of the file and used further down.
        yield from self._files_named(path, _file_names(nodes) if place.name else module.strings)

    def _lookup(self, path: Path, words: Sequence[str]) -> Iterator[Place]:
        module = self._module(path)
        first, *rest = words[1:] if words[0] in ("self", "cls") and len(words) > 1 else words
        if first in module.bound:
            yield Place(path, first)
        imports = module.imports.get(first, [])
        if not imports and first not in module.bound:
            imports = [each._replace(name=first) for each in module.imports.get("*", [])]
        yield from self._imported(path, imports, rest)

    def _imported(self, path: Path, imports: list[_Import], rest: Sequence[str]) -> Iterator[Place]:
        for each in imports:
            dotted = [*filter(None, each.module.split(".")), *filter(None, [each.name]), *rest]
            for split in range(len(dotted) - 1, -1 if each.level else 0, -1):
                if files := self._module_files(path, ".".join(dotted[:split]), each.level):
                    yield from (Place(file, dotted[split]) for file in files)
                    break

    def _module_files(self, importer: Path, module: str, level: int) -> list[Path]:
        stem = module.replace(".", "/")
        endings = [f"{stem}.py", f"{stem}/__init__.py"] if stem else ["__init__.py"]
        if level:
            base = importer.parents[min(level, len(importer.parents)) - 1]
            return [file for ending in endings for file in self._index.ending_with(str(base / ending))]
        return _nearest(
            importer,
            [
                file
                for ending in endings
                for file in self._index.ending_with(ending)
                # The first name must be a top-level one: `triton` is not `aiter/ops/triton`.
                if not ((top := file.parents[ending.count("/")]) / "__init__.py").exists()
                or top == importer.parent
            ],
        )

    def _files_named(self, origin: Path, names: Iterable[str]) -> Iterator[Place]:
        for name in names:
            beside = self._index.ending_with(os.path.normpath(origin.parent / name))
            yield from map(Place, beside or _nearest(origin, self._index.ending_with(name.lstrip("./"))))


def _imports(nodes: Iterable[ast.AST]) -> dict[str, list[_Import]]:
    imports = defaultdict(list)
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                module = alias.name if alias.asname else alias.name.partition(".")[0]
                imports[alias.asname or module].append(_Import(module, 0, None))
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                imports[alias.asname or alias.name].append(_Import(node.module or "", node.level, alias.name))
    return imports


def _nearest(origin: Path, files: list[Path]) -> list[Path]:
    shared = [shared_length(origin.parts, file.parts) for file in files]
    return [file for file, length in zip(files, shared, strict=True) if length == max(shared)]


def _references(nodes: Iterable[ast.AST]) -> Iterator[tuple[str, ...]]:
    """Each dotted name that the code reads."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        words: list[str] = []
        while isinstance(node, ast.Attribute):
            words.insert(0, node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            yield node.id, *words
        else:
            stack += ast.iter_child_nodes(node)


def _file_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in (each for root in nodes for each in ast.walk(root)):
        if isinstance(node, ast.Constant) and isinstance(text := node.value, str):
            if text.endswith(CPP_SUFFIXES) and "\n" not in text:
                yield text
            else:
                yield from _INCLUDE.findall(text)
