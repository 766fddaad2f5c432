"""The functions that lead to a kernel's launch, and that the input's operator may stand for."""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.parsing.python import names_in, parse
from hyperloom.records.triage import Frame, Source
from hyperloom.runtime.loading.loader import import_root


@dataclass(frozen=True)
class Callee:
    path: Path
    name: str
    """Of a top-level function, or of the autograd Function that has `function` as its `forward`."""
    function: ast.FunctionDef
    is_autograd: bool = False

    def stands_for(self, operator: str) -> bool:
        """An input has the arguments of the operator around a launch, and those of no other function."""
        theirs, ours = _words(operator.rpartition("::")[2]), _words(self.name)
        return f" {theirs} " in f" {ours} " or f" {ours} " in f" {theirs} "


def callees_of(source: Source, frames: Sequence[Frame]) -> Iterator[tuple[Callee, bool]]:
    """Innermost first, each with whether it names the kernel itself."""
    files = [source.path, *filter(None, (_here(frame.path, source.path) for frame in frames))]
    left = [callee for file in dict.fromkeys(files) for callee in _defined_in(file)]
    on_stack = {frame.function for frame in frames}
    left.sort(key=lambda callee: callee.function.name not in on_stack)
    names = {source.function}
    while reaching := [callee for callee in left if names & _mentions(callee.function)]:
        yield from ((callee, source.function in names) for callee in reaching)
        left = [callee for callee in left if callee not in reaching]
        names = {callee.name for callee in reaching} - {source.function}


def _words(name: str) -> str:
    return " ".join(re.findall(r"[a-z0-9]+", name.lower()))


def _mentions(function: ast.FunctionDef) -> set[str]:
    return names_in(function) | {node.attr for node in ast.walk(function) if isinstance(node, ast.Attribute)}


def _here(spelled: str, near: Path) -> Path | None:
    """A frame's file, which may be spelled for another machine. It is run, so no other tree is searched."""
    parts, root = [part for part in Path(spelled).parts if part not in ("/", "..")], import_root(near)
    folders = [folder for folder in near.parents if folder.is_relative_to(root)]
    files = (folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in folders)
    try:
        return next((file for file in files if file.suffix == ".py" and file.is_file()), None)
    except (OSError, ValueError):
        return None


def _defined_in(file: Path) -> Iterator[Callee]:
    try:
        module = parse(file.read_text(errors="replace"))
    except (OSError, SyntaxError, ValueError):
        return
    for node in module.body:
        if isinstance(node, ast.FunctionDef):
            if not any(re.search(r"\bjit\b", ast.unparse(each)) for each in node.decorator_list):
                yield Callee(file, node.name, node)
        elif isinstance(node, ast.ClassDef) and any(ast.unparse(b).endswith("Function") for b in node.bases):
            for member in node.body:
                if isinstance(member, ast.FunctionDef) and member.name == "forward":
                    yield Callee(file, node.name, member, is_autograd=True)
