"""Without a GPU: compiles a library's device code for the target, to see that it builds and what it needs."""

import contextlib
import importlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from hyperloom.runtime.findings import names_kernel
from hyperloom.runtime.native.builds import CompilationError, mirror_for, run_compiler
from hyperloom.runtime.native.includes import graph_of
from hyperloom.runtime.native.mirror import Mirror
from hyperloom.runtime.requests import Resources
from hyperloom.runtime.walks import leading_to
from hyperloom.runtime.wire import Definition, Library, Target

CLANGS = ("amdclang++", *(f"clang++-{version}" for version in range(30, 19, -1)), "clang++")
_AMD = re.compile(
    r"\.group_segment_fixed_size:\s*(?P<shared>\d+).*?\.name:\s*(?P<name>\S+)"
    r".*?\.vgpr_count:\s*(?P<registers>\d+).*?\.vgpr_spill_count:\s*(?P<spills>\d+)",
    re.DOTALL,
)
_NVIDIA = re.compile(
    r"Compiling entry function '(?P<name>[^']+)'.*?(?P<spills>\d+) bytes spill stores"
    r".*?Used (?P<registers>\d+) registers(?:[^\n]*?(?P<shared>\d+) bytes smem)?",
    re.DOTALL,
)


def compile_device_code(
    library: Library, kernel: Definition, overlay: Mapping[str, str], target: Target, cache: Path
) -> list[Resources]:
    """For each instance of the kernel. The launch's own sizes are not known."""
    graph = graph_of(library, overlay)
    users = leading_to([Path(kernel.path)], graph)
    units = [each for each in map(Path, library.sources) if each in users] or [Path(kernel.path)]
    with mirror_for(library, cache) as mirror:
        mirror.sync(library.tree, graph, overlay)
        folders = [str(mirror.of(each)) for each in library.include_dirs]
        flags = [
            "-O3",
            "-std=c++20",
            *library.defines,
            *_arch_defines(target),
            *(f"-I{each}" for each in (*folders, *_framework_headers())),
        ]
        text = "".join(_compiled(mirror.of(unit), flags, folders, mirror, target) for unit in units)
    is_amd = target.backend == "hip"
    return [
        Resources(
            int(each["registers"]),
            int(each["spills"]) // (1 if is_amd else 4),
            int(each["shared"] or 0),
            1,
            1,
        )
        for each in (_AMD if is_amd else _NVIDIA).finditer(text)
        if names_kernel(each["name"], kernel.function)
    ]


def _compiled(unit: Path, flags: list[str], folders: list[str], mirror: Mirror, target: Target) -> str:
    output, log = mirror.build_dir / "device", mirror.build_dir / "device.log"
    if target.backend == "cuda":
        if not (nvcc := shutil.which("nvcc")):
            raise CompilationError("there is no nvcc here")
        command = [
            nvcc,
            "-x",
            "cu",
            f"-arch={target.arch}",
            "-cubin",
            "-Xptxas=-v",
            "--expt-relaxed-constexpr",
        ]
        return run_compiler([*command, *flags, str(unit), "-o", str(output)], mirror, log, os.environ)
    command = [*_hip_compiler(), f"--offload-arch={target.arch}", "--cuda-device-only", "-S", "-DUSE_ROCM"]
    run_compiler([*command, *flags, _hipified(unit, folders), "-o", str(output)], mirror, log, os.environ)
    return output.read_text()


def _arch_defines(target: Target) -> list[str]:
    """SGLang's headers insist on this one."""
    return [f"-DSGL_CUDA_ARCH={target.arch.removeprefix('sm_')}0"] if target.backend == "cuda" else []


def _hip_compiler() -> list[str]:
    if hipcc := shutil.which("hipcc"):
        return [hipcc, "-x", "hip"]
    if not (clang := next(filter(None, map(shutil.which, CLANGS)), None)):
        raise CompilationError("there is neither hipcc nor clang 20 or newer here")
    import triton

    # Triton brings HIP's basic headers and its device libraries along.
    amd = Path(triton.__file__).parent / "backends/amd"
    own = subprocess.check_output([clang, "-print-resource-dir"], text=True).strip()
    command = [clang, "-x", "hip", "-nogpulib", "-nogpuinc", "-D__HIP_PLATFORM_AMD__", f"-I{amd / 'include'}"]
    command += ["-isystem", f"{own}/include/cuda_wrappers", "-include", "__clang_hip_runtime_wrapper.h"]
    for name in ("ocml", "ockl"):
        command += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(amd / f"lib/{name}.bc")]
    return command


def _hipified(unit: Path, folders: list[str]) -> str:
    """As torch does on ROCm. It writes beside the sources, which here are copies."""
    from torch.utils.hipify import hipify_python

    hipify_python.HIPIFY_FINAL_RESULT.clear()
    results = hipify_python.hipify(
        project_directory=str(unit.parent),
        output_directory=str(unit.parent),
        header_include_dirs=folders,
        includes=(),
        extra_files=[str(unit)],
        show_progress=False,
        is_pytorch_extension=True,
        hipify_extra_files_only=True,
    )
    return str(results[str(unit)].hipified_path or unit)


def _framework_headers() -> Iterator[str]:
    import sysconfig

    from torch.utils.cpp_extension import include_paths

    yield from include_paths()
    yield sysconfig.get_path("include")
    with contextlib.suppress(ImportError):
        tvm = importlib.import_module("tvm_ffi.libinfo")
        yield from (tvm.find_include_path(), tvm.find_dlpack_include_path())
