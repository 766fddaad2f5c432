"""The modules of an edit, before and after it, and the top-level names that each statement refers to."""

import ast
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.patches.diff import Patched, PatchError, read_text
from hyperloom.patches.guards.python_scopes import Binding, in_own_scope, mentions
from hyperloom.runtime.loading.loader import import_root
from hyperloom.runtime.loading.slices import Outline, Statement, outline
from hyperloom.runtime.loading.syntax import Import, bound_by

Name = tuple[Path, str]
"""A top-level name of a file."""
CUSTOMARY_IMPORTS = frozenset({"tl", "gluon", "gl"})
"""Triton's. They stand on most lines of a kernel, which a second name would make hard to read."""


@dataclass(frozen=True)
class Reference:
    node: ast.AST
    target: Name
    is_foreign: bool = False
    """Whether it is the name that an import takes, as opposed to the one that it binds."""


@dataclass(frozen=True)
class Version:
    text: str
    outline: Outline

    @functools.cached_property
    def by_name(self) -> dict[str, list[Statement]]:
        found: dict[str, list[Statement]] = {}
        for statement in self.outline.statements:
            for name in statement.names:
                found.setdefault(name, []).append(statement)
        return found

    def of(self, name: str) -> list[Statement]:
        return self.by_name.get(name, [])

    def code_of(self, name: str) -> list[str]:
        return [ast.dump(each.node) for each in self.of(name)]


@dataclass(frozen=True)
class Module:
    shipped: Version
    edited: Version
    is_new: bool

    def changes(self, name: str) -> bool:
        if self.is_new or self.shipped is self.edited or self.only_imports(name):
            return False
        return self.shipped.code_of(name) != self.edited.code_of(name)

    def only_imports(self, name: str) -> bool:
        """`import torch` binds the same thing whoever writes it, so it needs no second name."""
        nodes = [each.node for each in (*self.shipped.of(name), *self.edited.of(name))]
        is_plain = all(isinstance(node, ast.Import) and not node.names[0].asname for node in nodes)
        if name in CUSTOMARY_IMPORTS and not self.shipped.of(name):
            is_plain = all(isinstance(node, Import) for node in nodes)
        is_taken = not self.shipped.of(name) and any(
            name in each.reads for each in self.shipped.outline.statements
        )
        return is_plain and not is_taken


class Modules:
    def __init__(self, files: Sequence[Patched], home: Path) -> None:
        self._edits = {file.path: file.text for file in files}
        self._roots = list(dict.fromkeys(map(import_root, [home, *self._edits])))
        # Imports may lead through a whole framework, which is read only if that can reach a change.
        self._follows_imports = bool(self._edits.keys() - {home})
        self._modules: dict[Path, Module] = {}

    def __getitem__(self, path: Path) -> Module:
        if path not in self._modules:
            try:
                text = read_text(path) if path.is_file() else ""
                shipped = Version(text, outline(text, str(path)))
                after = self._edits.get(path)
                edited = shipped if after is None else Version(after, outline(after, str(path)))
            except (OSError, SyntaxError, ValueError) as error:
                raise PatchError(f"cannot read {path.name} as Python: {error}") from None
            self._modules[path] = Module(shipped, edited, not path.is_file())
        return self._modules[path]

    def uses(self, name: Name) -> Iterator[Name]:
        path, word = name
        edited = self[path].edited
        for statement in edited.of(word):
            yield from (each.target for each in self.references(path, statement.node))
        if not edited.of(word):
            for star in edited.outline.stars:
                if file := self._file_of(self._source(path, star)):
                    yield file, word

    def references(self, path: Path, statement: ast.AST) -> Iterator[Reference]:
        attributes = {node.value: node for node in ast.walk(statement) if isinstance(node, ast.Attribute)}
        for mention in mentions(statement, {}, {}):
            if mention.imports is None:
                yield Reference(mention.node, (path, mention.name))
            if mention.node in attributes:
                imports = self._imports(path, mention.name) if mention.imports is None else mention.imports
                stems = {stem for binding in imports for stem in self._modules_bound(path, binding, ())}
                node = mention.node
                while stems and node in attributes:
                    node = attribute = attributes[node]
                    for file in filter(None, map(self._file_of, stems)):
                        yield Reference(node, (file, attribute.attr))
                    stems = {inner for stem in stems for inner in self._modules_in(stem, attribute.attr, ())}
        for each in ast.walk(statement):
            if isinstance(each, ast.ImportFrom) and (source := self._file_of(self._source(path, each))):
                yield from (Reference(alias, (source, alias.name), is_foreign=True) for alias in each.names)

    def _imports(self, path: Path, name: str) -> list[Binding]:
        nodes = (node for each in self[path].edited.of(name) for node in in_own_scope(each.node))
        imports = (node for node in nodes if isinstance(node, Import))
        return [(node, alias) for node in imports for alias in node.names if bound_by(alias) == name]

    def _modules_bound(self, path: Path, binding: Binding, seen: tuple[Name, ...]) -> Iterator[Path]:
        """Modules are given as paths without a suffix, since a package may be a bare folder."""
        node, alias = binding
        if isinstance(node, ast.Import):
            if stem := self._absolute(path, alias.name if alias.asname else bound_by(alias)):
                yield stem
        elif stem := self._source(path, node):
            yield from self._modules_in(stem, alias.name, seen)

    def _modules_in(self, stem: Path, name: str, seen: tuple[Name, ...]) -> Iterator[Path]:
        if self._exists(stem / name):
            yield stem / name
        if (file := self._file_of(stem)) and (file, name) not in seen:
            for binding in self._imports(file, name):
                yield from self._modules_bound(file, binding, (*seen, (file, name)))

    def _source(self, path: Path, node: ast.ImportFrom) -> Path | None:
        if not node.level:
            return self._absolute(path, node.module or "")
        if node.level > len(path.parents):
            return None
        return path.parents[node.level - 1].joinpath(*(node.module or "").split("."))

    def _absolute(self, path: Path, dotted: str) -> Path | None:
        stems = (root.joinpath(*dotted.split(".")) for root in (import_root(path), *self._roots))
        return next(filter(self._exists, stems), None)

    def _exists(self, stem: Path) -> bool:
        return bool(self._file_of(stem)) or stem.is_dir() or any(stem in each.parents for each in self._edits)

    def _file_of(self, stem: Path | None) -> Path | None:
        if stem is None or not self._follows_imports:
            return None
        files = (stem / "__init__.py", stem.parent / f"{stem.name}.py")
        return next((file.resolve() for file in files if file in self._edits or file.is_file()), None)
