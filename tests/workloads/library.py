"""One small kernel, launched in each of the ways that libraries have."""

import dataclasses
import functools
import inspect
import types
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@triton.jit
def _double(x):
    return x * 2


@triton.jit
def _square(x):
    return x * x


@triton.jit
def _apply(x_ptr, out_ptr, size, at, FUNCTION: tl.constexpr):
    tl.store(out_ptr + at, FUNCTION(tl.load(x_ptr + at, at < size)), at < size)


class Caching:
    """Keeps what the first launch compiled, whatever later launches ask for."""

    def __init__(self, kernel):
        assert isinstance(kernel, triton.JITFunction)
        self.kernel, self.compiled = kernel, None

    def __getitem__(self, grid):
        def launch(*args, BLOCK, **options):
            if self.compiled:
                self.compiled[(*grid, 1, 1)](*args, BLOCK)
            else:
                self.compiled = self.kernel[grid](*args, BLOCK=BLOCK, num_warps=2, **options)

        return launch


@Caching
@triton.jit
def wrapped_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    _apply(x_ptr, out_ptr, size, tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), _double)


def wrapped(x):
    out = torch.empty_like(x)
    wrapped_kernel[(triton.cdiv(len(x), 64),)](x, out, len(x), BLOCK=64)
    return out


@triton.jit
def helped_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    _apply(x_ptr, out_ptr, size, tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), _double)


def launch_with_two_warps(kernel, grid, *args, **kwargs):
    kernel.run(*args, grid=grid, warmup=False, num_warps=2, **kwargs)


def helped(x):
    out = torch.empty_like(x)
    launch_with_two_warps(helped_kernel, (triton.cdiv(len(x), 64),), x, out, len(x), 64)
    return out


@triton.jit
def run_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    _apply(x_ptr, out_ptr, size, tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), _double)


def run(x):
    out = torch.empty_like(x)
    run_kernel.run(x, out, len(x), BLOCK=64, grid=(triton.cdiv(len(x), 64),), warmup=False)
    return out


@triton.jit
def traced_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    _apply(x_ptr, out_ptr, size, tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), _double)


def traced(x):
    out = torch.empty_like(x)
    torch.library.wrap_triton(traced_kernel)[(triton.cdiv(len(x), 64),)](x, out, len(x), BLOCK=64)
    return out


@functools.cache
def kernel_for(function):
    @triton.jit
    def made_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
        _apply(x_ptr, out_ptr, size, tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), function)

    return made_kernel


def made(x):
    out = torch.empty_like(x)
    kernel_for(_double)[(triton.cdiv(len(x), 64),)](x, out, len(x), BLOCK=64)
    return out


@triton.jit
def written_kernel(x_ptr, out_ptr, size, FUNCTION: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, FUNCTION(tl.load(x_ptr + at, at < size)), at < size)


@functools.cache
def specialised(name):
    """From new text, in a function that only stands in for it."""
    text = written_kernel.src.replace(" FUNCTION: tl.constexpr,", "").replace("FUNCTION", name)
    placeholder = types.FunctionType(specialised.__wrapped__.__code__, written_kernel.get_capture_scope())
    signature = written_kernel.signature
    kept = [parameter for parameter in signature.parameters.values() if parameter.name != "FUNCTION"]
    placeholder.__name__, placeholder.__signature__ = "written_kernel", inspect.Signature(kept)
    kernel = triton.JITFunction(placeholder)
    kernel._unsafe_update_src(text)
    return types.SimpleNamespace(written_kernel=kernel)


class Function(NamedTuple):
    jit: object


@dataclasses.dataclass
class Tensor:
    """Not torch's, whose name it has."""

    data: torch.Tensor
    function: Function
    last_size: int = 0

    def __len__(self):
        return len(self.data)


def written(rows, scale):
    assert isinstance(rows, Tensor) and rows.function.jit in (_double, _square)
    out, kernels = torch.empty_like(rows.data), specialised(rows.function.jit.__name__)
    kernels.written_kernel[(triton.cdiv(len(rows), 64),)](rows.data, out, len(rows), BLOCK=64)
    rows.last_size = len(rows)
    return out * scale


@triton.jit
def given_kernel(x_ptr, out_ptr, size, FUNCTION: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, FUNCTION(tl.load(x_ptr + at, at < size)), at < size)


def given(x, function):
    out = torch.empty_like(x)
    given_kernel[(triton.cdiv(len(x), 64),)](x, out, len(x), function, BLOCK=64)
    return out


@triton.jit
def kept_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    _apply(x_ptr, out_ptr, size, tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), _double)


KEPT = {}


def kept(x):
    out, grid = torch.empty_like(x), (triton.cdiv(len(x), 64), 1, 1)
    if x.dtype not in KEPT:
        KEPT[x.dtype] = kept_kernel[grid](x, out, len(x), 64, num_warps=2)
    else:
        KEPT[x.dtype][grid](x, out, len(x), 64)
    return out


def clear_output(arguments):
    arguments["out_ptr"].zero_()


@triton.autotune([triton.Config({"BLOCK": size}, pre_hook=clear_output) for size in (64, 32)], key=["size"])
@triton.jit
def hooked_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out_ptr + at, 2 * tl.load(x_ptr + at, at < size), at < size)


def hooked(x):
    out = torch.empty_like(x)
    hooked_kernel[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, out, len(x))
    return out


@gluon.jit
def gluon_kernel(x_ptr, out_ptr, size, BLOCK: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([1], [64], [4], [0])
    at = gl.program_id(0) * BLOCK + gl.arange(0, BLOCK, layout=layout)
    gl.store(out_ptr + at, gl.load(x_ptr + at, at < size), at < size)


def in_gluon(x):
    out = torch.empty_like(x)
    gluon_kernel[(triton.cdiv(len(x), 256),)](x, out, len(x), BLOCK=256)
    return out


@triton.jit
def shared_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < size) * 2, at < size)


def twice(x):
    half, out = torch.empty_like(x), torch.empty_like(x)
    shared_kernel[(triton.cdiv(len(x), 64),)](x, half, len(x), BLOCK=64)
    shared_kernel[(triton.cdiv(len(x), 32),)](half, out, len(x), BLOCK=32)
    return out


def seldom(x):
    out = torch.empty_like(x)
    shared_kernel[(1,)](x, out, len(x), BLOCK=16)
    return out
