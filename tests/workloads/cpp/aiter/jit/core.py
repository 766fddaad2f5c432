"""A stand-in with the names that AITER's module of this name has, and g++ in place of hipcc."""

import functools
import importlib.util
import subprocess
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]
AITER_CSRC_DIR = str(next(each for each in (ROOT / "aiter_meta/csrc", ROOT / "csrc") if each.is_dir()))


def get_user_jit_dir():
    return str(ROOT / "cache")


bd_dir = f"{get_user_jit_dir()}/build"


def get_args_of_build(name):
    sources = [f"{AITER_CSRC_DIR}/{each}.cpp" for each in ("kernel", "last", "module")]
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
