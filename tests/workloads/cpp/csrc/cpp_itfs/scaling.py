import ctypes
from pathlib import Path

from csrc.cpp_itfs.utils import compile_template_op
from jinja2 import Template

FILES = [str(Path(__file__).parents[1] / each) for each in ("include/factor.h", "kernel.cpp", "last.cpp")]
TEMPLATE = Template("""
#include "kernel.cpp"
#include "last.cpp"
extern "C" void {{func_name}}({{dtype}}* out, {{dtype}}* x, long size) { scale(out, x, size); }
""")


def scale_into(out, x):
    function = compile_template_op(TEMPLATE, "scale", FILES, dtype="float")
    function(ctypes.c_void_p(out.data_ptr()), ctypes.c_void_p(x.data_ptr()), ctypes.c_long(x.numel()))
