"""The text of the files that a recorded C++ kernel is built from."""

import contextlib

from hyperloom.patches.diff import read_text
from hyperloom.runtime.native.includes import graph_of
from hyperloom.runtime.wire import Launch


def texts_of(launch: Launch) -> dict[str, str]:
    """By path. A file that is not UTF-8 could not be patched, and is left out."""
    assert launch.entry
    texts = {launch.kernel.path: ""}
    for path in sorted(graph_of(launch.entry.library)):
        with contextlib.suppress(UnicodeDecodeError):
            texts[str(path.resolve())] = read_text(path)
    return texts
