"""SGLang's `load_jit`."""

import functools
import importlib
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hyperloom.runtime.native.interception import Interceptor, build_variables
from hyperloom.runtime.native.mirror import Mirror
from hyperloom.runtime.native.routes.extension import defines_in, named_arguments, resolved
from hyperloom.runtime.wire import Library

HOMES = (
    "sglang.jit_kernel.utils",
    "sglang.jit_kernel.utils.compile",
    "sglang.kernels.jit.utils.compile",
    "sglang.kernels.jit.utils.compile.loader",
)
"""From release to release. Each also stands for a package that only passes the function on."""


def hooks(interceptor: Interceptor) -> Mapping[str, Callable[[Any], None]]:
    def hook(module: Any) -> None:
        load_jit = getattr(module, "load_jit", None)
        if load_jit is None or load_jit.__module__ != module.__name__:
            return

        def intercepted(*args: Any, **kwargs: Any) -> Any:
            recipe, csrc = (
                named_arguments(load_jit, *args, **kwargs),
                Path(module.DEFAULT_INCLUDE[0]).with_name("csrc"),
            )
            files = {kind: resolved(recipe.get(kind), csrc) for kind in ("cpp_files", "cuda_files")}
            library = Library(
                route="sglang_jit",
                name="_".join(map(str, args)),
                recipe={"home": module.__name__, "arguments": recipe | files},
                sources=files["cpp_files"] + files["cuda_files"],
                include_dirs=resolved([*module.DEFAULT_INCLUDE, *(recipe.get("extra_include_paths") or ())]),
                has_device_code=bool(files["cuda_files"]),
                defines=defines_in(recipe.get("extra_cuda_cflags")),
                variables=build_variables(),
            )
            return interceptor.intercept(
                library, lambda: load_jit(*args, **kwargs), functools.partial(open, library)
            )

        module.load_jit = intercepted

    return dict.fromkeys(HOMES, hook)


def build(library: Library, mirror: Mirror) -> Path:
    shutil.rmtree(
        mirror.build_dir
    )  # Its caches are keyed by the sources, so nothing in them would be reused.
    os.environ["SGLANG_JIT_CACHE_DIR"] = os.environ["TVM_FFI_CACHE_DIR"] = str(mirror.build_dir)
    os.environ.pop("SGLANG_CRASH_ON_JIT_COMPILE", None)
    home, arguments = importlib.import_module(library.recipe["home"]), dict(library.recipe["arguments"])
    home.DEFAULT_INCLUDE[:0] = [str(mirror.of(each)) for each in library.include_dirs]
    for kind in ("cpp_files", "cuda_files"):
        arguments[kind] = [str(mirror.of(each)) for each in arguments[kind]]
    arguments.pop("build_directory", None)
    home.load_jit(*arguments.pop("args", ()), **arguments)
    return next(mirror.build_dir.rglob("*.so"), mirror.build_dir / "library.so")


def open(library: Library, built: Path) -> Any:
    return importlib.import_module("tvm_ffi").load_module(str(built))
