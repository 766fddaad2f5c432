"""A matrix product's sizes and work, from its operator's arguments."""

import math
import re
from dataclasses import dataclass
from typing import NamedTuple

from hyperloom.agents.kernel.plan.floors import Work, bits_of
from hyperloom.parsing.dtypes import float_argument
from hyperloom.records.plan import GemmCall
from hyperloom.records.triage import Argument, OperatorCall


class _Signature(NamedTuple):
    operator: str
    is_transposed: bool
    """Whether it takes `w[k, n]`."""
    x: int = 0
    w: int = 1
    bias: int | None = None
    scales: tuple[int, ...] = ()
    out_dtype: int | None = None


_SIGNATURES = (
    _Signature(r"aten::(mm|bmm|matmul|_int_mm)", True),
    _Signature(r"aten::(addmm|baddbmm|_addmm_activation)", True, 1, 2, bias=0),
    _Signature(r"aten::_scaled_mm", True, bias=4, scales=(2, 3), out_dtype=6),
    _Signature(r"aten::linear|vllm::rocm_unquantized_gemm\w*", False, bias=2),
    _Signature(r"aiter::gemm_a16w16", False, bias=2, scales=(4, 5), out_dtype=3),
    _Signature(r"aiter::gemm_(a8w8|a8w8_bpreshuffle|a4w4)", False, bias=4, scales=(2, 3), out_dtype=5),
    _Signature(r"aiter::gemm_a8w8_blockscale(_bpreshuffle)?", False, scales=(2, 3), out_dtype=4),
    _Signature(r"aiter::gemm_a[48]w[48]\w*", False, scales=(2, 3)),
    _Signature(r"aiter::gemm_a16w16\w+", False),
    _Signature(r"aiter::hipb_mm", True, bias=3, scales=(5, 6), out_dtype=4),
    _Signature(r"_rocm_C::(wvSplitK|LLMM1)", False, 1, 0),
    _Signature(r"_C::cutlass_scaled_mm", True, 1, 2, bias=5, scales=(3, 4)),
    _Signature(r"sgl_kernel::(fp8|int8)_(blockwise_)?scaled_mm", True, bias=5, scales=(2, 3), out_dtype=4),
)


class Shape(NamedTuple):
    m: int
    n: int
    k: int
    batch: int
    dtype: str | None

    @property
    def title(self) -> str:
        batch = f" batch={self.batch}" if self.batch != 1 else ""
        return f"GEMM M={self.m} N={self.n} K={self.k}{batch} {self.dtype or ''}".rstrip()


@dataclass(frozen=True)
class Product:
    shape: Shape
    form: GemmCall

    @property
    def work(self) -> Work:
        m, n, k, batch, dtype = self.shape
        x_bits, w_bits, out_bits = (
            bits_of(name) or 0 for name in (dtype, self.form.w_dtype, self.form.out_dtype)
        )
        bits = m * k * x_bits + n * k * w_bits + m * n * out_bits
        return Work(2 * batch * m * n * k, batch * bits / 8, dtype)


def product_of(call: OperatorCall) -> Product | None:
    signature = next((row for row in _SIGNATURES if re.fullmatch(row.operator, call.name)), None)
    if not signature:
        return None
    x, w = call.at(signature.x), call.at(signature.w)
    if not x.shape or len(w.shape) < 2:
        return None
    if signature.is_transposed:
        w = Argument(shape=_swapped(w.shape), strides=_swapped(w.strides), dtype=w.dtype)
    *batches, n, k = w.shape
    batch, rows = math.prod(batches), math.prod(x.shape[:-1])
    if x.shape[-1] != k or not batch * rows * n * k or rows % batch:
        return None
    is_packed = "a4w4" in call.name or bits_of(x.dtype) == 4
    dtype = "fp4" if is_packed else x.dtype
    given = "" if signature.out_dtype is None else call.at(signature.out_dtype).value
    # A report leaves out empty arguments, so that only a vector of N values after the weight is a bias.
    bias = Argument() if signature.bias is None else call.at(signature.bias)
    scales = [call.at(position) for position in signature.scales]
    form = GemmCall(
        operator=call.name,
        x_strides=x.strides,
        w_strides=w.strides,
        w_dtype="fp4" if is_packed else w.dtype,
        out_dtype=float_argument(given) or (dtype if (bits_of(dtype) or 16) >= 16 else "bf16"),
        has_bias=math.prod(bias.shape) == n and len(bias.shape) in (1, 2) and bias.shape[-1] == n,
        scales=tuple(scale.shape for scale in scales if scale.dtype),
    )
    return Product(Shape(rows // batch, n, 2 * k if is_packed else k, batch, dtype), form)


def _swapped(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return (*sizes[:-2], *sizes[:-3:-1])
