"""Unified diffs: written so that `git apply` and `patch -p1` take them, and applied without fuzz."""

import difflib
import hashlib
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hyperloom.records.judging import Variant
from hyperloom.runtime.loading.loader import import_root

HUNK = re.compile(r"@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
NO_NEWLINE = "\n\\ No newline at end of file\n"
NO_FILE = "/dev/null"
CONTEXT = 3


class PatchError(Exception):
    pass


@dataclass(frozen=True)
class Hunk:
    start: int
    lines: tuple[str, ...]

    @property
    def context(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]


@dataclass(frozen=True)
class FileDiff:
    old_name: str
    new_name: str
    hunks: list[Hunk]

    @property
    def name(self) -> str:
        """From the root."""
        return self.new_name.partition("/")[2]


@dataclass(frozen=True, order=True)
class Edit:
    start: int
    end: int
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Patched:
    path: Path
    text: str
    added_lines: frozenset[int]


def read_text(path: Path) -> str:
    """Keeps line endings, which a patch has to match."""
    return path.read_bytes().decode()


def digest(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


def lines_of(text: str) -> list[str]:
    """Unlike `splitlines`, does not break at form feeds and the like."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def newline_of(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def patch_root(path: Path, source_roots: Sequence[Path]) -> Path:
    """Where a user would apply a patch to `path`: its source root, its repository, or beside its package."""
    for root in source_roots:
        if path.is_relative_to(root.resolve()):
            return root.resolve()
    for folder in path.parents:
        if folder.name in ("site-packages", "dist-packages") or (folder / ".git").exists():
            return folder
    return import_root(path)


def is_only_tables(diff: str) -> bool:
    return {Path(file.new_name).suffix for file in parse_diff(diff)} == {".json"}


def inside(root: Path, name: str) -> Path:
    path = (root / name.replace("\0", "")).resolve()
    if not path.is_relative_to(root.resolve()):
        raise PatchError(f"{name} leads to {path}, outside {root}")
    return path


def make_diff(root: Path, path: Path, before: str | None, after: str) -> str:
    """`before` is None for a new file."""
    # With a `diff --git` header, `git apply` would silently skip the file when run below a repository's top.
    name = path.relative_to(root).as_posix()
    if " " in name:
        name += "\t"
    old_name = NO_FILE if before is None else f"a/{name}"
    lines = difflib.unified_diff(lines_of(before or ""), lines_of(after), old_name, f"b/{name}")
    return "".join(line if line.endswith("\n") else line + NO_NEWLINE for line in lines)


def diff_of_edits(root: Path, path: Path, before: Sequence[str], edits: Sequence[Edit]) -> str:
    """Exactly these, in order. An ordinary diff may show lines that have moved as the ones that stayed."""
    groups: list[list[Edit]] = []
    for edit in edits:
        if groups and edit.start - groups[-1][-1].end <= 2 * CONTEXT:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    lines, shift = lines_of(make_diff(root, path, "", "\n"))[:2], 0
    for group in groups:
        position = start = max(0, group[0].start - CONTEXT)
        end, body = min(len(before), group[-1].end + CONTEXT), list[str]()
        for edit in group:
            body += [" " + line for line in before[position : edit.start]]
            body += ["-" + line for line in before[edit.start : edit.end]] + [
                "+" + line for line in edit.lines
            ]
            position = edit.end
        growth = sum(len(edit.lines) - (edit.end - edit.start) for edit in group)
        lines.append(f"@@ -{start + 1},{end - start} +{start + shift + 1},{end - start + growth} @@\n")
        lines += body + [" " + line for line in before[position:end]]
        shift += growth
    return "".join(line if line.endswith("\n") else line + NO_NEWLINE for line in lines)


def parse_diff(diff: str) -> list[FileDiff]:
    files: list[FileDiff] = []
    lines, previous = iter(lines_of(re.sub(r"\n\\ [^\n]*\n?", "\0\n", diff))), ""
    for line in lines:
        if line.startswith("+++ ") and previous.startswith("--- "):
            old, new = (each[4:].partition("\t")[0].strip() for each in (previous, line))
            files.append(FileDiff(old, new, []))
        elif files and (header := HUNK.match(line)):
            old_count, new_count = int(header[2] or 1), int(header[3] or 1)
            files[-1].hunks.append(
                Hunk(int(header[1]) - bool(old_count), tuple(_hunk(lines, old_count, new_count)))
            )
        elif files and re.match(r"\+|-(?!-)", line) and previous.startswith("@@"):
            raise PatchError("a hunk is longer than its header says")
        previous = line
    if not files or not all(file.hunks for file in files):
        raise PatchError("it is not a unified diff" if not files else "a file in it has no hunks")
    return files


def apply_diff(diff: str, root: Path) -> list[Patched]:
    """Returns the patched texts. No file is written."""
    return compose([(diff, root)]) if diff else []


def compose(diffs: Iterable[tuple[str, Path]]) -> list[Patched]:
    """Applies several diffs that were each made against the files as they are now."""
    originals: dict[Path, list[str]] = {}
    edits: dict[Path, set[Edit]] = {}
    for diff, root in diffs:
        for file in parse_diff(diff):
            path = inside(root, file.name)
            before = originals.setdefault(path, original_lines(path, file))
            for hunk in file.hunks:
                if hunk.start < 0 or before[hunk.start : hunk.start + len(hunk.context)] != hunk.context:
                    raise PatchError(f"{path} differs from the patch near line {hunk.start + 1}")
                edits.setdefault(path, set()).update(edits_of(hunk))
            if file.old_name == NO_FILE and len(edits[path]) > 1:
                raise PatchError(f"two patches create {path}, with different contents")
    return [edited(path, originals[path], edits[path]) for path in edits]


def overlay_of(files: Iterable[Patched]) -> dict[str, str]:
    return {str(file.path): file.text for file in files}


def overlay_with(*variants: Variant) -> dict[str, str]:
    return overlay_of(compose((each.diff, each.root) for each in variants))


def texts_before(files: Iterable[Patched], base: str, root: Path) -> dict[Path, str]:
    """Those of the files that exist, as they are once the diff `base` is applied."""
    based = {file.path: file.text for file in apply_diff(base, root)}
    paths = [file.path for file in files if file.path in based or file.path.exists()]
    return {path: based[path] if path in based else read_text(path) for path in paths}


def diff_of(
    root: Path, texts: Mapping[Path, str], write: Callable[[Path, Path, str | None, str], str] = make_diff
) -> str:
    """From the files as they are now to these texts."""
    return "".join(
        write(root, path, read_text(path) if path.exists() else None, text) for path, text in texts.items()
    )


def original_lines(path: Path, file: FileDiff) -> list[str]:
    if file.old_name == NO_FILE:
        if path.exists():
            raise PatchError(f"{path} exists already, and the patch would create it")
        return []
    try:
        return lines_of(read_text(path))
    except OSError as error:
        raise PatchError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise PatchError(f"{path} is not UTF-8") from None


def edits_of(hunk: Hunk) -> Iterator[Edit]:
    position = hunk.start
    for is_context, group in itertools.groupby(hunk.lines, lambda line: line[0] == " "):
        lines = list(group)
        start, position = position, position + sum(line[0] != "+" for line in lines)
        if not is_context:
            yield Edit(start, position, tuple(line[1:] for line in lines if line[0] == "+"))


def edited(path: Path, before: list[str], edits: Iterable[Edit]) -> Patched:
    after: list[str] = []
    added: set[int] = set()
    position = 0
    for edit in sorted(edits):
        if edit.start < position:
            raise PatchError(f"two changes overlap at {path}:{edit.start + 1}")
        after += before[position : edit.start]
        added.update(range(len(after) + 1, len(after) + len(edit.lines) + 1))
        after += edit.lines
        position = edit.end
    return Patched(path, "".join(after + before[position:]), frozenset(added))


def _hunk(lines: Iterator[str], old: int, new: int) -> Iterator[str]:
    while old > 0 or new > 0:
        line = next(lines, "")
        line = " \n" if line == "\n" else line  # Editors and mailers strip a blank context line.
        if line[:1] not in (" ", "+", "-"):
            raise PatchError("a hunk is shorter than its header says")
        old -= line[0] != "+"
        new -= line[0] != "-"
        yield line.removesuffix("\0\n") if line.endswith("\n") else line + "\n"
