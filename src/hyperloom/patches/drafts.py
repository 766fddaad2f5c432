"""An edit of known files, in a diff as a person or a model writes one."""

import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from hyperloom.patches.diff import HUNK, NO_FILE, PatchError, apply_diff, lines_of
from hyperloom.patches.foreign import as_written, place, require_supported

SIGNATURE = re.compile(r"^-- \n\d.*\n?", re.MULTILINE)
"""It ends a file of `git format-patch`, and looks like a removed line."""
HEADER = re.compile(r"^--- .*\n\+\+\+ .*\n", re.MULTILINE)


def edited_texts(diff: str, roots: Sequence[Path], editable: Collection[Path]) -> dict[Path, str]:
    """The new text of each file that it changes, which need not be an editable one."""
    lines = lines_of(SIGNATURE.sub("", as_written(diff)))
    mended = "".join(_mended(lines, editable))
    require_supported(mended)
    return {file.path: file.text for file in apply_diff(*place(mended, roots, editable))}


def edited_in_memory(diff: str, name: str, text: str) -> str:
    """For one file that only a patch has. The diff is of some copy of it, whatever that is called."""
    with tempfile.TemporaryDirectory(prefix="hyperloom-") as scratch:
        (file := Path(scratch).resolve() / name).write_bytes(text.encode())
        renamed, count = HEADER.subn(lambda _: f"--- a/{name}\n+++ b/{name}\n", as_written(diff))
        if count > 1:
            raise PatchError(f"it may change only {name}")
        try:
            return edited_texts(renamed, [file.parent], [file])[file]
        except PatchError as error:
            raise PatchError(str(error).replace(str(file), name)) from None


def _mended(lines: list[str], editable: Collection[Path]) -> Iterator[str]:
    def is_header(at: int) -> bool:
        return lines[at].startswith("--- ") and "".join(lines[at + 1 : at + 2]).startswith("+++ ")

    at = 0
    while at < len(lines):
        end = at + 1
        if is_header(at):
            end += 1
            yield from _named(lines[at], lines[at + 1], editable)
        elif lines[at].startswith("@@"):
            while end < len(lines) and lines[end][0] in " +-\\\n" and not is_header(end):
                end += 1
            yield from _counted(lines[at], lines[at + 1 : end])
        else:
            yield lines[at]
        at = end


def _named(old: str, new: str, editable: Collection[Path]) -> tuple[str, str]:
    """A diff of a file and its changed copy is about the file."""
    name = old[4:].partition("\t")[0].strip()
    spellings = (name, name.partition("/")[2], name[1:])  # Git makes a/home of /home.
    is_known = any(
        folder / spelling == path for path in editable for folder in path.parents for spelling in spellings
    )
    if not is_known or new[4:].startswith(NO_FILE):
        return old, new
    return old, f"+++ {old[4:]}"


def _counted(header: str, body: list[str]) -> list[str]:
    """Models miscount, and a hunk that went on past its count would lose its end."""
    while body and body[-1] == "\n":
        body = body[:-1]
    old, new = (sum(line[0] not in (sign, "\\") for line in body) for sign in "+-")
    start = found[1] if (found := HUNK.match(header)) else 0
    return [f"@@ -{start},{old} +{start},{new} @@\n", *body]
