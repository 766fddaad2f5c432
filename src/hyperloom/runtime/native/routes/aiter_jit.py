"""AITER's modules, which `aiter.jit.core` builds from `optCompilerConfig.json`."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hyperloom.runtime.native.includes import is_cpp
from hyperloom.runtime.native.interception import Interceptor, build_variables
from hyperloom.runtime.native.mirror import Mirror
from hyperloom.runtime.native.routes.aiter_calls import CORE, DTYPES, from_build, hints_of
from hyperloom.runtime.native.routes.extension import defines_in, import_extension, resolved
from hyperloom.runtime.wire import Entry, Library


def hooks(interceptor: Interceptor) -> Mapping[str, Callable[[Any], None]]:
    def hook(core: Any) -> None:
        get_module = core.get_module

        @functools.cache
        def intercepted(name: str) -> Any:
            if not (library := _library(core, name)):
                return get_module(name)
            return interceptor.intercept(library, lambda: get_module(name), functools.partial(open, library))

        core.get_module = intercepted
        if hasattr(core, "_ctypes_call"):
            core._ctypes_call = functools.partial(_intercepted_caller, interceptor, core, core._ctypes_call)

    def hook_conversion(dtypes: Any) -> None:
        if hasattr(dtypes, "torch_to_aiter_pybind"):
            dtypes.torch_to_aiter_pybind = interceptor.remembering(dtypes.torch_to_aiter_pybind)

    return {CORE: hook, DTYPES: hook_conversion}


def _intercepted_caller(
    interceptor: Interceptor, core: Any, make: Any, declaration: Any, function: str, name: str
) -> Callable[..., Any]:
    """These entries never pass `get_module`."""
    shipped, signature = make(declaration, function, name), inspect.signature(declaration)

    @functools.cache
    def loaded() -> tuple[Entry | None, Callable[..., Any]]:
        if not (library := _library(core, name, {"torch_exclude": True})):
            return None, shipped
        interceptor.watched(library, None)
        entry = Entry(library, function, "ctypes", hints_of(declaration))
        if interceptor.plan.execution != "gpu" and library.has_device_code:
            return entry, lambda *args: None
        built = interceptor.patched(library)
        return entry, from_build(shipped, name, built) if built else shipped

    def call(*args: Any, **kwargs: Any) -> Any:
        entry, caller = loaded()
        if not entry or not interceptor.watches_calls:
            return caller(*args, **kwargs)
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return interceptor.call(entry, (bound.args, {}), sys._getframe(1), lambda: caller(*bound.args))

    return call


def _library(core: Any, name: str, recipe: Any = None) -> Library | None:
    arguments = core.get_args_of_build(name)
    # Its enums and structs are classes, and a module that a generator names has no entry in the file.
    if not arguments["srcs"] or name.endswith(("_enum", "_aiter_core")):
        return None
    tree = Path(core.AITER_CSRC_DIR).resolve()  # In a wheel, under aiter_meta.
    sources = [file for each in map(Path, resolved(arguments["srcs"])) for file in (each, *each.glob("*"))]
    return Library(
        route="aiter_jit",
        name=name,
        recipe=recipe,
        sources=tuple(str(each) for each in sources if is_cpp(each)),
        include_dirs=resolved([str(tree / "include"), *arguments["extra_include"]]),
        tree=str(tree),
        has_device_code=any(each.suffix == ".cu" for each in sources),
        defines=defines_in(arguments["flags_extra_hip"]),
        variables=build_variables(),
    )


def build(library: Library, mirror: Mirror) -> Path:
    core: Any = importlib.import_module(CORE)
    core.AITER_CSRC_DIR, core.bd_dir = str(mirror.of(library.tree or "")), str(mirror.build_dir / "build")
    core.get_user_jit_dir, core.AITER_REBUILD = lambda: str(mirror.build_dir), 0
    Path(core.bd_dir).mkdir(exist_ok=True)
    for lock in [*Path(core.bd_dir).glob("lock_*"), *Path(core.bd_dir).glob("*/build/lock")]:
        lock.unlink()  # Left by a build that was stopped.
    arguments = core.get_args_of_build(library.name) | {"md_name": library.name} | (library.recipe or {})
    wanted = inspect.signature(core.build_module).parameters
    core.build_module(**{name: value for name, value in arguments.items() if name in wanted})
    return mirror.build_dir / f"{library.name}.so"


def open(library: Library, built: Path) -> Any:
    return import_extension(library.name, built)
