"""Launchers on which a tuned config passes one call, and would break another."""

from types import SimpleNamespace

import torch
import triton
from triton import language as tl

IS_PLAIN = False
TABLES = {}


@triton.jit
def optional_kernel(x_ptr, weight_ptr, out_ptr, width, MODE: tl.constexpr, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    if MODE != "broadcast":
        x_ptr += tl.program_id(0) * width
    x = tl.load(x_ptr + columns, columns < width)
    if weight_ptr is not None:
        x *= tl.load(weight_ptr + columns, columns < width)
    tl.store(out_ptr + tl.program_id(0) * width + columns, -x if MODE == "negate" else x, columns < width)


def optional(x, weight, mode):
    (rows, width), out = x.shape, torch.empty_like(x)
    optional_kernel[(rows,)](x, weight, out, width, mode, BLOCK=128)
    return out


@triton.jit
def floored_kernel(x_ptr, width, ROWS: tl.constexpr):
    columns = tl.arange(0, 8)[None, :]
    at = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None] * width + columns
    tl.store(x_ptr + at, 1.0, columns < width)


def floored(x):
    floored_kernel[(triton.cdiv(len(x), 4),)](x, x.shape[1], ROWS=4)


@triton.jit
def fill_kernel(x_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + offsets, 1.0, offsets < size)


def plainly(x):
    size, config = len(x), {"BLOCK": 16}
    grid = (triton.cdiv(size, config["BLOCK"]),)
    fill_kernel[grid](x, size, **config)


def with_a_sibling(x, other=False):
    size, config = len(x), {"BLOCK": 16}
    grid = (triton.cdiv(size, config["BLOCK"]),)
    if other:
        floored_kernel[grid](x, 1, 16)
    else:
        fill_kernel[grid](x, size, **config)


def with_a_follower(x, y=None):
    size, config = len(x), {"BLOCK": 16}
    grid = (triton.cdiv(size, config["BLOCK"]),)
    fill_kernel[grid](x, size, **config)
    if y is not None:
        floored_kernel[grid](y, 1, 16)


def with_an_early_return(x, y):
    grid = (triton.cdiv(len(x), 16),)
    if y is None:
        return
    fill_kernel[grid](y, len(y), BLOCK=16)


def rounded_down(x):
    size = len(x)
    fill_kernel[(size // 16,)](x, size, BLOCK=16)


@triton.jit
def row_sums_kernel(x_ptr, out_ptr, length, stride, IS_EVEN: tl.constexpr, STEP: tl.constexpr):
    total = tl.zeros((STEP,), tl.float32)
    for start in range(0, length, STEP):
        columns = start + tl.arange(0, STEP)
        places = x_ptr + tl.program_id(0) * stride + columns
        total += tl.load(places) if IS_EVEN else tl.load(places, columns < length, 0.0)
    tl.store(out_ptr + tl.program_id(0), tl.sum(total))


def tested_early(x, used, config):
    out, length = x.new_empty(len(x)), used - 1
    is_even = length % config["STEP"] == 0
    if len(x):
        row_sums_kernel[(len(x),)](x, out, used - 1, x.stride(0), is_even, **config)
    return out


def tested_on_another_size(x, used, config):
    out = x.new_empty(len(x))
    is_even = x.shape[1] % config["STEP"] == 0
    if len(x):
        row_sums_kernel[(len(x),)](x, out, used, x.stride(0), is_even, **config)
    return out


def before_a_return(x):
    if len(x) > 8:
        BLOCK = 16
        fill_kernel[(triton.cdiv(len(x), BLOCK),)](x, len(x), BLOCK=BLOCK)
        return
    BLOCK = 8
    floored_kernel[(1,)](x, 1, BLOCK)


@triton.jit
def sum_span(x_ptr, size, WIDTH: tl.constexpr):
    total = tl.zeros((WIDTH,), tl.float32)
    for start in range(0, size, WIDTH):
        columns = start + tl.arange(0, WIDTH)
        total += tl.load(x_ptr + columns, columns < size, 0.0)
    return tl.sum(total)


@triton.jit
def sum_whole_steps(x_ptr, size, WIDTH: tl.constexpr):
    total = tl.zeros((WIDTH,), tl.float32)
    for start in range(0, size, WIDTH):
        total += tl.load(x_ptr + start + tl.arange(0, WIDTH))
    return tl.sum(total)


@triton.jit
def helped_kernel(
    x_ptr, out_ptr, masked, whole, STEP: tl.constexpr, LEAP: tl.constexpr, NEGATE: tl.constexpr
):
    total = sum_span(x_ptr, masked, STEP) + sum_whole_steps(x_ptr, whole, WIDTH=LEAP)
    tl.store(out_ptr + tl.program_id(0), -total if NEGATE else total)


def helped(x, masked, whole, sign=None):
    step, out = 16, x.new_empty(1)
    warps = max(1, step // 16)
    negate = sign is not None
    helped_kernel[(1,)](x, out, masked, whole, step, 8, negate, num_warps=warps)
    return out


def with_a_drawn_flag(x, signs):
    step, out = 16, x.new_empty(1)
    warps = max(1, step // 16)
    negate = signs.pop()
    helped_kernel[(1,)](x, out, 50, 32, step, 8, negate, num_warps=warps)
    return out


@triton.jit
def first_of(program, pairs):
    return program * 2 * pairs


@triton.jit
def pairs_kernel(x_ptr, stride, size, BLOCK_PAIRS: tl.constexpr, BLOCK: tl.constexpr, VALUE: tl.constexpr):
    offsets = first_of(tl.program_id(0), BLOCK_PAIRS) + tl.arange(0, BLOCK)
    tl.store(x_ptr + offsets * stride, VALUE, offsets < size)


def block_for(x, value):
    return 16 if value else 8


def derived_before_a_setting(x, value=1):
    block = block_for(x, value)
    pairs = block // 2
    grid = (triton.cdiv(len(x), 2 * pairs),)
    if IS_PLAIN:
        fill_kernel[grid](x, len(x), BLOCK=16)
    else:
        pairs_kernel[grid](x, 1, len(x), pairs, block, value)


def derived_before_a_table(x, key=0):
    grid = (triton.cdiv(len(x), 16),)
    if not TABLES.get(key):
        fill_kernel[grid](x, len(x), BLOCK=16)


def derived_before_a_value(x):
    grid = (triton.cdiv(len(x), 16),)
    if x[0] < 100:
        fill_kernel[grid](x, len(x), BLOCK=16)


def by_default(x, block=16):
    fill_kernel[(triton.cdiv(len(x), block),)](x, len(x), block)


def by_options(x):
    options = SimpleNamespace(block=16)
    half = options.block // 2
    pairs_kernel[(triton.cdiv(len(x), options.block),)](x, *x.stride(), len(x), half, options.block, VALUE=1)


@triton.jit
def layered_kernel(x_ptr, stride, size, BLOCK: tl.constexpr, VALUE: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + offsets * stride, VALUE, offsets < size)


for _ in range(9):
    layered_kernel = triton.heuristics({"VALUE": lambda args: 1})(layered_kernel)


def through_many_layers(x):
    block = 16
    layered_kernel[(triton.cdiv(len(x), block),)](x, *x.stride(), len(x), block)


def by_a_replaced_parameter(x, block=4):
    shapes = (8, 1) if len(x) < 32 else (16, 1)
    block, _ = shapes
    fill_kernel[(triton.cdiv(len(x), block),)](x, len(x), block)


@triton.jit
def in_turns_kernel(x_ptr, size, BLOCK: tl.constexpr, PARTS: tl.constexpr):
    x_ptr += tl.program_id(0) * BLOCK
    for left in range(size - tl.program_id(0) * BLOCK, 0, -(BLOCK * PARTS)):
        tl.store(x_ptr + tl.arange(0, BLOCK), 1.0, tl.arange(0, BLOCK) < left)
        x_ptr += BLOCK * PARTS


def in_turns(x):
    in_turns_kernel[(3,)](x, len(x), BLOCK=16, PARTS=3)


def geometry(size):
    block = min(size, 16)
    return block, triton.cdiv(size, block)


def in_two_passes(x):
    block, programs = geometry(len(x))
    pairs_kernel[(programs,)](x, 1, len(x), block // 2, block, 2)
    fill_kernel[(programs,)](x, len(x) // 2, block)
