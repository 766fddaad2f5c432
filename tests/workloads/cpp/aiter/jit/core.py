"""A stand-in with the names that AITER's module of this name has, and g++ in place of hipcc."""

import ctypes
import functools
import importlib.util
import inspect
import subprocess
import sysconfig
import typing
from pathlib import Path

ROOT = Path(__file__).parents[2]
AITER_CSRC_DIR = str(next(each for each in (ROOT / "aiter_meta/csrc", ROOT / "csrc") if each.is_dir()))


def get_user_jit_dir():
    return str(ROOT / "cache")


bd_dir = f"{get_user_jit_dir()}/build"


def get_args_of_build(name):
    sources = [
        f"{AITER_CSRC_DIR}/{each}.cpp"
        for each in ("kernel", "last", "structs" if name == "structs" else "module")
    ]
    return {
        "md_name": "",
        "srcs": sources,
        "extra_include": [],
        "flags_extra_hip": [],
        "hip_clang_path": None,
    }


def build_module(md_name, srcs, extra_include):
    Path(bd_dir).mkdir(parents=True, exist_ok=True)
    folders = [
        f"-I{each}" for each in (f"{AITER_CSRC_DIR}/include", sysconfig.get_path("include"), *extra_include)
    ]
    output = f"{get_user_jit_dir()}/{md_name}.so"
    subprocess.run(["c++", "-std=c++17", "-shared", "-fPIC", *folders, *srcs, "-o", output], check=True)


@functools.cache
def get_module(name):
    path = Path(get_user_jit_dir(), f"{name}.so")
    if not path.exists():
        build_module(name, get_args_of_build(name)["srcs"], [])
    return importlib.util.module_from_spec(importlib.util.spec_from_file_location(name, path))


def _ctypes_call(func, fc_name, md_name):
    @functools.cache
    def loaded():
        path = Path(get_user_jit_dir(), f"{md_name}.so")
        if not path.exists():
            build_module(md_name, get_args_of_build(md_name)["srcs"], [])
        return getattr(ctypes.CDLL(path), fc_name)

    def caller(*args, **kwargs):
        bound, hints = inspect.signature(func).bind(*args, **kwargs), typing.get_type_hints(func)
        bound.apply_defaults()
        loaded()(
            *(
                ctypes.c_long(value) if hints[name] is int else ctypes.c_void_p(value.data_ptr())
                for name, value in bound.arguments.items()
            )
        )

    return caller


def compile_ops(name, ffi_type="pybind", develop=False):
    def decorator(func):
        def converting(*args):
            from aiter.utility.dtypes import torch_to_aiter_pybind

            module, structs = get_module(name), [torch_to_aiter_pybind(tensor) for tensor in args]
            module._set_current_hip_stream(0)
            getattr(module, func.__name__)(*structs)

        return converting if develop else _ctypes_call(func, func.__name__, name)

    return decorator
