"""Patches that others wrote: read as they were saved, placed in a tree, and restated as our own kind."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from hyperloom.patches.diff import (
    NO_FILE,
    FileDiff,
    Hunk,
    PatchError,
    diff_of,
    edited,
    edits_of,
    inside,
    lines_of,
    original_lines,
    parse_diff,
)
from hyperloom.text import read_saved

LARGEST_PATCH = 16 << 20
SUFFIXES = (".patch", ".diff")
# A commit's message may quote a diff, and a cover letter has none of its own.
MESSAGE = re.compile(r"^From [0-9a-f]{40,64} .*?(?=^diff --git |^From [0-9a-f]{40,64} |\Z)", re.M | re.S)
UNSUPPORTED = re.compile(
    r"^(rename from|copy from|GIT binary patch|Binary files|deleted file mode)", re.MULTILINE
)


def read_patch(path: Path) -> str:
    require_supported(text := saved_patch(path))
    return text


def saved_patch(path: Path) -> str:
    """A diff, or a series of them in one file or in a folder, as `git format-patch` writes it."""
    files = sorted(file for file in path.iterdir() if file.suffix in SUFFIXES) if path.is_dir() else [path]
    if not files:
        raise PatchError("it is a folder without a .patch or .diff file")
    try:
        return "\n".join(as_written(read_saved(file, LARGEST_PATCH)) for file in files)
    except ValueError as error:
        raise PatchError(str(error)) from None


def require_supported(diff: str) -> None:
    if UNSUPPORTED.search(diff) or any(file.new_name == NO_FILE for file in parse_diff(diff)):
        raise PatchError("it renames, copies or deletes a file, or changes a binary one; take that part out")


def as_written(text: str) -> str:
    """Without a terminal's colours, Windows' line ends, or commits' messages."""
    return MESSAGE.sub("", re.sub(r"\r+\n", "\n", re.sub(r"\x1b\[[\d;]*m", "", text)))


def place(diff: str, roots: Sequence[Path], running: Collection[Path]) -> tuple[str, Path]:
    """Returns the diff, restated exactly, and its root. A root that leads to `running` files goes first."""
    files = parse_diff(diff)
    candidates = dict.fromkeys(
        [
            *(root.resolve() for root in roots),
            *(folder for path in sorted(running) for folder in path.parents),
        ]
    )
    placings = [
        (root, [root / _name(file, strip) for file in files]) for root in candidates for strip in (1, 0)
    ]
    created = {file.new_name for file in files if file.old_name == NO_FILE}
    placings = [
        (root, paths)
        for root, paths in placings
        if all(path.is_file() or file.new_name in created for path, file in zip(paths, files, strict=True))
    ]
    if not placings:
        names = ", ".join(_name(file, 1) for file in files[:3])
        raise PatchError(f"found no tree with {names}, among the workload's files or under --source-root")

    def fit(paths: list[Path]) -> tuple[bool, int]:
        # A patch that only creates files fits any root, so their folders have to tell.
        return any(path.resolve() in running for path in paths), sum(path.parent.is_dir() for path in paths)

    root, paths = max(placings, key=lambda placing: fit(placing[1]))
    texts: dict[Path, str] = {}
    for file, named in zip(files, paths, strict=True):
        path = inside(root, str(named))
        texts[path] = _patched(
            file, path, lines_of(texts[path]) if path in texts else original_lines(path, file)
        )
    if not (restated := diff_of(root, texts)):
        raise PatchError(f"it changes nothing in {paths[0]}")
    return restated, root


def _name(file: FileDiff, strip: int) -> str:
    name = file.new_name
    if name.startswith('"'):  # Git quotes unusual names as C strings.
        name = (
            name.strip('"')
            .encode()
            .decode("unicode_escape")
            .encode("latin-1", "replace")
            .decode(errors="replace")
        )
    return name.replace("\0", "").split("/", strip)[-1][:4000]


def _patched(file: FileDiff, path: Path, before: list[str]) -> str:
    newline = "\r\n" if before and before[0].endswith("\r\n") else "\n"
    plain = [line.replace("\r\n", "\n") for line in before]
    hunks = []
    for hunk in file.hunks:
        start = _start(hunk, plain, path)
        own = iter(before[start:])
        lines = (
            line.replace("\n", newline) if line[0] == "+" else line[0] + next(own) for line in hunk.lines
        )
        hunks.append(Hunk(start, tuple(lines)))
    return edited(path, before, [edit for hunk in hunks for edit in edits_of(hunk)]).text


def _start(hunk: Hunk, lines: list[str], path: Path) -> int:
    """A hunk may have moved, but never into code that only looks alike."""

    def places(wanted: list[str], among: list[str] = lines) -> Iterator[int]:
        return (at for at in range(len(among) + 1) if among[at : at + len(wanted)] == wanted)

    def trimmed(texts: list[str]) -> list[str]:
        """Editors and mail add and strip spaces at a line's end."""
        return [re.sub(r"(?<![ \t])[ \t]+$", "", text) for text in texts]

    found = list(places(hunk.context)) or list(places(trimmed(hunk.context), trimmed(lines)))
    if hunk.start in found or len(found) == 1:
        return hunk.start if hunk.start in found else found[0]
    if not found and next(places([line[1:] for line in hunk.lines if line[0] != "-"]), None) is not None:
        raise PatchError(f"{path} has it applied already; revert it first, so that there is an original")
    raise PatchError(f"{path} differs from the patch near line {hunk.start + 1}")
