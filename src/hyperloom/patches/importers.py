"""The files that may import a Python file."""

import contextlib
import re
from pathlib import Path

from hyperloom.patches.diff import read_text
from hyperloom.runtime.loading.loader import import_root


def module_name(path: Path) -> str:
    return path.parent.name if path.name == "__init__.py" else path.stem


def importers_of(path: Path) -> dict[Path, str]:
    """The files of its package, or beside it, that may import it."""
    root = import_root(path)
    package = root / path.relative_to(root).parts[0]
    pattern, found = (
        re.compile(
            rf"import\b.*\b{re.escape(module_name(path))}\b|\b{re.escape(module_name(path))} import\b"
        ),
        {},
    )
    for other in package.rglob("*.py") if package.is_dir() else root.glob("*.py"):
        with contextlib.suppress(OSError, UnicodeDecodeError):
            if module_name(path) in (text := read_text(other)) and pattern.search(text):
                found[other] = text
    return found
