"""A stand-in with the names that AITER's module of this name has. Its cache ignores the sources too."""

import ctypes
import shutil
import subprocess
from pathlib import Path

BUILD_DIR = "cache"


def get_default_func_name(md_name, values):
    return "_".join([md_name, *map(str, values)])


def not_built(folder):
    return not Path(BUILD_DIR, folder, "lib.so").exists()


def run_lib(func_name, folder):
    return ctypes.CDLL(f"{BUILD_DIR}/{folder}/lib.so")[func_name]


def compile_lib(text, folder, includes, sources, cxxflags):
    home = Path(BUILD_DIR, folder)
    home.mkdir(parents=True)
    (home / "main.cpp").write_text(text)
    for each in includes:
        shutil.copy(each, home)
    subprocess.run(
        ["c++", "-std=c++17", "-shared", "-fPIC", "main.cpp", "-o", "lib.so"], cwd=home, check=True
    )


def compile_template_op(src_template, md_name, includes=None, **kwargs):
    name = get_default_func_name(md_name, tuple(kwargs.values()))
    if not_built(name):
        compile_lib(src_template.render(func_name=name, **kwargs), name, includes, [], [])
    return run_lib(name, name)
