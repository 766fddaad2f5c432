"""Makes a whole workload see patched files in place of the real ones, which stay untouched."""

import importlib.machinery
import importlib.util
import io
import os
import sys
import tokenize
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hyperloom.runtime.loading import config_files

RUN_SCRIPT = (
    "import os, runpy, sys; del sys.argv[0]; sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0])); "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


def install(shadows: Mapping[str, str], on_load: Callable[[str], None]) -> None:
    """`shadows` names a file that holds the patched text of each real path."""

    def redirected(path: Any) -> Any:
        real = os.path.realpath(path) if isinstance(path, str | os.PathLike) else ""
        if real not in shadows:
            return path
        on_load(real)
        return shadows[real]

    if sys.argv and os.path.realpath(sys.argv[0]) in shadows:
        # Python reads its main script in C, past every hook.
        flags = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
        os.execv(sys.executable, [sys.executable, *flags, "-c", RUN_SCRIPT, *sys.argv])

    loader = importlib.machinery.SourceFileLoader
    get_code, open_code, open_source = loader.get_code, io.open_code, tokenize.open

    def get_patched_code(self: Any, name: str) -> Any:
        shadow = redirected(self.path)
        return (
            get_code(self, name)
            if shadow is self.path
            else self.source_to_code(Path(shadow).read_bytes(), self.path)
        )

    loader.get_code = get_patched_code  # type: ignore[method-assign,assignment]
    io.open_code = lambda path: open_code(redirected(path))
    tokenize.open = lambda filename: open_source(redirected(filename))
    sys.meta_path.append(NewFiles(shadows))
    for real in shadows:
        if real.endswith(".py") and not Path(real).exists():
            # Triton reads kernels through linecache, which gives up on a file that is not there.
            import linecache

            lines = Path(shadows[real]).read_text().splitlines(keepends=True)
            linecache.cache[real] = (0, None, lines, real)
    if any(real.endswith(config_files.SUFFIX) for real in shadows):
        config_files.redirect(lambda real, _: redirected(real) if real in shadows else None)


class NewFiles:
    def __init__(self, shadows: Mapping[str, str]) -> None:
        self._shadows = shadows

    def find_spec(
        self, name: str, path: Any = None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        files = (
            os.path.realpath(Path(folder, name.rpartition(".")[2] + ".py")) for folder in path or sys.path
        )
        return next(
            (importlib.util.spec_from_file_location(name, file) for file in files if file in self._shadows),
            None,
        )
