"""A Triton kernel for a linear layer with few rows, whose time goes to reading the weight once."""

from pathlib import Path
from typing import NamedTuple

from hyperloom.agents.kernel.plan.gemms import Product
from hyperloom.patches.guards import chain_guard
from hyperloom.patches.outlining import ENTRY
from hyperloom.records.domain import Domain, Guard, GuardRow, Pattern, Size
from hyperloom.runtime.wire import Target

MOST_ROWS = 32
LEAST_US = 30
"""About what the host needs for its guard and its launch. A shorter product would wait for that."""
DTYPES = {"bf16": "bfloat16", "fp16": "float16"}


class Tile(NamedTuple):
    columns: int
    depth: int
    warps: int
    stages: int

    def __str__(self) -> str:
        return f"Triton, {self.columns} x {self.depth} weights, {self.warps} warps, {self.stages} stages"


TILES = (
    Tile(16, 512, 4, 2),
    Tile(32, 256, 4, 2),
    Tile(32, 256, 4, 4),
    Tile(64, 128, 4, 4),
    Tile(64, 256, 4, 3),
    Tile(128, 128, 8, 3),
)
TEXT = '''\
"""`nn.Linear` on {m} x {k} values, with {n} outputs. Timed on {arch}."""

import functools

import torch
import triton
import triton.language as tl


@triton.jit
def skinny_gemm(x_ptr, weight_ptr, bias_ptr, out_ptr, HAS_BIAS: tl.constexpr):
    rows = tl.arange(0, {rows})
    columns = tl.program_id(0).to(tl.int64) * {tile.columns} + tl.arange(0, {tile.columns})
    total = tl.zeros(({tile.columns}, {rows}), tl.float32)
    for start in range(0, {k}, {tile.depth}):
        depths = start + tl.arange(0, {tile.depth})
        in_weight = (columns[:, None] < {n}) & (depths[None, :] < {k})
        weight = tl.load(weight_ptr + columns[:, None] * {k} + depths[None, :], in_weight, 0.0)
        in_x = (rows[None, :] < {m}) & (depths[:, None] < {k})
        x = tl.load(x_ptr + rows[None, :] * {k} + depths[:, None], in_x, 0.0)
        total = tl.dot(weight, x, total)
    if HAS_BIAS:
        total += tl.load(bias_ptr + columns, columns < {n}, 0.0).to(tl.float32)[:, None]
    in_out = (rows[None, :] < {m}) & (columns[:, None] < {n})
    tl.store(out_ptr + rows[None, :] * {n} + columns[:, None], total.to(out_ptr.dtype.element_ty), in_out)


def launch(x, weight, bias):
    out = torch.empty(({m}, {n}), dtype=x.dtype, device=x.device)
    skinny_gemm[({programs},)](
        x, weight, bias, out, bias is not None, num_warps={tile.warps}, num_stages={tile.stages}
    )
    return out


{guard}

def linear(input, weight, bias):
    is_plain = _is_eager() and isinstance(input, torch.Tensor) and _is_tensor(input, input.ndim)
    if not is_plain or input.numel() != {m} * {k} or input.shape[-1:] != ({k},) or not input.is_contiguous():
        return None
    out = {entry}(input.view({m}, {k}), weight, bias)
    return None if out is None else out.view(*input.shape[:-1], {n})
'''


def objection(product: Product, time_us: float) -> str | None:
    (m, _, k, _, dtype), form = product.shape, product.form
    is_dense = form.w_strides == (k, 1) and form.x_strides[-1:] == (1,) and (m == 1 or form.x_strides[0] == k)
    if form.operator not in ("aten::mm", "aten::addmm") or dtype not in DTYPES or not is_dense:
        return "it is no linear layer on contiguous 16-bit floats"
    if m > MOST_ROWS:
        return f"it has over {MOST_ROWS} rows"
    if time_us < LEAST_US:
        return f"it takes under {LEAST_US} us, so a Triton launch would wait for the host"
    return None


def text_of(product: Product, tile: Tile, target: Target, is_deterministic: bool) -> str:
    m, n, k, _, dtype = product.shape

    def tensor(*shape: int) -> Pattern:
        return Pattern(kind="tensor", value=DTYPES[dtype or ""], shape=[Size(factor=each) for each in shape])

    bias = tensor(n) if product.form.has_bias else Pattern(kind="plain")
    domain = Domain(arguments={"x": tensor(m, k), "weight": tensor(n, k), "bias": bias})
    config = {chain_guard.LAUNCHER: "launch"} | {name: at for at, name in enumerate(domain.arguments)}
    row = GuardRow(domain=domain, cases=(), config=config)
    guard = Guard(name="", path=Path(), target=target, rows=(row,), is_deterministic=is_deterministic)
    return TEXT.format(
        m=m,
        n=n,
        k=k,
        rows=max(16, 1 << (m - 1).bit_length()),
        programs=-(-n // tile.columns),
        tile=tile,
        arch=target.arch,
        guard=chain_guard.table(guard),
        entry=ENTRY,
    )
