"""The files that a backend may edit."""

import ast
import functools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.patches.diff import PatchError, apply_diff, lines_of, make_diff, patch_root, read_text
from hyperloom.patches.drafts import edited_texts
from hyperloom.records.judging import Variant
from hyperloom.runtime.loading.slices import Statement, closure, outline
from hyperloom.runtime.loading.syntax import Import, first_line_of
from hyperloom.runtime.wire import Case

ALWAYS_IMPORTABLE = frozenset({"torch", "triton", *sys.stdlib_module_names})
Texts = Mapping[str, str]
"""Whole files, by their path from the root."""


@dataclass(frozen=True)
class Sources:
    root: Path
    shipped: Texts
    start: Texts
    """With the best patch so far."""
    entries: frozenset[str]
    """What the judge calls: launchers or their classes, or kernels whose launch alone was recorded."""
    kernels: frozenset[str]
    """With their device functions."""

    @classmethod
    def of(cls, cases: Sequence[Case], start: Variant | None, source_roots: Sequence[Path]) -> "Sources":
        defined = [each for case in cases for each in (case.launch.kernel, *case.launch.helpers)]
        paths = cls.paths_of(cases)
        root = start.root if start else patch_root(paths[0], source_roots)
        patched = {each.path: each.text for each in (apply_diff(start.diff, root) if start else ())}
        names = {
            path: path.relative_to(root).as_posix()
            for path in (*paths, *patched)
            if path.is_relative_to(root)
        }
        shipped = {name: read_text(path) for path, name in names.items() if path.exists()}
        return cls(
            root,
            shipped,
            shipped | {names[path]: text for path, text in patched.items()},
            frozenset(case.callee.owner or case.callee.name for case in cases),
            frozenset(each.function for each in defined),
        )

    @classmethod
    def paths_of(cls, cases: Sequence[Case]) -> list[Path]:
        sites = [case.site for case in cases if case.callee.is_function]
        defined = [each for case in cases for each in (case.launch.kernel, *case.launch.helpers)]
        return [Path(each.path) for each in sites] + [Path(each.path) for each in defined]

    @functools.cached_property
    def editable(self) -> list[str]:
        return [name for name in self.start if name.endswith(".py")]

    def diff(self, texts: Texts) -> str:
        return "".join(
            make_diff(self.root, self.root / name, self.shipped.get(name), text)
            for name, text in {**self.start, **texts}.items()
            if text != self.shipped.get(name)
        )

    def texts_of(self, diff: str) -> Texts:
        patched = {
            each.path.relative_to(self.root).as_posix(): each.text for each in apply_diff(diff, self.root)
        }
        return {**self.shipped, **patched}

    def edited_by(self, diff: str) -> Texts:
        """As a person or a model writes one, of the files on disk."""
        editable = {self.root / name: name for name in self.editable}
        texts = edited_texts(diff, [self.root, Path.cwd()], editable)
        if others := [path for path in texts if path not in editable]:
            raise PatchError(f"it changes {others[0]}, and may change only {', '.join(self.editable)}")
        return {**self.start, **{editable[path]: text for path, text in texts.items()}}

    def excerpts(self, texts: Texts) -> dict[str, list[str]]:
        """The runs of lines that the judged calls need. A framework's file can have thousands of others."""
        found: dict[str, list[str]] = {}
        for name, statements in self._reached(texts).items():
            lines, end = lines_of(texts[name]), 0
            for first, last in sorted({span_of(each.node, lines) for each in statements}):
                if name in found and not "".join(lines[end:first]).strip():
                    found[name][-1] += "".join(lines[end:last])
                else:
                    found.setdefault(name, []).append("".join(lines[first:last]))
                end = last
        return found

    def lines_shown(self, texts: Texts, name: str) -> set[int]:
        """The numbers of one file's lines in the excerpts."""
        nodes = (each.node for each in self._reached(texts)[name])
        lines = lines_of(texts[name])
        return {line + 1 for node in nodes for line in range(*span_of(node, lines))}

    def additions(self, texts: Texts) -> dict[str, list[Statement]]:
        """Each Python file's top-level statements that bind only names which its start lacks."""
        found = {}
        for name in (each for each in self.editable if each.endswith(".py")):
            old, new = (outline(each[name], name).statements for each in (self.start, texts))
            known = {word for each in old for word in each.names}
            found[name] = [each for each in new if each.binds and known.isdisjoint(each.binds)]
        return found

    def without_leftovers(self, texts: Texts) -> Texts:
        """A function that was added and is no longer called would be refused, as code that no call runs."""
        if self.objection(texts):
            return texts
        tidied = dict(texts)
        for name, added in self.additions(texts).items():
            lines, shown = lines_of(texts[name]), self.lines_shown(texts, name)
            for node in (each.node for each in reversed(added)):
                if isinstance(node, ast.FunctionDef) and node.lineno not in shown:
                    del lines[slice(*span_of(node, lines))]
            tidied[name] = "".join(lines)
        return tidied

    def objection(self, texts: Texts) -> str | None:
        """Why these texts break the brief's rules, if they do. The judge rules on what may be changed."""
        for name in (each for each in self.editable if texts[each] != self.start[each]):
            try:
                compile(texts[name].removeprefix("\ufeff"), name, "exec", dont_inherit=True)
            except SyntaxError as error:
                return f"{name}:{error.lineno}: SyntaxError: {error.msg}, in `{(error.text or '').strip()}`"
            except (ValueError, RecursionError, MemoryError) as error:
                return f"{name} is no Python: {error}"
            for package in (
                _packages(name, texts[name]) - _packages(name, self.start[name]) - ALWAYS_IMPORTABLE
            ):
                return f"it imports {package}, which {name} does not use and the workload may lack"
        return None

    def _reached(self, texts: Texts) -> dict[str, list[Statement]]:
        """Each file's top-level statements that the judged calls need, followed by name across the files."""
        outlines = {name: outline(texts[name], name).statements for name in self.editable}
        wanted = closure(self.entries | self.kernels, (each for own in outlines.values() for each in own))
        return {name: [each for each in own if each.names & wanted] for name, own in outlines.items()}


def _packages(name: str, text: str) -> set[str]:
    modules = [
        "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else node.names[0].name
        for node in (each.node for each in outline(text, name).statements)
        if isinstance(node, Import)
    ]
    return {each if each.startswith(".") else each.partition(".")[0] for each in modules}


def span_of(node: ast.stmt, lines: Sequence[str]) -> tuple[int, int]:
    """With its decorators, and the comments above it."""
    first = first_line_of(node) - 1
    while first and lines[first - 1].startswith("#"):
        first -= 1
    return first, node.end_lineno or 0
