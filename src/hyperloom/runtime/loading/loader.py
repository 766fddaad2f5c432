"""Loads a definition from a real file, patched or not, without running the rest of that file."""

import __future__

import ast
import builtins
import contextlib
import copy
import functools
import hashlib
import importlib.util
import io
import itertools
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from hyperloom.runtime.files import write_whole
from hyperloom.runtime.loading import config_files
from hyperloom.runtime.loading.slices import Statement, globals_read, outline

_serial = itertools.count()
_unimportable: set[str] = set()


def load(path: str | Path, name: str) -> Any:
    """Returns the top-level definition `name` of a Python file, even if its package cannot be imported."""
    return getattr(_shared.module(Path(path).resolve()), name)


def module_at(path: str) -> ModuleType:
    return _shared.module(Path(path))


def import_root(path: Path) -> Path:
    """The folder that holds a file's top-level package. Inner folders may lack an `__init__.py`."""
    root = path.parent
    for depth, folder in enumerate(path.parents):
        if not folder.name.isidentifier() or depth - path.parents.index(root) > 3:
            break
        if (folder / "__init__.py").is_file():
            root = folder.parent
    return root


def shadow_of(path: Path, text: str, scratch: Path) -> Path:
    """Under the file's own name, which profiles and errors show."""
    return scratch / hashlib.sha256(text.encode()).hexdigest()[:16] / path.name


@functools.cache
def _redirect_config_files() -> None:
    """Only a loader's private modules see its files. A shared module would cache them for the original."""
    config_files.redirect(
        lambda path, frame: frame.f_globals.get("__config_shadows__", {}).get(os.path.realpath(path))
    )


class Unavailable:
    """Stands for a definition that failed to load. That only matters if the launcher uses it."""

    def __init__(self, name: str, error: BaseException) -> None:
        self.reason = f"`{name}` could not be loaded ({type(error).__name__}: {error})"

    def fail(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ImportError(self.reason)

    __getattr__ = __call__ = __getitem__ = __bool__ = __iter__ = __index__ = __eq__ = fail


class Loader:
    """One private copy of the code, with `overlay` in place of the files that it names."""

    def __init__(
        self,
        overlay: Mapping[str, str],
        scratch: Path | None = None,
        bare: str = "",
        private: Sequence[str] = (),
    ) -> None:
        """The function named `bare` loses its decorators: recorded arguments have been through them.

        `private` are all the files that lead to the overlay's tables, where those are known.
        """
        self.private = set(map(Path, private))
        self.overlay = {Path(path): text for path, text in overlay.items()}
        self.scratch, self.bare = scratch, bare
        self._slices: dict[Path, Slice] = {}
        self.config_shadows = {
            str(path): str(self.source(path)[1])
            for path in self.overlay
            if path.suffix == config_files.SUFFIX
        }
        if self.config_shadows:
            _redirect_config_files()

    def module(self, path: Path) -> ModuleType:
        return self.slice(path).module

    def slice(self, path: Path) -> "Slice":
        if path not in self._slices:
            self._slices[path] = Slice(self, path)
        return self._slices[path]

    def definition(self, path: Path, module: str, name: str) -> Any:
        """The very object that the first file's code means by it, which `isinstance` and `is` rely on."""
        first = next(iter(self._slices.values()))
        is_importable = "." in module or path.name == "__init__.py" or path.is_relative_to(first.root)
        if path != first.path and is_importable and module != "__main__":
            with contextlib.suppress(ImportError):
                return getattr(first.imported(module, fromlist=(name,)), name)
        return getattr(self.module(path), name)

    @property
    def overlays_imports(self) -> bool:
        """Whether a real import might lead to a patched file or its reader, and find the original there."""
        others = self.overlay.keys() - list(self._slices)[:1]
        return any(path.exists() if path.suffix == ".py" else not self.private for path in others)

    def file_of(self, stem: Path) -> Path | None:
        for file in (stem / "__init__.py", stem.with_name(stem.name + ".py")):
            if file in self.overlay or file.is_file():
                return file
        return stem / "__init__.py" if stem.is_dir() else None

    def source(self, path: Path) -> tuple[str, Path]:
        """A file's text, and a file that holds it, since Triton reads kernels from disk."""
        if path in self.overlay:
            assert self.scratch
            text = self.overlay[path]
            shadow = shadow_of(path, text, self.scratch)
            if not shadow.exists():
                shadow.parent.mkdir(exist_ok=True)
                write_whole(shadow, text.encode())
            return text, shadow
        if not path.is_file() and path.name == "__init__.py":
            return "", path
        with io.open_code(str(path)) as file:  # As code that is to run, so an exported folder's patch serves.
            return importlib.util.decode_source(file.read()), path


class Slice:
    """A module whose statements run only when a name needs them."""

    def __init__(self, loader: Loader, path: Path) -> None:
        self.loader, self.path, self.root = loader, path, import_root(path)
        text, self.shadow = loader.source(path)
        self.outline = outline(text, str(self.shadow))
        self.package = ".".join(path.parent.relative_to(self.root).parts)
        self.module = ModuleType(f"{path.stem}_{next(_serial)}")
        sys.modules[self.module.__name__] = self.module
        vars(self.module).update(
            __file__=str(path),
            __config_shadows__=loader.config_shadows,
            __getattr__=self.require,
            __builtins__={**vars(builtins), "__import__": self.imported},
        )
        self._done: set[Statement] = set()
        # A launcher may import on each call, and a search each time would count as its time on the host.
        self._import_once = functools.cache(self._import)

    def require(self, name: str) -> Any:
        namespace = vars(self.module)
        if name.startswith("__"):
            raise AttributeError(name)
        self._define(name)
        if name in namespace:
            value = namespace[name]
            if type(value) is Unavailable:
                value.fail()
            return value
        if self.path.name == "__init__.py" and (file := self.loader.file_of(self.path.parent / name)):
            return namespace.setdefault(name, self.loader.module(file))
        if self.outline.binds("__getattr__"):
            return self._own_getattr(name)
        raise AttributeError(f"{self.path} does not define `{name}`")

    def method(self, owner: str, name: str) -> Any:
        """As a plain function, so that its class need not be built. Every argument must be given."""
        classes = (each.node for each in self.outline.statements if isinstance(each.node, ast.ClassDef))
        members = (node for each in classes if each.name == owner for node in each.body)
        found = [node for node in members if isinstance(node, ast.FunctionDef) and node.name == name]
        if not found:
            raise AttributeError(f"{self.path} does not define `{owner}.{name}`")
        node, made = copy.deepcopy(found[-1]), dict[str, Any]()
        node.decorator_list, node.args.defaults = [], []
        node.args.kw_defaults = [None] * len(node.args.kw_defaults)
        for needed in sorted(globals_read(node)):
            self._define(needed)
        flags = __future__.annotations.compiler_flag
        exec(compile(ast.Module([node], []), self.shadow, "exec", flags, True), vars(self.module), made)
        return made[name]

    @functools.cached_property
    def _own_getattr(self) -> Any:
        """The file's module-level `__getattr__`, which must not displace ours."""
        self._define("__getattr__")
        namespace = vars(self.module)
        own, namespace["__getattr__"] = namespace["__getattr__"], self.require
        return own

    def _define(self, name: str) -> None:
        namespace = vars(self.module)
        statements, names = self.outline.needed_by(name)
        for unbound in names:
            if (
                unbound not in namespace
                and not hasattr(builtins, unbound)
                and not self.outline.binds(unbound)
            ):
                self._take_from_stars(unbound)
        for statement in statements:
            if statement not in self._done:
                self._done.add(statement)
                self._run(statement)

    def _run(self, statement: Statement) -> None:
        node = statement.node
        if isinstance(node, ast.FunctionDef) and node.name == self.loader.bare:
            node = copy.copy(node)
            node.decorator_list = []
        flags = __future__.annotations.compiler_flag if self.outline.lazy_annotations else 0
        try:
            exec(compile(ast.Module([node], []), self.shadow, "exec", flags, True), vars(self.module))
        except Exception as error:
            if not statement.binds:
                raise
            for name in statement.binds:
                vars(self.module).setdefault(name, Unavailable(name, error))

    def _take_from_stars(self, name: str) -> None:
        for star in reversed(self.outline.stars):
            with contextlib.suppress(AttributeError, ImportError):
                module = self.imported(star.module or "", {}, {}, ("*",), star.level)
                try:
                    vars(self.module)[name] = getattr(module, name)
                except ImportError as error:
                    vars(self.module)[name] = Unavailable(name, error)
                return

    def imported(
        self, name: str, scope: Any = None, _: Any = None, fromlist: Sequence[str] | None = (), level: int = 0
    ) -> ModuleType:
        return self._import_once(name, tuple(fromlist or ()), level)

    def _import(self, name: str, fromlist: tuple[str, ...], level: int) -> ModuleType:
        if level:
            base = self.path.parents[level - 1]
            name = ".".join([*base.relative_to(self.root).parts, *filter(None, name.split("."))])
        elif (beside := self.path.parent / f"{name}.py") in self.loader.overlay and self._is_on_the_path:
            return self.loader.module(beside)
        top = name.partition(".")[0]
        file = self.loader.file_of(self.root.joinpath(*name.split(".")))
        is_neighbour = (
            file and (file.is_file() or file in self.loader.overlay)
        ) or top == self.package.partition(".")[0]
        if not file or not is_neighbour:
            return builtins.__import__(name, {}, {}, fromlist)
        is_real = not self.loader.overlays_imports and not (file in self.loader.overlay and not file.exists())
        if (
            is_real
            and file not in self.loader.private
            and top not in _unimportable
            and self._is_installed(top)
        ):
            try:
                return builtins.__import__(name, {}, {}, fromlist)
            except Exception:
                _unimportable.add(top)
        return self.loader.module(file if fromlist else self.loader.file_of(self.root / top) or file)

    @property
    def _is_on_the_path(self) -> bool:
        """As a script's folder is, also inside a package."""
        return str(self.path.parent) in map(os.path.realpath, sys.path)

    def _is_installed(self, top: str) -> bool:
        """True if importing `top` gives this very tree. A lone file may be a script: never import those."""
        spec = importlib.util.find_spec(top) if top else None
        folders = spec.submodule_search_locations if spec else None
        return any(Path(folder).resolve() == self.root / top for folder in folders or ())


_shared = Loader({})
