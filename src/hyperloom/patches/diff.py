"""Unified diffs: written so that `git apply` and `patch -p1` take them, and applied without fuzz."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.runtime.loader import import_root

HUNK = re.compile(r"@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@")
NO_NEWLINE = "\n\\ No newline at end of file\n"


class PatchError(Exception):
    pass


@dataclass(frozen=True)
class Patched:
    path: Path
    text: str
    added_lines: frozenset[int]


def read_text(path: Path) -> str:
    """Keeps line endings, which a patch has to match."""
    return path.read_bytes().decode()


def lines_of(text: str) -> list[str]:
    """Unlike `splitlines`, does not break at form feeds and the like."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def patch_root(path: Path, source_roots: Sequence[Path]) -> Path:
    """Where a user would apply a patch to `path`: its source root, its repository, or beside its package."""
    for root in source_roots:
        if path.is_relative_to(root.resolve()):
            return root.resolve()
    for folder in path.parents:
        if folder.name in ("site-packages", "dist-packages") or (folder / ".git").exists():
            return folder
    return import_root(path)


def make_diff(root: Path, path: Path, before: str, after: str) -> str:
    # With a `diff --git` header, `git apply` would silently skip the file when run below a repository's top.
    name = path.relative_to(root).as_posix()
    name += "\t" * (" " in name)
    lines = difflib.unified_diff(lines_of(before), lines_of(after), f"a/{name}", f"b/{name}")
    return "".join(line if line.endswith("\n") else line + NO_NEWLINE for line in lines)


def apply_diff(diff: str, root: Path) -> list[Patched]:
    """Returns the patched texts. No file is written."""
    files: dict[Path, list[tuple[int, list[str]]]] = {}
    lines = iter(lines_of(re.sub(r"\n\\ [^\n]*\n?", "\0\n", diff)))
    for line in lines:
        if line.startswith("+++ "):
            path = (root / line[4:].partition("\t")[0].rstrip("\r\n").partition("/")[2]).resolve()
            if not path.is_relative_to(root.resolve()):
                raise PatchError(f"{path} lies outside {root}")
            hunks = files.setdefault(path, [])
        elif files and (header := HUNK.match(line)):
            old, new = int(header[2] or 1), int(header[3] or 1)
            hunks.append((int(header[1]) - bool(old), list(_hunk(lines, old, new))))
    if not any(files.values()):
        raise PatchError("the patch has no hunks")
    return [_apply(path, hunks) for path, hunks in files.items()]


def _hunk(lines: Iterator[str], old: int, new: int) -> Iterator[str]:
    while old > 0 or new > 0:
        line = next(lines, "")
        if line[:1] not in (" ", "+", "-"):
            raise PatchError("a hunk is shorter than its header says")
        old -= line[0] != "+"
        new -= line[0] != "-"
        yield line.removesuffix("\0\n")


def _apply(path: Path, hunks: list[tuple[int, list[str]]]) -> Patched:
    try:
        before = lines_of(read_text(path))
    except (OSError, UnicodeDecodeError) as error:
        raise PatchError(f"cannot read {path}: {error}") from None
    after: list[str] = []
    added, position = set(), 0
    for start, hunk in hunks:
        context = [line[1:] for line in hunk if line[0] != "+"]
        if start < position or before[start : start + len(context)] != context:
            raise PatchError(f"{path} differs from the patch near line {start + 1}")
        after += before[position:start]
        position = start + len(context)
        for line in hunk:
            if line[0] != "-":
                after.append(line[1:])
            if line[0] == "+":
                added.add(len(after))
    return Patched(path, "".join(after + before[position:]), frozenset(added))
