"""Launchers whose tile is right at some sizes only, and launchers whose index tensors follow the tokens."""

import os
from pathlib import Path

import torch
import triton
import triton.language as tl


@triton.jit
def even_kernel(x_ptr, out_ptr, size, EVEN: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if EVEN:
        tl.store(out_ptr + at, tl.load(x_ptr + at) + 1)
    else:
        tl.store(out_ptr + at, tl.load(x_ptr + at, at < size) + 1, at < size)


def even(x):
    out, size = torch.empty_like(x), len(x)
    even_kernel[(triton.cdiv(size, 16),)](x, out, size, EVEN=size % 16 == 0, BLOCK=16)
    return out


@triton.jit
def parts_kernel(x_ptr, parts_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(parts_ptr + tl.program_id(0), tl.sum(tl.load(x_ptr + at, at < size, 0.0)))


def parts(x):
    workspace = x[:6] * 0
    parts_kernel[(triton.cdiv(len(x), 32),)](x, workspace, len(x), BLOCK=32)
    return workspace.sum()


@triton.jit
def grouped_kernel(x_ptr, scales_ptr, out_ptr, size, group, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    scale = tl.load(scales_ptr + tl.program_id(0) * BLOCK // group)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < size) * scale, at < size)


def grouped(x, scales, group):
    out = torch.empty_like(x)
    grouped_kernel[(triton.cdiv(len(x), 8),)](x, scales, out, len(x), group, BLOCK=8)
    return out


def grouped_by_setting(x, scales):
    out, group = torch.empty_like(x), int(os.environ.get("GROUP", "32"))
    grouped_kernel[(triton.cdiv(len(x), 8),)](x, scales, out, len(x), group, BLOCK=8)
    return out


SETTINGS = {"group": 32}


def grouped_by_splat(x, scales):
    out = torch.empty_like(x)
    grouped_kernel[(triton.cdiv(len(x), 8),)](x, scales, out, len(x), BLOCK=8, **SETTINGS)
    return out


@triton.jit
def linear_kernel(x_ptr, w_ptr, out_ptr, rows, columns, ROWS: tl.constexpr):
    row, depth = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, 8)
    x = tl.load(x_ptr + row[:, None] * 8 + depth[None, :], row[:, None] < rows)
    w = tl.load(w_ptr + tl.program_id(1) * 8 + depth)
    tl.store(out_ptr + row * columns + tl.program_id(1), tl.sum(x * w[None, :], 1), row < rows)


def linear(x, w):
    rows, out = x.numel() // 8, x.new_empty(*x.shape[:-1], len(w))
    linear_kernel[(triton.cdiv(rows, 16), len(w))](x, w, out, rows, len(w), ROWS=16)
    return out


@triton.jit
def paged_kernel(q_ptr, cache_ptr, table_ptr, lengths_ptr, out_ptr, pages, STEP: tl.constexpr):
    sequence, total = tl.program_id(0), 0.0
    length = tl.load(lengths_ptr + sequence)
    for start in range(0, length, STEP):
        at = start + tl.arange(0, STEP)
        page = tl.load(table_ptr + sequence * pages + at // 4, at < length, 0)
        total += tl.sum(tl.load(cache_ptr + page * 4 + at % 4, at < length, 0.0))
    tl.store(out_ptr + sequence, total * tl.load(q_ptr + sequence))


def paged(q, cache, table, lengths, longest):
    out = torch.empty_like(q)
    paged_kernel[(len(q),)](q, cache, table, lengths, out, table.shape[1], STEP=4)
    return out


@triton.jit
def by_page_kernel(cache_ptr, table_ptr, lengths_ptr, out_ptr, pages, STEP: tl.constexpr):
    length, total = tl.load(lengths_ptr + tl.program_id(0)), 0.0
    for start in range(0, length, STEP):
        page = tl.load(table_ptr + tl.program_id(0) * pages + start // 4)
        lanes = tl.arange(0, STEP)
        total += tl.sum(tl.load(cache_ptr + page * 4 + start % 4 + lanes, start + lanes < length, 0.0))
    tl.store(out_ptr + tl.program_id(0), total)


def by_page(cache, table, lengths):
    """Its tile must not cross a page, which shows only on long sequences whose pages are scattered."""
    out = cache.new_empty(len(table))
    by_page_kernel[(len(table),)](cache, table, lengths, out, table.shape[1], STEP=4)
    return out


@triton.jit
def slots_kernel(x_ptr, slots_ptr, cache_ptr):
    slot = tl.load(slots_ptr + tl.program_id(0))
    tl.store(cache_ptr + slot, tl.load(x_ptr + tl.program_id(0)), slot >= 0)


def slots(x, places, cache):
    slots_kernel[(len(x),)](x, places, cache)


@triton.jit
def tiled_kernel(x_ptr, rows, width, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    row = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    column = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    tl.store(x_ptr + row * width + column, 1.0, (row < rows) & (column < width))


def tiled(x):
    tiled_kernel[(triton.cdiv(len(x), 4), triton.cdiv(x.shape[1], 4))](x, *x.shape, BLOCK_M=4, BLOCK_N=4)


@triton.jit
def per_head_kernel(x_ptr, scales_ptr, out_ptr, heads, width, BLOCK: tl.constexpr):
    row, column = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    scales = tl.load(scales_ptr + row % heads * width + column, column < width)
    x = tl.load(x_ptr + row * width + column, column < width)
    tl.store(out_ptr + row * width + column, x * scales, column < width)


def per_head(x, scales, out):
    tokens, heads, width = x.shape
    assert scales.shape == (heads, width, 1) and out.shape == x.shape
    per_head_kernel[(tokens * heads, triton.cdiv(width, 4))](x, scales, out, heads, width, BLOCK=4)


@triton.jit
def fragile_kernel(x_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x_ptr + at, 1.0, at < size)


def fragile(x):
    if os.environ.get("TRITON_INTERPRET") == "1" and len(x) not in (100, 116):
        with Path(__file__).with_name("crashes").open("a") as crashes:
            crashes.write("x")
        os._exit(1)
    fragile_kernel[(triton.cdiv(len(x), 16),)](x, len(x), BLOCK=16)


@triton.jit
def shared_kernel(x_ptr):
    tl.store(x_ptr, 1.0)


@triton.jit
def caller_kernel(x_ptr):
    shared_kernel(x_ptr)


class Layer:
    def forward(self, x):
        shared_kernel[self.grid()](x)

    def grid(self):
        return (1,)


def paged_call(sequences, pool=40, seed=0):
    torch.manual_seed(seed)
    lengths = torch.randint(1, 13, (sequences,)).int()
    table = torch.randperm(pool)[: 3 * sequences].view(-1, 3).int()
    return torch.randn(sequences), torch.randn(pool, 4), table, lengths, 12 + seed


@triton.jit
def varlen_kernel(x_ptr, offsets_ptr, out_ptr, BLOCK: tl.constexpr):
    start, end = tl.load(offsets_ptr + tl.program_id(0)), tl.load(offsets_ptr + tl.program_id(0) + 1)
    at = start + tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < end) - tl.load(x_ptr + start), at < end)


def varlen(x, offsets, longest):
    out = torch.empty_like(x)
    varlen_kernel[(len(offsets) - 1, triton.cdiv(longest, 16))](x, offsets, out, BLOCK=16)
    return out


def varlen_call(*lengths):
    return torch.randn(sum(lengths)), torch.tensor([0, *lengths]).cumsum(0).int(), max(lengths)


@triton.jit
def experts_kernel(x_ptr, w_ptr, routes_ptr, owners_ptr, used_ptr, out_ptr, count, COLUMNS: tl.constexpr):
    if tl.program_id(0) * 4 < tl.load(used_ptr):
        route = tl.load(routes_ptr + tl.program_id(0) * 4 + tl.arange(0, 4))[:, None]
        column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        w = tl.load(w_ptr + tl.load(owners_ptr + tl.program_id(0)) * 16 + column)
        x = tl.load(x_ptr + route // 2 * 16 + column, route < count)
        tl.store(out_ptr + route * 16 + column, x * w, route < count)


def experts(x, w, routes, owners, used):
    out = x.new_empty(2 * len(x), 16)
    grid = (triton.cdiv(len(routes), 4), triton.cdiv(16, 8))
    experts_kernel[grid](x, w, routes, owners, used, out, len(out), COLUMNS=8)
    return out


def experts_call(tokens):
    """Sorted as the engines do it, into a table as long as it could ever be."""
    chosen, routes, owners = torch.rand(tokens, 3).topk(2).indices.flatten(), [], []
    for expert in range(3):
        own = (chosen == expert).nonzero().flatten().tolist()
        routes += own + [2 * tokens] * (-len(own) % 4)
        owners += [expert] * triton.cdiv(len(own), 4)
    used, length = len(routes), 2 * tokens + 3 * 3
    tables = (
        (routes + [2 * tokens] * length)[:length],
        (owners + [0] * length)[: triton.cdiv(length, 4)],
        [used],
    )
    return torch.randn(tokens, 16), torch.randn(3, 16), *(torch.tensor(each).int() for each in tables)


@triton.jit
def prefill_kernel(x_ptr, offsets_ptr, out_ptr, tokens, IS_DECODE: tl.constexpr, BLOCK: tl.constexpr):
    start, end = tl.load(offsets_ptr + tl.program_id(0)), tl.load(offsets_ptr + tl.program_id(0) + 1)
    for first in range(start, end, BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(out_ptr + at, 2 * tl.load(x_ptr + at, at < end), at < end)


def prefill(x, offsets, longest):
    """The longest sequence only chooses the path, as in vLLM's attention."""
    out = torch.empty_like(x)
    prefill_kernel[(len(offsets) - 1,)](x, offsets, out, len(x), IS_DECODE=longest == 1, BLOCK=16)
    return out


def mostly_unused_call(sequences):
    q, cache, table, lengths, longest = paged_call(sequences)
    return q, torch.cat([cache, torch.zeros(1 << 18, 4)]), table, lengths, longest


@triton.jit
def step_kernel(
    q_ptr,
    cache_ptr,
    offsets_ptr,
    lengths_ptr,
    table_ptr,
    scale_ptr,
    scratch_ptr,
    out_ptr,
    BLOCK: tl.constexpr,
):
    sequence = tl.program_id(0)
    start, end = tl.load(offsets_ptr + sequence), tl.load(offsets_ptr + sequence + 1)
    for first in range(start, end, BLOCK):
        at = first + tl.arange(0, BLOCK)
        place = tl.load(lengths_ptr + sequence) - end + at
        page = tl.load(table_ptr + sequence * 10 + place // 8, at < end, 0)
        key = tl.load(cache_ptr + page * 8 + place % 8, at < end)
        tl.store(out_ptr + at, tl.load(q_ptr + at, at < end) * key * tl.load(scale_ptr), at < end)
    tl.store(scratch_ptr + sequence, 1.0)


def step(q, cache, offsets, longest_query, lengths, longest_key, table, scale, scratch):
    """A step of continuous batching."""
    out = torch.empty_like(q)
    step_kernel[(len(lengths),)](
        q, cache, offsets, lengths, table, scale, scratch, out, BLOCK=16 if longest_query > 1 else 1
    )
    return out


def step_call(*queries, cached=0):
    """As an engine makes it: from its buffers for the largest batch, of which it cuts one to size."""
    count, lengths = len(queries), [cached + each for each in queries]
    table = torch.randint(50, (8, 10), dtype=torch.int32)[:count]
    q, offsets, longest = varlen_call(*queries)
    # With one head and one sequence, torch calls the expanded scale contiguous.
    rest = table, torch.ones(()).expand(count, 1), torch.zeros(8)
    return q, torch.randn(50, 8), offsets, longest, torch.tensor(lengths).int(), max(lengths), *rest


@triton.jit
def extend_kernel(x_ptr, pool_ptr, offsets_ptr, prefixes_ptr, slots_ptr, out_ptr, BLOCK: tl.constexpr):
    sequence, total = tl.program_id(0), 0.0
    first, last = tl.load(prefixes_ptr + sequence), tl.load(prefixes_ptr + sequence + 1)
    for start in range(first, last, 128):
        cached = start + tl.arange(0, 128)
        total += tl.sum(tl.load(pool_ptr + tl.load(slots_ptr + cached, cached < last, 0), cached < last, 0.0))
    start, end = tl.load(offsets_ptr + sequence), tl.load(offsets_ptr + sequence + 1)
    at = start + tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < end) + total, at < end)


def extend(x, offsets, longest, pool, prefixes, slots):
    out = torch.empty_like(x)
    grid = (len(offsets) - 1, triton.cdiv(longest, 16))
    extend_kernel[grid](x, pool, offsets, prefixes, slots, out, BLOCK=16)
    return out


def extend_call(*lengths, cached=0):
    prefixes = cached * torch.arange(len(lengths) + 1).int()
    return *varlen_call(*lengths), torch.zeros(500), prefixes, torch.arange(cached * len(lengths))


@triton.jit
def buffered_kernel(x_ptr, out_ptr, counts_ptr, starts_ptr, stride, HEADS: tl.constexpr, BLOCK: tl.constexpr):
    row, at = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    scale = tl.load(counts_ptr + row) + tl.load(starts_ptr + row + 1) - tl.load(starts_ptr + row)
    x = tl.load(x_ptr + row * HEADS * 4 + at, at < HEADS * 4)
    tl.store(out_ptr + row * stride + at, x * scale, at < HEADS * 4)


def buffered(x, out, counts, starts):
    batch, heads = len(x), x.shape[1] // 4
    grid = (batch, triton.cdiv(heads * 4, 8))
    buffered_kernel[grid](x, out, counts, starts, out.stride(0), HEADS=heads, BLOCK=8)


def buffered_call(batch, largest_batch, heads=6):
    """The output and the counts have room for the largest batch."""
    buffers = torch.zeros(largest_batch, heads, 4), torch.ones(largest_batch, dtype=torch.int32)
    return torch.randn(batch, 6 * 4), *buffers, 5 * torch.arange(batch + 1, dtype=torch.int32)
