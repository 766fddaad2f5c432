"""`torch.utils.cpp_extension.load` and `load_inline`."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from hyperloom.runtime.native.includes import DEVICE_SUFFIXES
from hyperloom.runtime.native.interception import Interceptor, build_variables
from hyperloom.runtime.native.mirror import Mirror
from hyperloom.runtime.native.routes.extension import defines_in, import_extension, named_arguments, resolved
from hyperloom.runtime.wire import Library


def hooks(interceptor: Interceptor) -> Mapping[str, Callable[[Any], None]]:
    def hook(module: Any) -> None:
        compile_and_load = module._jit_compile

        def intercepted(*args: Any, **kwargs: Any) -> Any:
            recipe = named_arguments(compile_and_load, *args, **kwargs)
            if recipe["is_standalone"]:
                return compile_and_load(*args, **kwargs)
            sources, home = resolved(recipe["sources"]), Path(recipe["build_directory"]).resolve()
            flags = [*(recipe["extra_cflags"] or ()), *(recipe["extra_cuda_cflags"] or ())]
            included = [
                *(recipe["extra_include_paths"] or ()),
                *(each[2:] for each in flags if each[:2] == "-I" != each),
            ]
            library = Library(
                route="torch_extension",
                name=recipe["name"],
                recipe=recipe | {"build_directory": "", "verbose": False},
                sources=sources,
                include_dirs=resolved(included),
                generated=tuple(each for each in sources if each in (f"{home}/main.cpp", f"{home}/cuda.cu")),
                has_device_code=bool(recipe["with_cuda"])
                or any(each.endswith(DEVICE_SUFFIXES) for each in sources),
                defines=defines_in(flags),
                variables=build_variables(),
            )

            def open_built(path: Path) -> Any:
                if recipe["is_python_module"]:
                    return open(library, path)
                module.torch.ops.load_library(str(path))
                return str(path)

            return interceptor.intercept(library, lambda: compile_and_load(*args, **kwargs), open_built)

        module._jit_compile = intercepted

    return {"torch.utils.cpp_extension": hook}


def build(library: Library, mirror: Mirror) -> Path:
    from torch.utils import cpp_extension

    (mirror.build_dir / "lock").unlink(missing_ok=True)  # Left by a build that was stopped.
    cpp_extension._import_module_from_library = lambda name, folder, _: Path(folder, f"{name}.so")
    folders = [str(mirror.of(each)) for each in library.include_dirs]
    # The real folders follow, for an include that a macro names. On ROCm, hipify would write into them.
    if not cpp_extension.IS_HIP_EXTENSION:
        folders += dict.fromkeys(
            [*library.include_dirs, *(str(Path(each).parent) for each in library.sources)]
        )
    places = {
        "sources": [str(mirror.of(each)) for each in library.sources],
        "extra_include_paths": folders,
        "build_directory": str(mirror.build_dir),
        # A folder in the flags is among `folders` now, and would come before its copy.
        **{
            kind: [each for each in library.recipe[kind] or () if each[:2] != "-I" or each == "-I"]
            for kind in ("extra_cflags", "extra_cuda_cflags")
        },
    }
    return Path(cpp_extension._jit_compile(**library.recipe | places))


def open(library: Library, built: Path) -> Any:
    return import_extension(library.name, built)
