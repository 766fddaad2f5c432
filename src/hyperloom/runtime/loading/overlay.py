"""Makes a program see patched files in place of the real ones, which stay untouched.

This file and `config_files.py` are copied into an exported folder, and run there without Hyperloom.
"""

import getpass
import hashlib
import importlib.machinery
import importlib.util
import io
import json
import linecache
import os
import sys
import tokenize
from pathlib import Path
from typing import Any, NamedTuple

from . import config_files

MANIFEST = "patches.json"
LOG_VARIABLE = "HYPERLOOM_PATCH_LOG"
RUN_SCRIPT = (
    "import os, runpy, sys; del sys.argv[0]; sys.path[0] = os.path.dirname(os.path.realpath(sys.argv[0])); "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


class Group(NamedTuple):
    """Files that are patched together, or not at all."""

    root: str
    """Where they were judged. They are served from any folder that has the same files."""
    hashes: dict[str, str | None]
    """Of all that the patches change or rely on, by path from the root. None for a new file."""
    patched: dict[str, str]
    """The file beside the manifest that holds each new text."""


def install(package: Path) -> None:
    groups = [Group(**group) for group in json.loads((package / MANIFEST).read_bytes())["groups"]]
    overlay = Overlay(package, groups)
    if sys.argv and overlay.find(sys.argv[0]):
        # Python reads its main script in C, past every hook.
        flags = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv)]
        os.execv(sys.executable, [sys.executable, *flags, "-c", RUN_SCRIPT, *sys.argv])
    for variable, cache in compile_caches().items():
        if package.name not in cache.parts:
            os.environ[variable] = str(cache / package.name)
    overlay.hook()


def compile_caches() -> dict[str, Path]:
    """By their variables. They hold code that was traced from launchers. Triton's is keyed by the source."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"uid_{os.getuid()}"
    home = Path(os.path.expanduser("~/.cache"))  # noqa: PTH111 (it never raises)
    defaults = {
        "TORCHINDUCTOR_CACHE_DIR": Path(os.environ.get("TMPDIR") or "/tmp", f"torchinductor_{user}"),
        "VLLM_CACHE_ROOT": Path(os.environ.get("XDG_CACHE_HOME") or home, "vllm"),
        "SGLANG_CACHE_DIR": home / "sglang",
    }
    if sglang := os.environ.get("SGLANG_CACHE_DIR"):  # It may be the only folder that can be written.
        defaults["TORCHINDUCTOR_CACHE_DIR"] = Path(sglang, "inductor")
    return {variable: Path(os.environ.get(variable) or path) for variable, path in defaults.items()}


class Overlay:
    def __init__(self, package: Path, groups: list[Group]) -> None:
        self._package, self._groups = package, groups
        self._file_names = {Path(name).name for group in groups for name in group.patched}
        self._decided: dict[tuple[int, str], bool] = {}
        self._loaded: dict[str, str] = {}
        # Shared with any other exported folder in this process.
        self._owners: dict[str, Path] = vars(sys).setdefault("_hyperloom_patched", {})

    def hook(self) -> None:
        loader = importlib.machinery.SourceFileLoader
        get_code, open_code, open_source = loader.get_code, io.open_code, tokenize.open

        def get_patched_code(this: Any, name: str) -> Any:
            if text := self._load(this.path):
                return this.source_to_code(Path(text).read_bytes(), this.path)
            return get_code(this, name)

        loader.get_code = get_patched_code  # type: ignore[method-assign,assignment]
        io.open_code = lambda path: open_code(self._load(path) or path)
        tokenize.open = lambda filename: open_source(self._read(filename) or filename)
        sys.meta_path.append(self)
        config_files.redirect(lambda path, _: self._read(path), self._name)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        """For the modules that patches add."""
        stem = name.rpartition(".")[2]
        for folder in path or sys.path:
            for file in (f"{folder or '.'}/{stem}.py", f"{folder or '.'}/{stem}/__init__.py"):
                if text := self.find(file):
                    file = os.path.realpath(file)
                    # Triton reads kernels through linecache, which gives up on a file that is not there.
                    lines = io.StringIO(Path(text).read_text("utf-8")).readlines()
                    linecache.cache[file] = (0, None, lines, file)
                    return importlib.util.spec_from_file_location(name, file)
        return None

    def find(self, path: Any) -> str | None:
        """The file that holds a path's new text, if its patch fits the files around it."""
        if not (given := self._name(path)):
            return None
        for place in (os.path.realpath(given), os.path.abspath(given)):  # noqa: PTH100 (it drops `..`)
            for number, group in enumerate(self._groups):
                for name, text in group.patched.items():
                    if place.endswith(f"/{name}") and self._fits(number, place.removesuffix(name)):
                        return str(self._package / text)
        return None

    def _name(self, path: Any) -> str | None:
        """Quick, since every import and every `open` comes here."""
        name = str(path) if isinstance(path, str | Path) else ""
        if "\0" in name or not name.endswith((".py", config_files.SUFFIX)):
            return None
        is_link = os.path.islink(name)  # noqa: PTH114 (it never raises)
        return name if is_link or name.rpartition("/")[2] in self._file_names else None

    def _load(self, path: Any) -> str | None:
        text = self.find(path)
        if text and (real := os.path.realpath(path)) not in self._loaded:
            self._loaded[real] = text
            log_use(real)
        return text

    def _read(self, path: Any) -> str | None:
        """A module's text is the one that runs, which engines hash. Any other reader gets the file itself."""
        name = self._name(path)
        if name and name.endswith(config_files.SUFFIX):
            return self._load(name)
        return self._loaded.get(os.path.realpath(name)) if name else None

    def _fits(self, number: int, root: str) -> bool:
        if (number, root) not in self._decided:
            self._decided[number, root] = self._check(self._groups[number], Path(root))
        return self._decided[number, root]

    def _check(self, group: Group, root: Path) -> bool:
        found = {name: self._hash(root / name) for name in group.hashes}
        is_in_a_package = root.name.isidentifier() and self._hash(root / "__init__.py")
        has_its_files = any(found[name] for name, judged in group.hashes.items() if judged)
        if root != Path(group.root) and (is_in_a_package or not has_its_files):
            return False  # A namesake.
        paths = [os.path.realpath(root / name) for name in group.patched]
        causes = [
            f"{root / name} is not as it was when the patch was judged"
            for name, judged in group.hashes.items()
            if found[name] != judged
        ]
        causes += [
            f"{self._owners[path]} has patched {path} already"
            for path in paths
            if self._owners.get(path, self._package) != self._package
        ]
        if causes:
            say(f"{causes[0]}, so the patch steps aside")
        else:
            self._owners.update(dict.fromkeys(paths, self._package))
        return not causes

    def _hash(self, path: Path) -> str | None:
        try:
            with io.FileIO(path) as file:
                return hashlib.sha256(file.readall()).hexdigest()
        except OSError:
            return None


def log_use(path: str) -> None:
    if log := os.environ.get(LOG_VARIABLE):
        try:
            with io.FileIO(log, "a") as file:
                file.write(os.fsencode(path) + b"\n")
        except OSError as error:
            say(f"cannot write to {log}: {error.strerror}")


def say(text: str) -> None:
    print(f"hyperloom: {text}", file=sys.stderr)
