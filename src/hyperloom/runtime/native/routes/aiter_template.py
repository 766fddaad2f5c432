"""AITER's `cpp_itfs`: a template is filled in and built for each set of parameters, and called by ctypes."""

import ctypes
import functools
import importlib
import inspect
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hyperloom.runtime.launchers import arguments_of, launcher_around
from hyperloom.runtime.native.interception import Interceptor, build_variables
from hyperloom.runtime.native.mirror import Mirror
from hyperloom.runtime.native.routes.extension import defines_in, resolved
from hyperloom.runtime.wire import Entry, Library

UTILS = "csrc.cpp_itfs.utils"


def hooks(interceptor: Interceptor) -> Mapping[str, Callable[[Any], None]]:
    def hook(utils: Any) -> None:
        compile_op, known = utils.compile_template_op, dict[str, tuple[Library, Any]]()

        def intercepted(*args: Any, **kwargs: Any) -> Any:
            given = inspect.signature(compile_op).bind(*args, **kwargs).arguments
            values = given.get("kwargs", {})
            name = given.get("func_name") or utils.get_default_func_name(
                given["md_name"], tuple(values.values())
            )
            if name not in known:
                library = _library(name, given, Path(utils.__file__).resolve().parents[1])
                if interceptor.plan.execution != "gpu" and library.has_device_code:
                    known[name] = library, lambda *args: None
                elif patched := interceptor.patched(library):
                    known[name] = library, ctypes.CDLL(str(patched))[name]
                else:
                    known[name] = library, compile_op(*args, **kwargs)
                interceptor.watched(library, None)
            library, function = known[name]

            def call(*raw: Any) -> Any:
                # The function takes bare pointers, so its Python caller is what can be recorded.
                if not (launcher := launcher_around(sys._getframe(1))):
                    return function(*raw)
                entry = Entry(library, f"{launcher.f_globals['__name__']}:{launcher.f_code.co_name}")
                return interceptor.call(entry, arguments_of(launcher), launcher, lambda: function(*raw))

            return call

        utils.compile_template_op = intercepted

    return {UTILS: hook}


def _library(name: str, given: Mapping[str, Any], tree: Path) -> Library:
    includes, sources = resolved(given.get("includes")), resolved(given.get("sources"))
    files = [each for each in includes + sources if Path(each).is_file()]
    text = given["src_template"].render(func_name=name, **given.get("kwargs", {}))
    return Library(
        route="aiter_template",
        name=name,
        recipe={
            "text": text,
            "includes": includes,
            "sources": sources,
            "flags": list(given.get("cxxflags") or ()),
        },
        sources=tuple(files),
        include_dirs=tuple(
            dict.fromkeys(str(Path(each).parent) if each in files else each for each in includes)
        ),
        tree=str(tree),
        has_device_code=any(each.endswith(".cuh") for each in files),
        defines=defines_in(given.get("cxxflags")),
        variables=build_variables(),
    )


def build(library: Library, mirror: Mirror) -> Path:
    shutil.rmtree(mirror.build_dir)  # It is keyed by the parameters alone, and its makefile knows no header.
    sys.path.insert(0, str(Path(library.tree or "").parent))
    utils: Any = importlib.import_module(UTILS)
    utils.BUILD_DIR, recipe = str(mirror.build_dir), library.recipe
    includes, sources = (
        [str(mirror.of(each)) if mirror.of(each).exists() else each for each in recipe[kind]]
        for kind in ("includes", "sources")
    )
    utils.compile_lib(recipe["text"], library.name, includes, sources, recipe["flags"])
    return mirror.build_dir / library.name / "lib.so"


def open(library: Library, built: Path) -> Any:
    return Launchers(ctypes.CDLL(str(built)))


class Launchers:
    """AITER's own Python functions, named as `module:function`, calling into one build."""

    def __init__(self, built: ctypes.CDLL) -> None:
        self._built = built

    def __getattr__(self, name: str) -> Any:
        module, _, function = name.partition(":")
        return functools.partial(self._call, getattr(importlib.import_module(module), function))

    def _call(self, launcher: Any, /, *args: Any, **kwargs: Any) -> Any:
        swapped = {"not_built": lambda folder: False, "run_lib": lambda name, folder=None: self._built[name]}
        utils = vars(sys.modules[UTILS])
        own = {name: utils[name] for name in swapped}
        utils.update(swapped)
        try:
            return launcher(*args, **kwargs)
        finally:
            utils.update(own)
