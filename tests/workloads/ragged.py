"""Launchers of ragged batches, each of which takes another path at sizes that a recording lacks."""

import torch
import triton
import triton.language as tl


def offsets_of(lengths):
    return torch.tensor([0, *lengths]).cumsum(0).int()


@triton.jit
def single_kernel(x_ptr, offsets_ptr, out_ptr, size, EVEN: tl.constexpr, BLOCK: tl.constexpr):
    start, end = tl.load(offsets_ptr + tl.program_id(0)), tl.load(offsets_ptr + tl.program_id(0) + 1)
    total = 0.0
    for first in range(start, end, BLOCK):
        at = first + tl.arange(0, BLOCK)
        if EVEN:
            total += tl.sum(tl.load(x_ptr + at))
        else:
            total += tl.sum(tl.load(x_ptr + at, at < end, 0.0))
    tl.store(out_ptr + tl.program_id(0), total / size)


def single(x, offsets):
    """The host knows a sequence's length only where there is just one."""
    count = len(offsets) - 1
    out = x.new_empty(count)
    single_kernel[(count,)](x, offsets, out, len(x), EVEN=count == 1 and len(x) % 16 == 0, BLOCK=16)
    return out


def single_call(*lengths):
    return torch.randn(sum(lengths)), offsets_of(lengths)


def roomy_single_call(*lengths):
    return torch.ones(999)[: sum(lengths)], offsets_of(lengths)


@triton.jit
def prefix_kernel(x_ptr, pool_ptr, offsets_ptr, prefixes_ptr, slots_ptr, out_ptr, STEP: tl.constexpr):
    sequence, total = tl.program_id(0), 0.0
    first, last = tl.load(prefixes_ptr + sequence), tl.load(prefixes_ptr + sequence + 1)
    if (last - first) % 16 == 0:  # Whole pages need no mask.
        for start in range(first, last, STEP):
            total += tl.sum(tl.load(pool_ptr + tl.load(slots_ptr + start + tl.arange(0, STEP))))
    else:
        for start in range(first, last, STEP):
            cached = start + tl.arange(0, STEP)
            total += tl.sum(
                tl.load(pool_ptr + tl.load(slots_ptr + cached, cached < last, 0), cached < last, 0.0)
            )
    start, end = tl.load(offsets_ptr + sequence), tl.load(offsets_ptr + sequence + 1)
    at = start + tl.program_id(1) * 8 + tl.arange(0, 8)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < end) + total, at < end)


def prefix(x, offsets, longest, pool, prefixes, slots):
    out = torch.empty_like(x)
    grid = (len(offsets) - 1, triton.cdiv(longest, 8))
    prefix_kernel[grid](x, pool, offsets, prefixes, slots, out, STEP=16)
    return out


def prefix_call(*lengths, cached=0):
    # With room behind them, so that a read past their end shows as a wrong sum.
    slots = (torch.arange(cached * len(lengths) + 200 * bool(cached)) % 2000)[: cached * len(lengths)]
    return *single_call(*lengths), max(lengths), torch.randn(2000), offsets_of([cached] * len(lengths)), slots


@triton.jit
def fresh_kernel(x_ptr, offsets_ptr, prefixes_ptr, out_ptr, BLOCK: tl.constexpr, HAS_PREFIX: tl.constexpr):
    sequence = tl.program_id(0)
    start, end = tl.load(offsets_ptr + sequence), tl.load(offsets_ptr + sequence + 1)
    cached = tl.load(prefixes_ptr + sequence + 1) if HAS_PREFIX else 0
    for first in range(start, end, BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(out_ptr + at, tl.load(x_ptr + at, at < end) + cached + sequence, at < end)


def fresh(x, offsets, prefixes):
    out = torch.empty_like(x)
    fresh_kernel[(len(offsets) - 1,)](x, offsets, prefixes, out, BLOCK=16, HAS_PREFIX=False)
    return out


def fresh_call(*lengths):
    return *single_call(*lengths), offsets_of([0] * len(lengths))


@triton.jit
def total_kernel(
    x_ptr, pool_ptr, offsets_ptr, totals_ptr, prefixes_ptr, slots_ptr, out_ptr, BLOCK: tl.constexpr
):
    sequence, total = tl.program_id(0), 0.0
    start, end = tl.load(offsets_ptr + sequence), tl.load(offsets_ptr + sequence + 1)
    first, count = tl.load(prefixes_ptr + sequence), tl.load(totals_ptr + sequence) - (end - start)
    for done in range(0, count, BLOCK):  # A tile lies in one page of 16 slots.
        lanes = tl.arange(0, BLOCK)
        total += tl.sum(
            tl.load(pool_ptr + tl.load(slots_ptr + first + done) + lanes, done + lanes < count, 0.0)
        )
    at = start + tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < end) + total, at < end)


def total(x, offsets, longest, pool, prefixes, slots, totals):
    """A prefix is the sequence's whole length less its new tokens."""
    out = torch.empty_like(x)
    grid = (len(offsets) - 1, triton.cdiv(longest, 16))
    total_kernel[grid](x, pool, offsets, totals, prefixes, slots, out, BLOCK=16)
    return out


def total_call(*lengths, cached=0):
    slots = (torch.randperm(100)[:, None] * 16 + torch.arange(16)).flatten()[: cached * len(lengths)].clone()
    return *prefix_call(*lengths, cached=cached)[:-1], slots, torch.tensor(lengths).int() + cached


@triton.jit
def split_kernel(
    x_ptr, offsets_ptr, keys_ptr, lengths_ptr, parts_ptr, size, PARTS: tl.constexpr, STEP: tl.constexpr
):
    sequence, part, total = tl.program_id(0), tl.program_id(1), 0.0
    length = tl.load(lengths_ptr + sequence)
    first, last = 0, length
    if PARTS > 1:
        first = part * 48
        last = tl.minimum(first + 48, length)
    for start in range(first, last, STEP):
        at = start + tl.arange(0, STEP)
        total += tl.sum(tl.load(keys_ptr + at, at < length, 0.0))
    end = tl.load(offsets_ptr + sequence + 1)
    tl.store(parts_ptr + sequence * PARTS + part, total * tl.load(x_ptr + end - 1))


def split(x, offsets, keys, lengths, longest_key):
    """Few sequences with long keys are split, to fill the GPU."""
    count = len(lengths)
    parts = triton.cdiv(longest_key, 48) if count <= 2 and longest_key > 256 else 1
    out = x.new_empty(count, parts)
    split_kernel[(count, parts)](x, offsets, keys, lengths, out, len(x), PARTS=parts, STEP=16)
    return out.sum(1)


def split_call(*lengths, cached=0):
    return (
        *single_call(*lengths),
        torch.randn(1000),
        torch.tensor(lengths).int() + cached,
        max(lengths) + cached,
    )


@triton.jit
def bucket_kernel(x_ptr, ids_ptr, out_ptr, size, last, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    chosen = tl.load(ids_ptr + tl.minimum(at // 8, last))
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < size) + chosen, at < size)


def bucket(x, ids):
    out = torch.empty_like(x)
    bucket_kernel[(triton.cdiv(len(x), 16),)](x, ids, out, len(x), len(ids) - 1, BLOCK=16)
    return out


@triton.jit
def gather_kernel(x_ptr, ids_ptr, out_ptr, rows, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(ids_ptr + at, at < count, 0)
    tl.store(out_ptr + at, tl.load(x_ptr + row, (row >= 0) & (row < rows), 0.0), at < count)


def gather(x, ids):
    out = x.new_empty(len(ids))
    gather_kernel[(triton.cdiv(len(ids), 16),)](x, ids, out, len(x), len(ids), BLOCK=16)
    return out


@triton.jit
def lora_kernel(x_ptr, which_ptr, ranks_ptr, out_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rank = tl.load(ranks_ptr + tl.load(which_ptr + at, at < size, -1) + 1)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < size) * rank, at < size)


def lora(x, which, ranks):
    """`ranks` has max_loras + 1 entries."""
    out = torch.empty_like(x)
    lora_kernel[(triton.cdiv(len(x), 4),)](x, which, ranks, out, len(x), BLOCK=4)
    return out


def lora_call(tokens):
    return (
        torch.randn(tokens),
        torch.arange(tokens).int() % 3,
        torch.tensor([0, 8, 4, 4, 2, 8, 2, 2, 4]).int(),
    )


@triton.jit
def capped_kernel(x_ptr, offsets_ptr, rope_ptr, out_ptr, size, BLOCK: tl.constexpr):
    start, end = tl.load(offsets_ptr + tl.program_id(0)), tl.load(offsets_ptr + tl.program_id(0) + 1)
    for first in range(start, end, BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(
            out_ptr + at, tl.load(x_ptr + at, at < end) * tl.load(rope_ptr + at - start, at < end), at < end
        )


def capped(x, offsets, rope):
    """No sequence is longer than the model's positions, but a step's tokens may be more."""
    out = torch.empty_like(x)
    capped_kernel[(len(offsets) - 1,)](x, offsets, rope, out, len(x), BLOCK=16)
    return out


def capped_call(*lengths):
    return *single_call(*lengths), torch.randn(100)


@triton.jit
def told_kernel(
    x_ptr, pool_ptr, offsets_ptr, prefixes_ptr, slots_ptr, out_ptr, PARTS: tl.constexpr, STEP: tl.constexpr
):
    sequence, total = tl.program_id(0), 0.0
    first, last = tl.load(prefixes_ptr + sequence), tl.load(prefixes_ptr + sequence + 1)
    for part in range(PARTS):
        low, high = first, last
        if PARTS > 1:
            low = first + part * 1040
            high = tl.minimum(low + 1040, last)
        for start in range(low, high, STEP):
            cached = start + tl.arange(0, STEP)
            total += tl.sum(
                tl.load(pool_ptr + tl.load(slots_ptr + cached, cached < last, 0), cached < last, 0.0)
            )
    start, end = tl.load(offsets_ptr + sequence), tl.load(offsets_ptr + sequence + 1)
    at = start + tl.program_id(1) * 8 + tl.arange(0, 8)
    tl.store(out_ptr + at, tl.load(x_ptr + at, at < end) + total, at < end)


def told(x, offsets, longest, pool, prefixes, slots):
    """Long prefixes go in parts."""
    out = torch.empty_like(x)
    parts = triton.cdiv(len(slots), 1040) if len(slots) > 2048 else 1
    told_kernel[(len(offsets) - 1, triton.cdiv(longest, 8))](
        x, pool, offsets, prefixes, slots, out, PARTS=parts, STEP=16
    )
    return out


@triton.jit
def state_kernel(x_ptr, offsets_ptr, which_ptr, states_ptr, out_ptr, size, BLOCK: tl.constexpr):
    start, end = tl.load(offsets_ptr + tl.program_id(0)), tl.load(offsets_ptr + tl.program_id(0) + 1)
    state = tl.load(states_ptr + tl.load(which_ptr + tl.program_id(0)))
    for first in range(start, end, BLOCK):
        at = first + tl.arange(0, BLOCK)
        tl.store(out_ptr + at, tl.load(x_ptr + at, at < end) + state, at < end)


def state(x, offsets, which, states):
    out = torch.empty_like(x)
    state_kernel[(len(which),)](x, offsets, which, states, out, len(x), BLOCK=16)
    return out


def state_call(*lengths):
    return *single_call(*lengths), 47 - torch.arange(len(lengths)).int(), torch.randn(48)


@triton.jit
def back_kernel(grad_ptr, x_ptr, out_ptr, stride, BLOCK: tl.constexpr):
    at = tl.program_id(0) * 8 + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.load(x_ptr + at) * tl.load(grad_ptr + at * stride))


def back(grad, x):
    out = torch.empty_like(x)
    back_kernel[(len(x),)](grad, x, out, grad.stride(1), BLOCK=8)
    return out


@triton.jit
def bounds_kernel(x_ptr, offsets_ptr, out_ptr, size, PARTS: tl.constexpr, STEP: tl.constexpr):
    start, end = tl.load(offsets_ptr + tl.program_id(0)), tl.load(offsets_ptr + tl.program_id(0) + 1)
    total = 0.0
    for part in range(PARTS):
        low, high = start, end
        if PARTS > 1:
            low = start + part * 16
            high = tl.minimum(low + 16, end)
        for first in range(low, high, STEP):
            at = first + tl.arange(0, STEP)
            total += tl.sum(tl.load(x_ptr + at, at < end, 0.0))
    tl.store(out_ptr + tl.program_id(0), total)


def bounds(x, offsets, most_query, most_key):
    """Both are upper bounds, such as the model's length."""
    out, shorter = x.new_empty(len(offsets) - 1), min(most_query, most_key)
    parts = triton.cdiv(shorter, 16) if shorter > 128 else 1
    bounds_kernel[(len(out),)](x, offsets, out, len(x), PARTS=parts, STEP=8)
    return out


def bounds_call(most, *lengths):
    return *single_call(*lengths), most, most


@triton.jit
def paged_kernel(x_ptr, pool_ptr, offsets_ptr, totals_ptr, pages_ptr, out_ptr, STEP: tl.constexpr):
    sequence, total = tl.program_id(0), 0.0
    start, end = tl.load(offsets_ptr + sequence), tl.load(offsets_ptr + sequence + 1)
    cached = tl.load(totals_ptr + sequence) - (end - start)
    for done in range(0, cached, STEP):  # A tile lies in one page, and the pages' keys lie apart.
        page, lanes = tl.load(pages_ptr + sequence * 12 + done // 16), done % 16 + tl.arange(0, STEP)
        total += tl.sum(tl.load(pool_ptr + page * 32 + lanes, done + tl.arange(0, STEP) < cached, 0.0))
    for first in range(start, end, STEP):
        at = first + tl.arange(0, STEP)
        tl.store(out_ptr + at, tl.load(x_ptr + at, at < end) + total, at < end)


def paged(x, offsets, keys, totals, pages):
    """As in vLLM, nothing but the whole lengths tells of a cached prefix."""
    out = torch.empty_like(x)
    paged_kernel[(len(totals),)](x, keys, offsets, totals, pages, out, STEP=16)
    return out


def paged_call(*lengths):
    keys, _ = torch.randn(300, 2, 16).unbind(1)
    return *single_call(*lengths), keys, torch.tensor(lengths).int(), torch.randint(300, (len(lengths), 12))


@triton.jit
def pooled_kernel(pool_ptr, lengths_ptr, pages_ptr, out_ptr, counts_ptr, STEP: tl.constexpr):
    sequence, total = tl.program_id(0), 0.0
    length = tl.load(lengths_ptr + sequence)
    for done in range(0, length, STEP):  # A tile lies in one page.
        page, lanes = tl.load(pages_ptr + sequence * 4 + done // 16), tl.arange(0, STEP)
        total += tl.sum(tl.load(pool_ptr + page * 16 + lanes, done + lanes < length, 0.0))
    tl.store(out_ptr + sequence, total)
    tl.store(counts_ptr + sequence, length)


def pooled(pool, lengths, pages):
    """Like attention's sum of weights, the counts are not zeros even where the pool is."""
    out, counts = pool.new_empty(len(lengths)), pool.new_empty(len(lengths))
    pooled_kernel[(len(lengths),)](pool, lengths, pages, out, counts, STEP=16)
    return out, counts


def pooled_call():
    """A server has used little of its pool, and gave out the first pages in order."""
    pool = torch.zeros(50_000, 16)
    pool[:12].normal_()
    return pool, torch.tensor([50, 61, 35]), torch.arange(12).view(3, 4)


@triton.jit
def chosen_kernel(keys_ptr, chosen_ptr, out_ptr, COUNT: tl.constexpr):
    chosen = tl.load(chosen_ptr + tl.program_id(0) * COUNT + tl.arange(0, COUNT))
    tl.store(out_ptr + tl.program_id(0), tl.sum(tl.load(keys_ptr + chosen, chosen >= 0, 0.0)))


def chosen(keys, top):
    out = keys.new_empty(len(top))
    chosen_kernel[(len(top),)](keys, top, out, COUNT=top.shape[1])
    return out


@triton.jit
def attend_kernel(q_ptr, k_ptr, v_ptr, slots_ptr, out_ptr, COUNT: tl.constexpr):
    places = tl.program_id(0) * COUNT + tl.arange(0, COUNT)
    slots = tl.load(slots_ptr + places)
    weights = tl.exp(tl.load(q_ptr + tl.program_id(0)) * tl.load(k_ptr + slots))
    values = tl.load(v_ptr + slots) * (1 + tl.arange(0, COUNT))
    tl.store(out_ptr + tl.program_id(0), tl.sum(weights * values) / tl.sum(weights))


def attend(q, k, v, slots):
    out = torch.empty_like(q)
    attend_kernel[(len(q),)](q, k, v, slots, out, COUNT=slots.shape[1])
    return out


def attend_call(scale):
    """The slots were given out in order."""
    return *(scale * torch.randn(size) for size in (3, 500, 500)), torch.arange(24).view(3, 8)


@triton.jit
def decode_kernel(q_ptr, pool_ptr, offsets_ptr, slots_ptr, out_ptr, STEP: tl.constexpr):
    sequence, total = tl.program_id(0), 0.0
    first, last = tl.load(offsets_ptr + sequence), tl.load(offsets_ptr + sequence + 1)
    for begin in range(first, last, STEP):
        at = begin + tl.arange(0, STEP)
        total += tl.sum(tl.load(pool_ptr + tl.load(slots_ptr + at, at < last, 0), at < last, 0.0))
    tl.store(out_ptr + sequence, tl.load(q_ptr + sequence) + total)


def decode(q, pool, offsets, slots):
    """As in SGLang, nothing but the offsets tells how long a context is."""
    out = torch.empty_like(q)
    decode_kernel[(len(q),)](q, pool, offsets, slots, out, STEP=64)
    return out


def decode_call(*contexts, rows=3000, room=0):
    """For a graph, the list of slots has room for the longest contexts."""
    slots = torch.cat([torch.randperm(rows)[: sum(contexts)], torch.zeros(room, dtype=torch.int64)])
    return torch.randn(len(contexts)), torch.rand(rows), offsets_of(contexts), slots


@triton.jit
def parted_kernel(x_ptr, counts_ptr, parts_ptr, MOST: tl.constexpr, WIDTH: tl.constexpr):
    row, part = tl.program_id(0), tl.program_id(1)
    count, lanes = tl.load(counts_ptr + row), tl.arange(0, WIDTH)
    own = lanes // tl.cdiv(WIDTH, count) == part
    tl.store(parts_ptr + row * MOST + part, tl.sum(tl.load(x_ptr + row * WIDTH + lanes, own, 0.0)))


def parted(x, counts, parts):
    """As in SGLang's decode, a benchmark's large and even batch has one part for each row."""
    parted_kernel[parts.shape](x, counts, parts, MOST=parts.shape[1], WIDTH=x.shape[1])
