"""Kinds of launcher, with seeded tiles and sizes. Each gives a file's text and a builder of its arguments."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import torch

HEADER = "import torch\nimport triton\nimport triton.language as tl\n\n"
FORMULAS = ("{} * 2", "{} * 3 + 1", "1 - {}", "tl.abs({}) + 2")


@dataclass(frozen=True)
class Launcher:
    """The function, its file and the start of its kernels' names are all `name`."""

    name: str
    text: str
    sizes: dict[str, int]
    build: Callable[..., dict]


def generate(seed):
    random = Random(seed)
    launchers = []
    for kind in KINDS:
        tile, formula = random.choice([32, 64]), random.choice(FORMULAS).format("x")
        text, sizes, build = kind(random, tile, formula)
        launchers.append(Launcher(kind.__name__, HEADER + textwrap.dedent(text), sizes, build))
    return launchers


def cdiv(size, tile):
    return -(-size // tile)


def vector(sizes, random, is_other_width):
    return {"x": torch.rand(sizes["n"])}


def masked(random, tile, formula):
    text = f"""
    @triton.jit
    def masked_kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n)
        tl.store(y_ptr + offsets, {formula}, mask=offsets < n)


    def masked(x):
        n = x.numel()
        y = torch.empty_like(x)
        masked_kernel[(triton.cdiv(n, {tile}),)](x, y, n, BLOCK={tile})
        return y
    """
    return text, {"n": random.randint(140, 250)}, vector


def even(random, tile, formula):
    """It drops its masks where the tile divides the size."""
    text = f"""
    @triton.jit
    def even_kernel(x_ptr, y_ptr, n, EVEN: tl.constexpr, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        if EVEN:
            x = tl.load(x_ptr + offsets)
            tl.store(y_ptr + offsets, {formula})
        else:
            x = tl.load(x_ptr + offsets, mask=offsets < n)
            tl.store(y_ptr + offsets, {formula}, mask=offsets < n)


    def even(x):
        n = x.numel()
        y = torch.empty_like(x)
        even_kernel[(triton.cdiv(n, {tile}),)](x, y, n, EVEN=n % {tile} == 0, BLOCK={tile})
        return y
    """
    return text, {"n": random.choice([256, 512])}, vector


def grouped(random, tile, formula):
    """A program takes one scale, so its tile has to divide the group."""
    text = f"""
    @triton.jit
    def grouped_kernel(x_ptr, scales_ptr, y_ptr, n, group_size, BLOCK: tl.constexpr):
        start = tl.program_id(0) * BLOCK
        offsets = start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n) * tl.load(scales_ptr + start // group_size)
        tl.store(y_ptr + offsets, {formula}, mask=offsets < n)


    def grouped(x, scales, group_size):
        assert group_size % {tile} == 0
        n = x.numel()
        y = torch.empty_like(x)
        grouped_kernel[(triton.cdiv(n, {tile}),)](x, scales, y, n, group_size, BLOCK={tile})
        return y
    """

    def build(sizes, random, is_other_width):
        group_size = tile if is_other_width else 4 * tile
        scales = torch.rand(cdiv(sizes["n"], group_size))
        return {"x": torch.rand(sizes["n"]), "scales": scales, "group_size": group_size}

    return text, {"n": random.randint(300, 500)}, build


def workspace(random, tile, formula):
    """Each program has one of twelve slots."""
    text = f"""
    @triton.jit
    def workspace_kernel(x_ptr, sums_ptr, n, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
        tl.store(sums_ptr + tl.program_id(0), tl.sum(x))


    def workspace(x):
        n = x.numel()
        assert n <= 12 * {tile}
        sums = torch.zeros(12, device=x.device)
        workspace_kernel[(triton.cdiv(n, {tile}),)](x, sums, n, BLOCK={tile})
        return sums.sum()
    """
    return text, {"n": random.randint(4 * tile + 1, 6 * tile)}, vector


def padded(random, tile, formula):
    """It stores whole tiles, into an output that its caller has padded."""
    text = f"""
    @triton.jit
    def padded_kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n, other=0.0)
        tl.store(y_ptr + offsets, {formula})


    def padded(x, y):
        length = y.numel()
        padded_kernel[(triton.cdiv(length, {tile}),)](x, y, x.numel(), BLOCK={tile})
    """

    def build(sizes, random, is_other_width):
        return {"x": torch.rand(sizes["n"]), "y": torch.zeros(cdiv(sizes["n"], tile) * tile)}

    return text, {"n": 256 - random.randint(1, tile - 1)}, build


def pair(random, tile, formula):
    text = f"""
    @triton.jit
    def pair_first_kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets, mask=offsets < n)
        tl.store(y_ptr + offsets, {formula}, mask=offsets < n)


    @triton.jit
    def pair_second_kernel(y_ptr, z_ptr, n, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(z_ptr + offsets, tl.load(y_ptr + offsets, mask=offsets < n) + 1, mask=offsets < n)


    def pair(x):
        n = x.numel()
        y, z = torch.zeros_like(x), torch.zeros_like(x)
        first_grid = (triton.cdiv(n, {4 * tile}),)
        second_grid = (triton.cdiv(n, {tile}),)
        pair_first_kernel[first_grid](x, y, n, BLOCK={4 * tile})
        pair_second_kernel[second_grid](y, z, n, BLOCK={tile})
        return z
    """
    return text, {"n": random.randint(270, 500)}, vector


def strided(random, tile, formula):
    text = f"""
    @triton.jit
    def strided_kernel(x_ptr, y_ptr, x_stride, y_stride, columns, BLOCK: tl.constexpr):
        row = tl.program_id(0)
        offsets = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + row * x_stride + offsets, mask=offsets < columns)
        tl.store(y_ptr + row * y_stride + offsets, {formula}, mask=offsets < columns)


    def strided(x, y):
        rows, columns = x.shape
        grid = (rows, triton.cdiv(columns, {tile}))
        strided_kernel[grid](x, y, x.stride(0), y.stride(0), columns, BLOCK={tile})
    """
    width = random.randint(tile + 1, 2 * tile)

    def build(sizes, random, is_other_width):
        rows, columns = sizes["rows"], width // 2 if is_other_width else width
        return {
            "x": torch.rand(rows, columns + 8)[:, :columns],
            "y": torch.zeros(rows, columns + 3)[:, :columns],
        }

    return text, {"rows": random.randint(5, 8)}, build


def indexed(random, tile, formula):
    """It gathers from one pool, and scatters into another."""
    text = f"""
    @triton.jit
    def indexed_kernel(x_ptr, y_ptr, sources_ptr, targets_ptr, n, BLOCK: tl.constexpr):
        offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        mask = offsets < n
        x = tl.load(x_ptr + tl.load(sources_ptr + offsets, mask=mask, other=0), mask=mask)
        tl.store(y_ptr + tl.load(targets_ptr + offsets, mask=mask, other=0), {formula}, mask=mask)


    def indexed(x, y, sources, targets):
        n = sources.numel()
        indexed_kernel[(triton.cdiv(n, {tile}),)](x, y, sources, targets, n, BLOCK={tile})
    """

    def build(sizes, random, is_other_width):
        n, pool = sizes["n"], sizes["pool"]
        if n > pool:
            return None
        indices = {"sources": torch.randint(pool, (n,)), "targets": torch.randperm(pool)[:n].clone()}
        return {"x": torch.rand(pool), "y": torch.zeros(pool), **indices}

    return text, {"n": random.randint(140, 250), "pool": random.randint(300, 500)}, build


def paged(random, tile, formula):
    text = f"""
    @triton.jit
    def paged_kernel(
        cache_ptr, table_ptr, lengths_ptr, y_ptr, table_stride, PAGE: tl.constexpr, BLOCK: tl.constexpr
    ):
        request = tl.program_id(0)
        length = tl.load(lengths_ptr + request)
        total = tl.zeros([BLOCK], tl.float32)
        for start in range(0, length, BLOCK):
            positions = start + tl.arange(0, BLOCK)
            mask = positions < length
            pages = tl.load(table_ptr + request * table_stride + positions // PAGE, mask=mask, other=0)
            total += tl.load(cache_ptr + pages * PAGE + positions % PAGE, mask=mask, other=0.0)
        tl.store(y_ptr + request, tl.sum(total))


    def paged(cache, table, lengths):
        batch = lengths.numel()
        y = torch.empty(batch, device=cache.device)
        paged_kernel[(batch,)](cache, table, lengths, y, table.stride(0), PAGE=cache.shape[1], BLOCK={tile})
        return y
    """

    def build(sizes, random, is_other_width):
        batch, pages, page, most_pages = sizes["batch"], sizes["pages"], 8 if is_other_width else 16, 4
        return {
            "cache": torch.rand(pages, page),
            "table": torch.randint(pages, (batch, most_pages), dtype=torch.int32),
            "lengths": torch.randint(1, most_pages * page + 1, (batch,), dtype=torch.int32),
        }

    return text, {"batch": random.randint(5, 7), "pages": random.randint(20, 30)}, build


def routed(random, tile, formula):
    """Routes are sorted by expert, and each expert's are padded to whole blocks with an id past the last."""
    text = f"""
    @triton.jit
    def routed_kernel(
        x_ptr, w_ptr, y_ptr, ids_ptr, experts_ptr, used_ptr, routes, width,
        TOP_K: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
    ):
        block = tl.program_id(0)
        if block * BLOCK_M >= tl.load(used_ptr):
            return
        ids = tl.load(ids_ptr + block * BLOCK_M + tl.arange(0, BLOCK_M))
        columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
        mask = (ids[:, None] < routes) & (columns[None, :] < width)
        w = tl.load(w_ptr + tl.load(experts_ptr + block) * width + columns, mask=columns < width)
        x = tl.load(x_ptr + ids[:, None] // TOP_K * width + columns[None, :], mask=mask) * w[None, :]
        tl.store(y_ptr + ids[:, None] * width + columns[None, :], {formula}, mask=mask)


    def routed(x, w, ids, experts, used, top_k, block):
        tokens, width = x.shape
        y = torch.empty(tokens * top_k, width, device=x.device)
        grid = (triton.cdiv(ids.numel(), block), triton.cdiv(width, {tile}))
        routed_kernel[grid](
            x, w, y, ids, experts, used, tokens * top_k, width, TOP_K=top_k, BLOCK_M=block, BLOCK_N={tile}
        )
        return y
    """
    experts, top_k, block = 3, 2, 16

    def build(sizes, random, is_other_width):
        tokens, width = sizes["tokens"], 24 if is_other_width else 40
        chosen = [expert for _ in range(tokens) for expert in random.sample(range(experts), top_k)]
        ids, owners = [], []
        for expert in range(experts):
            own = [route for route, owner in enumerate(chosen) if owner == expert]
            ids += own + [len(chosen)] * (-len(own) % block)
            owners += [expert] * cdiv(len(own), block)
        most = len(chosen) + experts * (block - 1)
        return {
            "x": torch.rand(tokens, width),
            "w": torch.rand(experts, width),
            "ids": torch.tensor(ids + [len(chosen)] * (most - len(ids)), dtype=torch.int32),
            "experts": torch.tensor(owners + [-1] * (cdiv(most, block) - len(owners)), dtype=torch.int32),
            "used": torch.tensor([len(ids)], dtype=torch.int32),
            "top_k": top_k,
            "block": block,
        }

    return text, {"tokens": random.randint(18, 30)}, build


KINDS = (masked, even, grouped, workspace, padded, pair, strided, indexed, paged, routed)
